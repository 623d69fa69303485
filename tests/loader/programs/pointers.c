/* Takes a function's address in every way. Prints what dladdr says of it, and calls it if they all agree. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

typedef int Function(void);
Function ncclGroupStart;

static Function *volatile in_data = ncclGroupStart, *volatile copied;

__attribute__((constructor)) static void start(void) { copied = ncclGroupStart; }

int agree(void) {
    Function *by_handle = dlsym(dlopen("./lib1.so", RTLD_NOW), "ncclGroupStart");
    Function *by_default = dlsym(RTLD_DEFAULT, "ncclGroupStart");
    Dl_info about;
    dladdr(copied, &about);
    printf("%s %s ", about.dli_fname, about.dli_sname);
    return copied == ncclGroupStart && copied == in_data && copied == by_handle && copied == by_default ? copied() : 0;
}
