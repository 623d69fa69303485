/* A preload that makes MPI take six seconds to start, as a busy host or file system does. */
#include <mpi.h>
#include <unistd.h>

int MPI_Init_thread(int *argc, char ***argv, int wanted, int *level) {
    sleep(6);
    return PMPI_Init_thread(argc, argv, wanted, level);
}
