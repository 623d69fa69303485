/* busy SECONDS THREADS [CPU]: computes on that many threads, and never communicates.
 * With CPU it first pins itself there, as MPI libraries and OpenMP runtimes do. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>

#include "workload.h"

static double end;

static void *compute(void *unused) {
    while (now() < end)
        for (volatile int turn = 0; turn < 10000; turn++) {}
    return unused;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 4) fail("usage: busy SECONDS THREADS [CPU]");
    end = now() + number(argv[1]);
    if (argc == 4) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET((size_t)number(argv[3]), &cpus);
        if (sched_setaffinity(0, sizeof cpus, &cpus)) fail("cannot run on CPU %s", argv[3]);
    }
    for (int threads = 1; threads < number(argv[2]); threads++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, compute, NULL)) fail("cannot start a thread");
    }
    compute(NULL);
}
