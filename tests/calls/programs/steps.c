/* A halo code with steps of a known length, and the ways in which such a code is slow or only seems so.
 *
 * usage: steps MODE SECONDS [FACTOR [ONSET]]. The last rank is the slow one, from ONSET seconds on.
 * Work is measured by the clock, so that a busy machine changes little. */
#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORK 0.02
#define WORD 1, MPI_DOUBLE
#define WORLD MPI_COMM_WORLD

static int rank, size;
static const char *mode;

static int is(const char *name) { return strcmp(mode, name) == 0; }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

#define SPIN(seconds) for (double end = now() + (seconds); now() < end;) continue

__attribute__((noipa)) void relax(double seconds) { SPIN(seconds); }
__attribute__((noipa)) void refine(double seconds) { SPIN(seconds); }

static void save(double seconds) {
    static char block[1 << 20];
    int file = open("checkpoint", O_CREAT | O_WRONLY, 0600);
    for (double end = now() + seconds; now() < end; fsync(file))
        if (pwrite(file, block, sizeof block, rank * sizeof block) < 0) abort();
    close(file);
}

static void exchange(void) {
    double value = 0, from[2];
    MPI_Request requests[4];
    for (int side = 0; side < 2; side++) {
        int shift = side ? 1 : size - 1;
        MPI_Irecv(&from[side], WORD, (rank + size - shift) % size, side, WORLD, &requests[2 * side]);
        MPI_Isend(&value, WORD, (rank + shift) % size, side, WORLD, &requests[2 * side + 1]);
    }
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void halo(double seconds, double factor, double onset) {
    double began = now(), elapsed = 0;
    for (int step = 0; elapsed < seconds; step++) {
        double extra = elapsed >= onset ? WORK * (factor - 1) : 0;
        relax(WORK);
        if (is("all") || (is("last") && rank == size - 1) || (is("root") && rank == 0)) refine(extra);
        if (is("turns") && step % size == rank) refine(extra);
        if (is("warm-up") && rank == size - 1 && elapsed < onset) refine(WORK * (factor - 1));
        if (is("checkpoint") && rank == size - 1 && step % 200 == 199) save(factor);
        if (is("output")) save(extra);
        exchange();
        if (step % 10 == 9) {
            elapsed = now() - began;
            MPI_Bcast(&elapsed, WORD, 0, WORLD);
        }
    }
}

/* The last stage is the slowest. A negative item ends it. */
static void pipeline(double seconds) {
    for (double item = 0, end = now() + seconds; item >= 0;) {
        if (rank > 0) MPI_Recv(&item, WORD, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
        else if (now() > end) item = -1;
        relax(rank == size - 1 ? 3 * WORK : WORK);
        if (rank < size - 1) MPI_Ssend(&item, WORD, rank + 1, 0, WORLD);
    }
}

static void manager(double seconds) {
    double task = 0, end = now() + seconds;
    for (int left = size - 1; rank == 0 && left > 0; left -= task < 0) {
        MPI_Status status;
        MPI_Recv(&task, WORD, MPI_ANY_SOURCE, 0, WORLD, &status);
        task = now() < end ? 4 * WORK * drand48() : -1;
        MPI_Send(&task, WORD, status.MPI_SOURCE, 0, WORLD);
    }
    while (rank > 0 && task >= 0) {
        relax(task);
        MPI_Sendrecv_replace(&task, WORD, 0, 0, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    mode = argv[1];
    double seconds = atof(argv[2]);
    if (is("pipeline")) pipeline(seconds);
    else if (is("manager")) manager(seconds);
    else halo(seconds, argc > 3 ? atof(argv[3]) : 1, argc > 4 ? atof(argv[4]) : 0);
    return MPI_Finalize();
}
