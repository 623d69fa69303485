/* The part of NCCL's interface that the stand-in has. */
#include <stddef.h>

typedef struct { char bytes[128]; } ncclUniqueId;
typedef struct comm *ncclComm_t;

int ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank);
int ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part, void *config);
int ncclCommDestroy(ncclComm_t comm);
int ncclAllReduce(const void *in, void *out, size_t count, int type, int op, ncclComm_t comm, void *stream);
int ncclSend(const void *in, size_t count, int type, int peer, ncclComm_t comm, void *stream);
int ncclRecv(void *out, size_t count, int type, int peer, ncclComm_t comm, void *stream);
int ncclGroupStart(void);
int ncclGroupEnd(void);
