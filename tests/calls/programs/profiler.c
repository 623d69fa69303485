/* A profiling tool, which forwards in each of the usual ways. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    dprintf(1, "profiled MPI_Allreduce\n");
    return PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Barrier(MPI_Comm comm) {
    __typeof__(MPI_Barrier) *next = dlsym(RTLD_NEXT, "MPI_Barrier");
    dprintf(1, "profiled MPI_Barrier\n");
    return next(comm);
}

int MPI_Recv(void *out, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm, MPI_Status *status) {
    __typeof__(MPI_Recv) *next = dlsym(RTLD_NEXT, "PMPI_Recv");
    dprintf(1, "profiled MPI_Recv\n");
    return next(out, count, type, source, tag, comm, status);
}
