/* operations STEP...: enqueues what each step names, waits for the GPU, and destroys the communicator. */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "job.h"

enum { COUNT = 1 << 16 };

static ncclComm_t comm;
static cudaStream_t stream;
static void *input, *output;

static void broadcast(int root) { CHECK(ncclBroadcast(input, input, COUNT, ncclFloat, root, comm, stream)); }

/* Rank 0 prints the nanoseconds of each call. The GPU is kept busy meanwhile, as in training. */
static void time_enqueues(void) {
    enum { BATCHES = 30, BATCH = 20 };
    for (int batch = 0; batch < BATCHES; batch++) {
        double times[BATCH + 1];
        CHECK(vgpuCompute(stream, 0.01));
        times[0] = now();
        for (int i = 1; i <= BATCH; i++) {
            CHECK(ncclAllReduce(input, input, 2, ncclFloat, ncclSum, comm, stream));
            times[i] = now();
        }
        CHECK(cudaStreamSynchronize(stream));
        for (int i = 0; i < BATCH && rank == 0; i++) printf("%.0f\n", (times[i + 1] - times[i]) * 1e9);
    }
}

static void take(const char *step) {
    if (!strcmp(step, "all-reduce")) CHECK(ncclAllReduce(input, input, COUNT, ncclFloat, ncclSum, comm, stream));
    else if (!strcmp(step, "all-to-all")) CHECK(ncclAlltoAll(input, output, COUNT / ranks, ncclFloat, comm, stream));
    else if (!strcmp(step, "broadcast-0")) broadcast(0);
    else if (!strcmp(step, "broadcast-1")) broadcast(1);
    else if (!strcmp(step, "time")) time_enqueues();
    else errx(2, "there is no step %s", step);
}

int main(int argc, char **argv) {
    enter_job();
    comm = join_world(agree_on_id(), true);
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMalloc(&input, COUNT * sizeof(float)));
    CHECK(cudaMalloc(&output, COUNT * sizeof(float)));
    while (*++argv) take(*argv);
    CHECK(cudaStreamSynchronize(stream));
    CHECK(ncclCommDestroy(comm));
}
