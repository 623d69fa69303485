/* Libraries whose code runs, or is called, before the constructors. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#ifdef RESOLVER
static int found(void) { return 1; }
static int missing(void) { return 0; }
static void *resolve(void) { return dlsym(RTLD_DEFAULT, "getpid") ? found : missing; }
static int chosen(void) __attribute__((ifunc("resolve")));
int answer(void) { return chosen(); }
#else
static size_t (*real_strlen)(const char *);
__attribute__((constructor)) static void start(void) { real_strlen = dlsym(RTLD_NEXT, "strlen"); }
size_t strlen(const char *text) { return real_strlen(text); }
int answer(void) { return real_strlen != NULL; }
#endif
