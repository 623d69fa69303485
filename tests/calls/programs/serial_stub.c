/* An MPI of unknown ABI, which reports what reaches it. */
#include <errno.h>

long MPI_Init(void) { return 0; }

long MPI_Waitall(long count, long requests, long statuses) { return count + requests + statuses; }

long MPI_Allreduce(long a, long b, long c, long d, long e, long f) { return a + b + c + d + e + f; }

long MPI_Sendrecv(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l) {
    long words[] = {a, b, c, d, e, f, g, h, i, j, k, l}, digits = errno;
    for (int at = 0; at < 12; at++) digits = digits * 16 + words[at];
    errno = EDOM;
    return digits;
}
