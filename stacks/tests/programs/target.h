// Each program says "ready" once, and dies with its test.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

// Keeps a call from being inlined, cloned or turned into a jump.
#define KEPT __attribute__((noipa))
#define AFTER __asm__ volatile("" ::: "memory")

static inline void say(const char *line) {
    puts(line);
    fflush(stdout);
}

__attribute__((constructor)) static void set_up(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, getppid());
}
