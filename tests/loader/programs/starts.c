/* starts COMMAND WAY...: runs the command, then in each way a shell that prints its arguments and its LD_PRELOAD. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHELL "/bin/sh"
/* More than fit in registers. */
#define WORDS "sh", "-c", "echo $* ${LD_PRELOAD-unset}", "sh", "a", "b", "c", "d", "e", "f", "g", NULL
#define LINE "echo a b c d e f g ${LD_PRELOAD-unset}"

static void start(const char *way) {
    char *words[] = {WORDS};
    pid_t child;
    if (!strcmp(way, "execve")) execve(SHELL, words, environ);
    if (!strcmp(way, "execv")) execv(SHELL, words);
    if (!strcmp(way, "execvp")) execvp("sh", words);
    if (!strcmp(way, "execvpe")) execvpe("sh", words, environ);
    if (!strcmp(way, "execl")) execl(SHELL, WORDS);
    if (!strcmp(way, "execle")) execle(SHELL, WORDS, environ);
    if (!strcmp(way, "execlp")) execlp("sh", WORDS);
    if (!strcmp(way, "fexecve")) fexecve(open(SHELL, O_RDONLY), words, environ);
    if (!strcmp(way, "posix_spawn") && posix_spawn(&child, SHELL, NULL, NULL, words, environ)) abort();
    if (!strcmp(way, "posix_spawnp") && posix_spawnp(&child, "sh", NULL, NULL, words, environ)) abort();
    if (!strcmp(way, "vfork") && !vfork()) execv(SHELL, words), _exit(1);
    if (!strcmp(way, "system") && system(LINE)) abort();
    if (!strcmp(way, "popen") && pclose(popen(LINE, "w"))) abort();
    wait(NULL);
}

int main(int argc, char **argv) {
    if (system(argv[1])) return 1;
    for (int at = 2; at < argc; at++) {
        if (!fork()) start(argv[at]), _exit(0);
        wait(NULL);
    }
    return 0;
}
