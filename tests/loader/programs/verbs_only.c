/* Reaches only the part of library.c that stands in for libibverbs. */
#define _GNU_SOURCE
#include <dlfcn.h>

int ibv_close_device(void *);

int verb(void) { return ibv_close_device((void *)8); }

int looked_up(void) {
    int (*close_device)(void *) = dlsym(RTLD_DEFAULT, "ibv_close_device");
    return close_device((void *)8);
}
