#include <errno.h>
#include <stdio.h>

long MPI_Init(), MPI_Waitall(), MPI_Allreduce(), MPI_Sendrecv();

int main(void) {
    long wrong = MPI_Init();
    wrong |= MPI_Waitall(1L, 2L, 1L << 40) != (1L << 40) + 3;
    wrong |= MPI_Allreduce(1L, 2L, 3L, 4L, 5L, 6L) != 21;
    errno = 15;
    wrong |= MPI_Sendrecv(1L, 2L, 3L, 4L, 5L, 6L, 7L, 8L, 9L, 10L, 11L, 12L) != 0xf123456789abc;
    dprintf(1, wrong || errno != EDOM ? "stub disturbed\n" : "stub undisturbed\n");
    return 0;
}
