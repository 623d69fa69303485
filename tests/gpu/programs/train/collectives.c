/* The communicators, and what a step asks of NCCL. */
#include <err.h>
#include <unistd.h>

#include "train.h"

enum { GROUP_SIZE = 3, BROADCAST_COUNT = 256 };

static ncclComm_t world;
/* Those in which a step all-reduces, in order. */
static ncclComm_t reducers[2];
static int reducer_count;

static cudaStream_t stream;
static float *gradients, *scratch;
static size_t count;
static _Atomic bool is_aborted;

static float *allocate(size_t floats) {
    void *memory;
    CHECK(cudaMalloc(&memory, floats * sizeof(float)));
    CHECK(cudaMemset(memory, 0, floats * sizeof(float)));
    return memory;
}

static void add_reducer(int colour) { CHECK(ncclCommSplit(world, colour, rank, &reducers[reducer_count++], NULL)); }

/* An aborted communicator is freed. PyTorch would raise an error here, while its watchdog ends the process. */
static void stop_if_aborted(void) {
    while (is_aborted) pause();
}

static void broadcast(float *data, size_t floats) {
    COMPLETE(world, ncclBroadcast(data, data, floats, ncclFloat, 0, world, stream));
}

void set_up_collectives(ncclComm_t of_all, cudaStream_t their_stream) {
    world = of_all;
    stream = their_stream;
    count = options.bytes / sizeof(float);
    /* With room for a rank that passes twice as much, and for shares that are rounded up. */
    gradients = allocate(2 * count + ranks);
    scratch = allocate(count + ranks + BROADCAST_COUNT);

    int columns = options.grid_columns;
    if (columns) {
        if (ranks % columns || ranks == columns) errx(2, "%d ranks do not fill two rows or more of %d", ranks, columns);
        add_reducer(rank / columns);
        add_reducer(rank % columns);
    } else {
        reducers[reducer_count++] = world;
        if (options.has_two_communicators) add_reducer(0);
    }
    if (options.broadcasts) broadcast(gradients, count);
}

static size_t share_of(ncclComm_t comm) {
    int members;
    CHECK(ncclCommCount(comm, &members));
    return (count + members - 1) / members;
}

static ncclResult_t all_reduce(ncclComm_t comm, enum mode mistake) {
    if (mistake == SKIP) return ncclSuccess;
    if (mistake == OTHER_COLLECTIVE) return ncclAllGather(scratch, gradients, share_of(comm), ncclFloat, comm, stream);
    ncclDataType_t type = mistake == OTHER_TYPE ? ncclDouble : ncclFloat;
    return ncclAllReduce(gradients, gradients, mistake == OTHER_COUNT ? 2 * count : count, type, ncclSum, comm, stream);
}

static ncclResult_t grouped_all_reduces(ncclComm_t comm, enum mode mistake) {
    CHECK(ncclGroupStart());
    for (int i = 0; i < GROUP_SIZE; i++) CHECK(all_reduce(comm, i == 0 ? mistake : NONE));
    return ncclGroupEnd();
}

static ncclResult_t all_to_all(void) {
    size_t share = share_of(world);
    CHECK(ncclGroupStart());
    for (int peer = 0; peer < ranks; peer++) {
        CHECK(ncclSend(gradients + peer * share, share, ncclFloat, peer, world, stream));
        CHECK(ncclRecv(scratch + peer * share, share, ncclFloat, peer, world, stream));
    }
    return ncclGroupEnd();
}

void run_collectives(enum mode mistake) {
    stop_if_aborted();
    if (options.broadcasts) broadcast(scratch, BROADCAST_COUNT);
    for (int i = 0; i < reducer_count; i++) {
        ncclComm_t comm = reducers[mistake == OTHER_ORDER ? reducer_count - 1 - i : i];
        enum mode here = i == 0 ? mistake : NONE;
        stop_if_aborted();
        COMPLETE(comm, options.groups ? grouped_all_reduces(comm, here) : all_reduce(comm, here));
    }
    stop_if_aborted();
    if (options.has_all_to_all) COMPLETE(world, all_to_all());
}

static void for_each_communicator(ncclResult_t (*call)(ncclComm_t)) {
    for (int i = 0; i < reducer_count; i++)
        if (reducers[i] != world) CHECK(call(reducers[i]));
    CHECK(call(world));
}

/* In a group, since each abort waits for the kernels of all communicators. */
void abort_collectives(void) {
    is_aborted = true;
    CHECK(ncclGroupStart());
    for_each_communicator(ncclCommAbort);
    ncclGroupEnd();
}

void end_collectives(void) {
    stop_if_aborted();
    if (options.is_non_blocking) COMPLETE(world, ncclCommFinalize(world));
    for_each_communicator(ncclCommDestroy);
}
