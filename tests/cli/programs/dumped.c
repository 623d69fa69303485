/* Until the file `stop` appears, rank 0 does large blocking I/O, rank 1 waits for it in MPI_Recv, and
 * any others poll for it. */
#define _GNU_SOURCE
#include <mpi.h>

#include "../../../stacks/tests/programs/large_io.h"

static int word;

__attribute__((noipa)) static int waits(void) {
    return 1 + MPI_Recv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

__attribute__((noipa)) static int polls(void) {
    MPI_Request request;
    int done = 0, found;
    MPI_Irecv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
    while (!done) {
        MPI_Iprobe(0, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    return done;
}

int main(int argc, char **argv) {
    int rank, size, level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        start_large_io();
        count_bad_calls();
        puts("running");
        fflush(stdout);
        while (access("stop", F_OK)) usleep(50000);
        long bad = count_bad_calls(), all = 0;
        for (int i = 0; i < flow_count; i++) all += flows[i].calls;
        printf("%ld bad calls of %ld\n", bad, all);
        for (int peer = 1; peer < size; peer++) MPI_Send(&word, 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
    } else {
        rank == 1 ? waits() : polls();
    }
    return MPI_Finalize();
}
