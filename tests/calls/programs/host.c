/* host PLUG-IN... WORD: opens the plug-ins with local scope, then runs the `main` of each. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *plug_ins[argc];
    for (int at = 1; at < argc - 1; at++)
        if (!(plug_ins[at] = dlopen(argv[at], RTLD_NOW | RTLD_LOCAL))) return !!puts(dlerror());
    for (int at = 1; at < argc - 1; at++) {
        int (*run)(int, char **) = dlsym(plug_ins[at], "main");
        if (run(argc, argv)) return 1;
    }
    return 0;
}
