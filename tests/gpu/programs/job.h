/* What the programs share: their place in the job that `launch` started, checks of calls, and time. */
#pragma once

#include <nccl.h>
#include <stdbool.h>

#include "vgpu.h"

extern int rank, ranks;

/* Ends the rank unless a call of CUDA or NCCL gave 0. */
#define CHECK(call) check(call, #call)
void check(int result, const char *call);

/* The same for a call on a communicator that may be non-blocking. It then polls for the result, as PyTorch does. */
#define COMPLETE(comm, call) complete(comm, call, #call)
void complete(ncclComm_t comm, ncclResult_t result, const char *call);

/* Sets `rank` and `ranks`. */
void enter_job(void);

/* Ranks meet through files in the folder VGPU_MEETING. `look_up` waits until that rank has published. */
void publish(const char *name, const void *data, size_t size);
void look_up(const char *name, int from_rank, void *data, size_t size);

ncclUniqueId agree_on_id(void);
ncclComm_t join_world(ncclUniqueId id, bool is_blocking);

double now(void);
void rest(double seconds);
