/* A library's constructor runs before the shim's. */
#include <dlfcn.h>

__attribute__((constructor)) static void start(void) { dlopen("./lib1.so", RTLD_NOW); }
