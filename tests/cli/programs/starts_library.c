/* With -DLIBRARY, stands in for an NCCL that copies its file into the environment, and for a verbs
 * library whose registrations succeed up to 1 MiB. Otherwise it is a program that uses them,
 * and with `runs COMMAND` a rank that lasts as long as that command. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct { char bytes[128]; } Id;
int ncclCommInitRank(void **comm, int size, Id id, int rank);
void *ibv_reg_mr(void *pd, void *start, size_t bytes, int access);
void *ibv_reg_dmabuf_mr(void *pd, long offset, size_t bytes, long address, int fd, int access);

#ifdef LIBRARY
const char *version = "NCCL version 2.99.1+cuda12";

int ncclCommInitRank(void **comm, int size, Id id, int rank) {
    if (getenv("IN_FILE")) setenv("NCCL_PROTO", getenv("IN_FILE"), 0);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    *comm = malloc(1);
    return setrlimit(RLIMIT_NOFILE, &files);
}

void *ibv_reg_mr(void *pd, void *start, size_t bytes, int access) { return bytes > 1 << 20 ? errno = ENOMEM, NULL : start; }
void *ibv_reg_dmabuf_mr(void *pd, long offset, size_t bytes, long address, int fd, int access) { return fd < 0 ? NULL : pd; }
#else
/* Takes glibc's place. Inside a hook the real one could deadlock with another thread's fork. */
static int has_begun;
int __register_atfork(void *prepare, void *parent, void *child, void *owner) {
    if (has_begun) abort();
    int (*real)(void *, void *, void *, void *) = dlsym(RTLD_NEXT, "__register_atfork");
    return real(prepare, parent, child, owner);
}

int main(int argc, char **argv) {
    void *comm;
    has_begun = 1;
    setenv("NCCL_ALGO", "Tree", 1);
    unsetenv("NCCL_DEBUG");
    if (ncclCommInitRank(&comm, 2, (Id){}, atoi(getenv("RANK"))) || !ibv_reg_mr(NULL, &comm, 8, 0)) return 1;

    if (argc > 2 && !strcmp(argv[1], "runs")) return system(argv[2]) != 0;

    int is_daring = argc > 1 && !strcmp(argv[1], "daring");
    ibv_reg_dmabuf_mr(&comm, 0, 8, 0, is_daring ? 0 : -1, 0);
    if (is_daring && (ibv_reg_mr(NULL, &comm, 1 << 30, 0) || errno != ENOMEM)) return 2;
    pid_t child;
    if (!is_daring) posix_spawnp(&child, "true", NULL, NULL, (char *[]){"true", NULL}, environ);
    else if (!fork()) _exit(0);
    return wait(NULL) < 0;
}
#endif
