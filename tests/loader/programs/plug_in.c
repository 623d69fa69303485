/* Reaches library.c in several ways. With -O2 the first two are tail calls. */
#define _GNU_SOURCE
#include <dlfcn.h>

int ncclGroupStart(void), ibv_close_device(void *);

int nccl(void) { return ncclGroupStart(); }
int verb(void) { return ibv_close_device((void *)8); }

int looked_up(void) {
    int (*start)(void) = dlsym(RTLD_DEFAULT, "ncclGroupStart");
    return start ? start() : 0;
}
