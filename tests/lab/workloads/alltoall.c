/* alltoall SECONDS [BYTES]: all-to-all rounds of BYTES to each peer, until rank 0's clock runs out. */
#include <mpi.h>

#include "workload.h"

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) fail("usage: alltoall SECONDS [BYTES]");
    double seconds = number(argv[1]);
    int bytes = argc > 2 ? number(argv[2]) : 65536;

    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    char *out = allocate((size_t)size * bytes), *in = allocate((size_t)size * bytes);

    int rounds = 0, go_on = 1;
    double end = 0;
    while (go_on) {
        MPI_Alltoall(out, bytes, MPI_CHAR, in, bytes, MPI_CHAR, MPI_COMM_WORLD);
        if (++rounds == 1) {
            /* The first round also connects, which takes seconds under emulation and does not count. */
            MPI_Barrier(MPI_COMM_WORLD);
            announce_running(rank);
            end = now() + seconds;
        }
        go_on = now() < end;
        MPI_Bcast(&go_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    if (rank == 0) say("%d ranks, %d rounds", size, rounds);
    return MPI_Finalize();
}
