/* Three forked ranks. With LIBRARY defined it looks NCCL up there, as Python's ctypes does. */
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nccl.h"

#ifdef LIBRARY
#define CALL(name, ...) assert(!((__typeof__(name) *)dlsym(dlopen(LIBRARY, RTLD_NOW), #name))(__VA_ARGS__))
#else
#define CALL(name, ...) assert(!name(__VA_ARGS__))
#endif

static void reduce(ncclComm_t comm, int times) {
    while (times--) CALL(ncclAllReduce, 0, 0, 1, 0, 0, comm, comm);
}

static void run(int rank) {
    ncclComm_t gone, all, same, alone;
    ncclUniqueId id = {.bytes = {'a', [127] = 1}};
    alarm(300);
    CALL(ncclCommInitRank, &gone, rank == 2 ? 99 : 2, id, rank);
    assert(errno == EDOM);
    reduce(gone, 9);
    CALL(ncclCommDestroy, gone);
    id.bytes[127]++;
    CALL(ncclCommInitRank, &all, 2, id, rank);
    CALL(ncclCommSplit, all, 0, 1 - rank, &same, 0);
    CALL(ncclCommSplit, all, 1 + rank, 0, &alone, 0);
    reduce(same, 3);
    if (rank == 0) pause();
    CALL(ncclGroupStart);
    CALL(ncclSend, 0, 1, 0, 0, all, 0);
    CALL(ncclRecv, 0, 1, 0, 1, all, 0);
    CALL(ncclGroupEnd);
}

int main(void) {
    for (int rank = 0; rank < 3; rank++)
        if (!fork()) run(rank);
    while (wait(0) > 0) {}
    return 0;
}
