// Threads that never sleep, on stacks full of calls that returned long ago. The first argument picks one.
#define _GNU_SOURCE
#include "target.h"
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

static volatile int forever = 1;

KEPT static void returned_inner(void) {
    getppid();
    AFTER;
}

KEPT static void returned_outer(void) {
    volatile char room[400];
    room[0] = 0;
    returned_inner();
    AFTER;
}

KEPT static void progress(void) {
    say("ready");
    while (forever) {
        poll(NULL, 0, 0);
        sched_yield();
        for (int i = 0; i < 1000 && forever; i++) {}
    }
}

KEPT static void *polls(void *unused) {
    returned_outer();
    progress();
    AFTER;
    return unused;
}

// The calls of returned_outer stay in the part of its frame that it leaves alone.
KEPT static void count(void) {
    volatile long counters[100000];
    while (forever)
        counters[16]++;
}

KEPT static void counts(void) {
    say("ready");
    returned_outer();
    count();
    AFTER;
}

// Its stack looks as it did in the last call.
KEPT static void leaves_no_trace(void) {
    say("ready");
    returned_outer();
    while (forever) {}
}

KEPT static void *stays_put(void *unused) {
    while (forever) {}
    return unused;
}

int main(int argument_count, char **arguments) {
#define IS(name) !strcmp(arguments[1], name)
    pthread_t thread;
    if (IS("polls"))
        polls(NULL);
    if (IS("counts"))
        counts();
    if (IS("still"))
        leaves_no_trace();
    if (IS("neighbours")) {
        enum { BYTES = 1 << 20 };
        char *stacks = mmap(NULL, 2 * BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, stacks + BYTES, BYTES);
        pthread_create(&thread, &attributes, stays_put, NULL);
        pthread_attr_setstack(&attributes, stacks, BYTES);
        pthread_create(&thread, &attributes, polls, NULL);
    }
    if (IS("thread"))
        pthread_create(&thread, NULL, polls, NULL);
    pause();
    return 0;
}
