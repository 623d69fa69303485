/* Does no work. A group never ends, and neither does the start of a communicator of 99. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "nccl.h"

struct comm { int size, rank; };

static int make(ncclComm_t *comm, int size, int rank) {
    *comm = malloc(sizeof **comm);
    **comm = (struct comm){size, rank};
    errno = EDOM;
    return 0;
}

int ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
    if (size == 99) pause();
    return id.bytes[0] == 'a' && id.bytes[127] ? make(comm, size, rank) : 4;
}

int ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part, void *config) {
    return make(part, color ? 1 : comm->size, color ? 0 : key);
}

int ncclCommDestroy(ncclComm_t comm) { return free(comm), 0; }
int ncclCommCount(ncclComm_t comm, int *size) { return *size = comm->size, 0; }
int ncclCommUserRank(ncclComm_t comm, int *rank) { return *rank = comm->rank, 0; }

int ncclAllReduce(const void *in, void *out, size_t count, int type, int op, ncclComm_t comm, void *stream) {
    return stream == comm ? 0 : 4;
}

int ncclSend(const void *in, size_t count, int type, int peer, ncclComm_t comm, void *stream) { return 0; }
int ncclRecv(void *out, size_t count, int type, int peer, ncclComm_t comm, void *stream) { return 0; }
int ncclGroupStart(void) { return 0; }
int ncclGroupEnd(void) { return pause(); }
