/* A preload that adds to the file `waits` the milliseconds of each wait of the shim's that runs out. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    static long (*next)(long, ...);
    static int is_looking;
    /* The shim's dlsym makes system calls too. */
    if (!next && is_looking) return -1;
    if (!next) is_looking = 1, next = dlsym(RTLD_NEXT, "syscall");
    struct timespec limit = number == SYS_ppoll ? *(struct timespec *)c : (struct timespec){0};
    long result = next(number, a, b, c, d, e, f);
    if (number == SYS_ppoll && result == 0) {
        FILE *waits = fopen("waits", "a");
        fprintf(waits, "%ld\n", limit.tv_sec * 1000 + limit.tv_nsec / 1000000);
        fclose(waits);
    }
    return result;
}
