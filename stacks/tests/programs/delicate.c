// Processes that a careless tracer would harm. Each says how it fared after a line of input.
#define _GNU_SOURCE
#include "large_io.h"
#include "target.h"
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

static atomic_long disturbed, sent, received;
static atomic_int running = 1;

static void start(void *(*body)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, body, NULL);
}

static void *in_epoll(void *unused) {
    struct epoll_event event;
    for (int epoll = epoll_create1(0);; disturbed++)
        epoll_wait(epoll, &event, 1, 1000000);
}

static void *in_sigtimedwait(void *unused) {
    sigset_t none;
    for (sigemptyset(&none);; disturbed++)
        sigtimedwait(&none, NULL, &(struct timespec){1000});
}

static void *in_recv(void *unused) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1000}, sizeof(struct timeval));
    for (char byte;; disturbed++)
        recv(ends[0], &byte, 1, 0);
}

// A stop would make this return a short count.
static void *in_write(void *unused) {
    static char bytes[4 << 20];
    int ends[2];
    for (pipe(ends);; disturbed++)
        write(ends[1], bytes, sizeof bytes);
}

static void count(int signal) { received++; }

// Real-time signals queue, so each one sent must arrive.
static void *signalling(void *unused) {
    while (running)
        sent += !pthread_kill(pthread_self(), SIGRTMIN);
    running = -1;
    return NULL;
}

static void *spinning(void *unused) {
    for (;;) {}
}

static void *brief(void *unused) { return NULL; }

static void *churning(void *unused) {
    for (pthread_t thread;; pthread_join(thread, NULL))
        pthread_create(&thread, NULL, brief, NULL);
}

KEPT static void *in_vfork(void *unused) {
    if (!vfork()) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        write(1, "ready\n", 6);
        while (running)
            usleep(1000);
        _exit(0);
    }
    running = -1;
    return NULL;
}

int main(int argument_count, char **arguments) {
#define IS(name) !strcmp(arguments[1], name)
    if (IS("asleep")) {
        start(in_epoll);
        start(in_sigtimedwait);
        start(in_recv);
        start(in_write);
    }
    if (IS("large-io"))
        start_large_io();
    if (IS("signals")) {
        signal(SIGRTMIN, count);
        start(signalling);
    }
    if (IS("churn"))
        start(churning);
    if (IS("traced"))
        ptrace(PTRACE_TRACEME, 0, 0, 0);
    if (IS("spin"))
        start(spinning);
    IS("vfork") ? start(in_vfork) : say("ready");
    if (IS("traced"))
        spinning(NULL);

    getchar();
    running = 0;
    while ((IS("signals") || IS("vfork")) && running != -1)
        usleep(1000);
    printf("%ld disturbed, %ld lost\n", disturbed + count_bad_calls(), sent - received);
    return 0;
}
