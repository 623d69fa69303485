/* shell_out race|own|lock: starts children in a process that is easy to harm, and prints "unharmed". */
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;
static atomic_int is_done;

/* Each setenv frees the array, and what malloc puts there next is no pointer. */
static void *set_variables(void *unused) {
    for (int round = 0; round < 2000; round++) {
        char name[32];
        sprintf(name, "V%d", round);
        setenv(name, "1", 1);
        void *volatile kept = malloc(8 * round + 400);
        (void)kept;
        usleep(100);
    }
    is_done = 1;
    return unused;
}

static int races_with_setenv(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, set_variables, NULL);
    while (!is_done) system(":");
    return 1;
}

/* With no descriptor to spare, nothing can tell whether a child could load the shim. */
static int owns_its_variables(void) {
    size_t size = sizeof *environ;
    for (char **it = environ; *it; it++) size += sizeof *environ;
    char **own = environ = memcpy(malloc(size), environ, size);
    const char *preload = getenv("LD_PRELOAD");
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 16});
    while (open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0) continue;
    system(":");
    return environ == own && getenv("LD_PRELOAD") == preload;
}

/* Closing any descriptor of a file drops the process's locks on it. */
static int keeps_its_lock(void) {
    char *words[] = {"./script", NULL};
    int fd = open(words[0], O_RDONLY), status;
    struct flock lock = {.l_type = F_RDLCK};
    pid_t child;
    fcntl(fd, F_SETLK, &lock);
    posix_spawn(&child, words[0], NULL, NULL, words, environ);
    wait(NULL);
    lock.l_type = F_WRLCK;
    if (!fork()) _exit(fcntl(fd, F_GETLK, &lock) || lock.l_type == F_UNLCK);
    return wait(&status) > 0 && status == 0;
}

int main(int count, char **words) {
    int (*test)(void) = !strcmp(words[count - 1], "race") ? races_with_setenv
                      : !strcmp(words[count - 1], "own")  ? owns_its_variables
                                                          : keeps_its_lock;
    puts(test() ? "unharmed" : "harmed");
}
