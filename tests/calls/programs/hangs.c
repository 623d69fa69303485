/* hangs MODE: MPI programs that end up in known calls for good. Also built as a plug-in. */
#include <mpi.h>
#include <pthread.h>
#include <setjmp.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static int rank, size, value;

static void receive(int source, int tag, MPI_Comm comm) {
    int into;
    MPI_Recv(&into, 1, MPI_INT, source, tag, comm, MPI_STATUS_IGNORE);
}

static void skip_barrier(void) {
    MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, WORLD);
    if (rank == 0) MPI_Barrier(WORLD);
    else receive(0, 7, WORLD);
}

/* Each communicator gets its own number of barriers, by which the test knows it. */
static MPI_Comm marked(MPI_Comm comm, int barriers) {
    while (comm != MPI_COMM_NULL && barriers--) MPI_Barrier(comm);
    return comm;
}

static void communicators(void) {
    MPI_Comm comm, shuffled;
    MPI_Group world, ends;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    marked(comm, 20);
    MPI_Comm_free(&comm);
    MPI_Comm_dup(WORLD, &comm);
    marked(comm, 1);
    MPI_Comm_idup(WORLD, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    marked(comm, 2);
    MPI_Comm_split(WORLD, rank == 1, 0, &comm);
    marked(comm, rank == 1 ? 3 : 4);
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 2, (int[]){0, 2}, &ends);
    for (int barriers = 5; barriers <= 6 && rank != 1; barriers++) {
        MPI_Comm_create_group(WORLD, ends, 0, &comm);
        marked(comm, barriers);
    }
    MPI_Cart_create(WORLD, 1, (int[]){2}, (int[]){0}, 0, &comm);
    marked(comm, 7);
    /* In the order 1, 0, 2. */
    MPI_Comm_split(WORLD, 0, rank == 1 ? -1 : rank, &shuffled);
    MPI_Comm_dup(marked(shuffled, 8), &comm);
    int own;
    MPI_Comm_rank(marked(comm, 10), &own);
    receive((own + 1) % size, 0, comm);
}

static void requests(void) {
    static int into[3];
    MPI_Request all[3] = {MPI_REQUEST_NULL};
    for (int other = 1; other < 3; other++)
        MPI_Irecv(into + other, 1, MPI_INT, (rank + other) % size, 4, WORLD, all + other);
    if (rank == 0) MPI_Waitall(3, all, (MPI_Status[3]){0});
    if (rank == 1) MPI_Waitany(3, all, &value, MPI_STATUS_IGNORE);
    for (;; usleep(1000)) {
        MPI_Test(all, &value, MPI_STATUS_IGNORE);
        MPI_Test(all + 1, &value, MPI_STATUS_IGNORE);
    }
}

static void *probe(void *unused) {
    for (int found = 0; !found; usleep(1000))
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
    return unused;
}

static void threads(void) {
    pthread_create(&(pthread_t){0}, NULL, probe, NULL);
    receive(0, 1, WORLD);
}

static jmp_buf way_out;

static void leave(MPI_Comm *comm, int *error, ...) { longjmp(way_out, 1); }

static void escape(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(leave, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    if (!setjmp(way_out)) receive(size, 1, WORLD);
    receive(0, 2, WORLD);
}

static void finalize(void) {
    if (rank == 0) MPI_Finalize();
    pause();
}

int main(int argc, char **argv) {
    const char *mode = argv[argc - 1];
    /* Nothing is left behind if the test is killed. */
    alarm(300);
    int level = strcmp(mode, "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
    MPI_Init_thread(&argc, &argv, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (!strcmp(mode, "skip-barrier")) skip_barrier();
    if (!strcmp(mode, "communicators")) communicators();
    if (!strcmp(mode, "requests")) requests();
    if (!strcmp(mode, "threads")) threads();
    if (!strcmp(mode, "escape")) escape();
    if (!strcmp(mode, "finalize")) finalize();
    return 1;
}
