/* An ordinary preload, which finds the function behind it with RTLD_NEXT. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int gethostname(char *name, size_t room) {
    int (*next)(char *, size_t) = dlsym(RTLD_NEXT, "gethostname");
    if (!next || next == gethostname || next(name, room)) return -1;
    snprintf(name, room, "preloaded");
    return 0;
}
