// Like a hung rank: fifteen idle workers, and a thread that polls if there is an argument.
// For each line of input it prints the longest that this thread stood still, in nanoseconds.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static atomic_long longest;

__attribute__((noipa)) static void wait_for_work(void) {
    pause();
    __asm__ volatile("" ::: "memory");
}

static void *worker(void *unused) {
    for (;;)
        wait_for_work();
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *poller(void *unused) {
    for (long before = now(), after;; before = after)
        if ((after = now()) - before > longest)
            longest = after - before;
}

int main(int count, char **arguments) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, getppid());
    pthread_t thread;
    for (int i = 0; i < 15; i++)
        pthread_create(&thread, NULL, worker, NULL);
    pthread_create(&thread, NULL, count > 1 ? poller : worker, NULL);
    while (getchar() != EOF) {
        // Lets the poller note a pause that has only just ended.
        usleep(5000);
        printf("%ld\n", atomic_exchange(&longest, 0));
        fflush(stdout);
    }
}
