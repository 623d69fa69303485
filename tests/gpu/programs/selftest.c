/* Checks the rig: the values of every collective, groups, a split, that an absent rank blocks the rest, and abort. */
#include <err.h>
#include <stdio.h>

#include "job.h"

/* The largest takes several rounds, and none fills a whole chunk. */
enum { LARGEST = 1500001 };
static const long COUNTS[] = {1, 1000, 70001, LARGEST};

static ncclComm_t world;
static cudaStream_t stream;
/* Device memory, which the host can touch here. */
static float *input, *output;

static float value(int of_rank, long i) { return of_rank + 1 + i % 97; }
static float sum(long i) { return ranks * (ranks + 1) / 2 + ranks * (i % 97); }

/* Runs `call`, and expects output[i] == `expected` for each i below `count`. */
#define EXPECT(call, count, expected)                                                                                  \
    do {                                                                                                               \
        CHECK(cudaMemsetAsync(output, 0, (count) * sizeof *output, stream));                                           \
        CHECK(call);                                                                                                   \
        CHECK(cudaStreamSynchronize(stream));                                                                          \
        for (long i = 0; i < (count); i++)                                                                             \
            if (output[i] != (expected)) errx(1, "rank %d: %s: element %ld is %g", rank, #call, i, output[i]);         \
    } while (0)

static void passed(const char *what) {
    if (rank == 0) printf("ok: %s\n", what);
}

static ncclResult_t all_reduce(long offset, long count) {
    return ncclAllReduce(input + offset, output + offset, count, ncclFloat, ncclSum, world, stream);
}

static ncclResult_t all_to_all(long count) {
    CHECK(ncclGroupStart());
    for (int peer = 0; peer < ranks; peer++) {
        CHECK(ncclSend(input + peer * count, count, ncclFloat, peer, world, stream));
        CHECK(ncclRecv(output + peer * count, count, ncclFloat, peer, world, stream));
    }
    return ncclGroupEnd();
}

static ncclResult_t grouped_all_reduces(int times, long count) {
    CHECK(ncclGroupStart());
    for (int turn = 0; turn < times; turn++) CHECK(all_reduce(turn * count, count));
    return ncclGroupEnd();
}

static void check_collectives(long n) {
    int last = ranks - 1;
    EXPECT(ncclBroadcast(input, output, n, ncclFloat, last, world, stream), n, value(last, i));
    EXPECT(all_reduce(0, n), n, sum(i));
    EXPECT(ncclReduce(input, output, n, ncclFloat, ncclSum, 0, world, stream), rank ? 0 : n, sum(i));
    EXPECT(ncclAllGather(input, output, n, ncclFloat, world, stream), ranks * n, value(i / n, i % n));
    EXPECT(ncclReduceScatter(input, output, n, ncclFloat, ncclSum, world, stream), n, sum(rank * n + i));
    EXPECT(all_to_all(n), ranks * n, value(i / n, rank * n + i % n));
}

static void check_split(void) {
    ncclComm_t half;
    int parity = rank % 2, members = (ranks + 1 - parity) / 2, n = 9;
    CHECK(ncclCommSplit(world, parity, rank, &half, NULL));
    EXPECT(ncclAllGather(input, output, n, ncclFloat, half, stream), members * n, value(i / n * 2 + parity, i % n));
    CHECK(ncclCommDestroy(half));
}

/* The last rank stays away from an all-reduce until all others have seen that it does not finish. */
static void check_abort(void) {
    bool is_blocked = true;
    if (rank != ranks - 1) {
        CHECK(all_reduce(0, 1000));
        rest(1);
        is_blocked = cudaStreamQuery(stream) == cudaErrorNotReady;
    }
    if (!is_blocked) errx(1, "rank %d: an all-reduce finished without the last rank", rank);
    publish("blocked", &is_blocked, sizeof is_blocked);
    for (int peer = 0; peer < ranks; peer++) look_up("blocked", peer, &is_blocked, sizeof is_blocked);
    CHECK(ncclCommAbort(world));
    CHECK(cudaStreamSynchronize(stream));
}

int main(void) {
    enter_job();
    if (ranks < 4) errx(2, "the self-test needs four ranks or more");
    world = join_world(agree_on_id(), true);
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMalloc((void **)&input, ranks * LARGEST * sizeof *input));
    CHECK(cudaMalloc((void **)&output, ranks * LARGEST * sizeof *output));
    for (long i = 0; i < ranks * LARGEST; i++) input[i] = value(rank, i);

    for (size_t i = 0; i < sizeof COUNTS / sizeof *COUNTS; i++) check_collectives(COUNTS[i]);
    passed("collectives");
    EXPECT(grouped_all_reduces(50, 1000), 50 * 1000, sum(i));
    passed("groups");
    check_split();
    passed("split");
    check_abort();
    passed("abort");
}
