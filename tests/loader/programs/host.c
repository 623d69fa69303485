/* host STEP...: prints the result of each call. The steps are
 *   now:PATH lazy:PATH global:PATH   open a library, which becomes the current one
 *   deep:PATH                        the same, lazily and with RTLD_DEEPBIND
 *   try:PATH                         print whether it can be opened with RTLD_NOW
 *   keep:NAME, kept                  look a function up, and call it later
 *   program, default                 make the program's handle or RTLD_DEFAULT the current one
 *   close                            close the current one
 *   loaded:PATH                      print whether a library is loaded
 *   call:NAME                        call its function, or print "none" if dlsym says so
 *   pending:NAME                     the same while an error is pending, which must survive */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifdef OWN
int ncclGroupStart(void) { return 9; }
#endif

static void *open_library(const char *path, int mode) {
    void *handle = dlopen(path, mode);
    assert(handle);
    return handle;
}

static void print_if_loaded(const char *path) {
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    printf(handle ? "loaded " : "gone ");
    handle ? (void)dlclose(handle) : (void)dlerror();
}

static void call(void *handle, const char *name, int pending) {
    int (*function)(void) = dlsym(handle, name);
    assert(!function == !!dlerror());
    if (pending) dlopen("./absent.so", RTLD_NOW);
    function ? printf("%d ", function()) : printf("none ");
    assert(pending == !!dlerror());
}

int main(int argc, char **argv) {
    void *handle = RTLD_DEFAULT;
    int (*kept)(void) = NULL;
    alarm(60);
    for (int at = 1; at < argc; at++) {
        char *step = strtok(argv[at], ":"), *word = strtok(NULL, "");
        if (!strcmp(step, "now")) handle = open_library(word, RTLD_NOW);
        else if (!strcmp(step, "lazy")) handle = open_library(word, RTLD_LAZY);
        else if (!strcmp(step, "global")) handle = open_library(word, RTLD_NOW | RTLD_GLOBAL);
        else if (!strcmp(step, "deep")) handle = open_library(word, RTLD_LAZY | RTLD_DEEPBIND);
        else if (!strcmp(step, "try")) printf("%s ", dlopen(word, RTLD_NOW) ? "opens" : strrchr(dlerror(), ' ') + 1);
        else if (!strcmp(step, "keep")) kept = dlsym(handle, word);
        else if (!strcmp(step, "kept")) printf("%d ", kept());
        else if (!strcmp(step, "program")) handle = open_library(NULL, RTLD_NOW);
        else if (!strcmp(step, "default")) handle = RTLD_DEFAULT;
        else if (!strcmp(step, "close")) dlclose(handle);
        else if (!strcmp(step, "loaded")) print_if_loaded(word);
        else call(handle, word, !strcmp(step, "pending"));
    }
    return 0;
}
