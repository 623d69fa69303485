// Stacks of many shapes. The first argument picks one.
#define _GNU_SOURCE
#include "target.h"
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <time.h>

static volatile int forever = 1;

KEPT static void sleeper(void) {
    struct epoll_event event;
    epoll_wait(epoll_create1(0), &event, 1, -1); // line:sleeper
    AFTER;
}

static inline __attribute__((always_inline)) void inlined(void) {
    sleeper(); // line:inlined
    AFTER;
}

KEPT static void outer(void) {
    inlined(); // line:outer
    AFTER;
}

KEPT static void spinner(void) {
    for (struct timespec now; forever;)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

KEPT static void *spinning_thread(void *unused) {
    prctl(PR_SET_NAME, "spin) R (");
    say("ready");
    spinner();
    return unused;
}

KEPT static void handler(int signal) {
    outer();
    AFTER;
}

KEPT static void interrupted(void) {
    raise(SIGUSR1);
    AFTER;
}

KEPT static void recurse(int depth) {
    depth ? recurse(depth - 1) : outer();
    AFTER;
}

KEPT static void huge_frame(void) {
    volatile char buffer[2 << 20];
    buffer[0] = 0;
    outer();
    AFTER;
}

// Its prologue does not tell the size of its frame.
KEPT static void grown_frame(int size) {
    struct epoll_event *event = alloca(size);
    explicit_bzero(event, size);
    epoll_wait(epoll_create1(0), event, 1, -1);
    AFTER;
}

static void start_spinner(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, spinning_thread, NULL);
}

int main(int count, char **arguments) {
#define IS(name) !strcmp(arguments[1], name)
    if (IS("threads") || IS("orphan"))
        start_spinner();
    else if (!IS("library") && !IS("private"))
        say("ready");

    if (IS("orphan"))
        pthread_exit(NULL);
    if (IS("signal")) {
        stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
        struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
        sigaltstack(&stack, NULL);
        sigaction(SIGUSR1, &action, NULL);
        interrupted();
    }
    if (IS("deep"))
        recurse(1000);
    if (IS("huge"))
        huge_frame();
    if (IS("grown"))
        grown_frame(4096);
    if (IS("indirect")) {
        void (*volatile call)(int) = grown_frame;
        call(4096);
    }
    if (IS("private")) {
        prctl(PR_SET_DUMPABLE, 0);
        say("ready");
    }
#ifndef STATIC
    if (IS("library")) {
        void (*call)(void (*)(void)) = dlsym(dlopen(arguments[2], RTLD_NOW), "library_call");
        say("ready");
        call(outer);
    }
#endif
#ifdef __x86_64__
    if (IS("wild")) {
        // xor %esp,%esp; xor %ebp,%ebp; jmp .
        char *code = mmap(NULL, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(code, "\x31\xe4\x31\xed\xeb\xfe", 6);
        ((void (*)(void))code)();
    }
#endif
    outer(); // line:main
    return 0;
}
