/* A thread that ends the rank when a collective takes too long, as PyTorch's does under torchrun. */
#include <err.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "train.h"

static const double POLL_SECONDS = 0.1, SECONDS_TO_SIGNAL = 2;

/* One for each step. */
static struct work {
    cudaEvent_t end;
    double enqueued;
} *works;
static _Atomic int work_count;

static void give_up(int step) {
    warnx("rank %d: the watchdog caught a timeout in step %d", rank, step);
    abort_collectives();
    rest(SECONDS_TO_SIGNAL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    abort();
}

static void *watch_works(void *unused) {
    pthread_setname_np(pthread_self(), "pt_nccl_watchdg");
    for (int oldest = 0;; rest(POLL_SECONDS)) {
        while (oldest < work_count && cudaEventQuery(works[oldest].end) == cudaSuccess) oldest++;
        if (oldest < work_count && now() - works[oldest].enqueued > options.watchdog_seconds) give_up(oldest);
    }
    return NULL;
}

void start_watchdog(void) {
    works = calloc(options.steps, sizeof *works);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, watch_works, NULL));
}

void watch(cudaStream_t stream) {
    struct work *work = &works[work_count];
    CHECK(cudaEventCreate(&work->end));
    CHECK(cudaEventRecord(work->end, stream));
    work->enqueued = now();
    work_count++;
}
