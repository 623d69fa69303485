/* Spawns one copy of itself, which aborts while its parent waits for it. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) abort();
    MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Barrier(other);
    return MPI_Finalize();
}
