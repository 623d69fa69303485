/* A preload under which NCCL finds no profiler interface above NEWEST, as an older release would look for none. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

void *dlsym(void *handle, const char *name) {
    int version;
    /* The shim, which comes next, answers both functions alike. */
    if (sscanf(name, "ncclProfiler_v%d", &version) == 1) return version > NEWEST ? NULL : dlvsym(handle, name, "");
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    return real(handle, name);
}
