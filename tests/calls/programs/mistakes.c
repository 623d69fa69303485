/* mistakes MODE [ok]: MPI programs that hang or fail for a known reason, on three ranks.
 * With "ok" each does much the same without the mistake. */
#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, size, wrong, numbers[400], sums[400];

static int next(void) { return (rank + 1) % size; }
static int previous(void) { return (rank + size - 1) % size; }
static int is_culprit(void) { return wrong && rank == 2; }

static void file(void) {
    MPI_File file;
    MPI_File_open(WORLD, "field", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    if (!is_culprit()) MPI_File_write_at_all(file, rank * 1600, numbers, rank == 2 ? 0 : 400, MPI_INT, IGNORE);
    MPI_File_close(&file);
}

static void root(void) {
    MPI_Gatherv(numbers, 1, MPI_INT, sums, (int[]){1, 1, 1}, (int[]){0, 1, 2}, MPI_INT, is_culprit(), WORLD);
    MPI_Barrier(WORLD);
}

/* Rank 2 has the same bytes as other elements, or too few of them. */
static void count(void) {
    MPI_Datatype pair;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    MPI_Bcast(numbers, rank == 2 ? 200 - 50 * wrong : 400, rank == 2 ? pair : MPI_INT, 0, WORLD);
    /* MPI ignores the send type at a root with MPI_IN_PLACE, and the receive type elsewhere. */
    MPI_Gather(rank ? numbers : MPI_IN_PLACE, 1, rank ? MPI_INT : MPI_DATATYPE_NULL, sums, 1,
               rank ? MPI_DATATYPE_NULL : MPI_INT, 0, WORLD);
}

/* Each step's two messages are received in another order than they are sent in. */
static void tags(void) {
    for (int step = 0; step < 20; step++) {
        MPI_Request all[4];
        int stale = is_culprit() && step == 15;
        MPI_Irecv(sums, 1, MPI_INT, previous(), 100 + step, WORLD, all);
        MPI_Irecv(sums + 1, 1, MPI_INT, previous(), 7, WORLD, all + 1);
        MPI_Isend(numbers, 1, MPI_INT, next(), 7, WORLD, all + 2);
        MPI_Isend(numbers, 1, MPI_INT, next(), 100 + step - stale, WORLD, all + 3);
        MPI_Waitall(4, all, (MPI_Status[4]){0});
        MPI_Barrier(WORLD);
    }
}

static void persistent(void) {
    MPI_Comm copy;
    MPI_Request all[2];
    MPI_Comm_dup(WORLD, &copy);
    MPI_Recv_init(sums, 1, MPI_INT, previous(), 5, WORLD, all);
    MPI_Send_init(numbers, 1, MPI_INT, next(), 5, is_culprit() ? copy : WORLD, all + 1);
    MPI_Startall(2, all);
    MPI_Waitall(2, all, (MPI_Status[2]){0});
    MPI_Barrier(WORLD);
}

static void wildcard(void) {
    if (rank) MPI_Send(numbers, 1, MPI_INT, 0, is_culprit() ? 9 : 8, WORLD);
    for (int left = size - 1; left && !rank; left--) MPI_Recv(sums, 1, MPI_INT, MPI_ANY_SOURCE, 8, WORLD, IGNORE);
}

static void send_first(void) {
    static int large[1 << 20];
    MPI_Request own;
    MPI_Isend(large, wrong ? 1 << 20 : 1, MPI_INT, next(), 0, WORLD, &own);
    MPI_Wait(&own, IGNORE);
    MPI_Recv(large, 1 << 20, MPI_INT, previous(), 0, WORLD, IGNORE);
}

static MPI_Win window(void) {
    MPI_Win window;
    MPI_Win_allocate(4, 4, MPI_INFO_NULL, WORLD, &(int *){0}, &window);
    return window;
}

static void fence(void) {
    MPI_Win own = window();
    MPI_Win_fence(0, own);
    if (!is_culprit()) MPI_Win_fence(0, own);
    MPI_Barrier(WORLD);
    MPI_Win_free(&own);
}

static void lock(void) {
    MPI_Win own = window();
    for (int turn = 2; turn > 0; turn--) {
        if (rank == turn) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, own);
            MPI_Put(numbers, 1, MPI_INT, 0, 0, 1, MPI_INT, own);
            MPI_Win_flush(0, own);
            if (!is_culprit()) MPI_Win_unlock(0, own);
        }
        MPI_Barrier(WORLD);
    }
    MPI_Win_free(&own);
}

static void neighbours(void) {
    MPI_Comm ring;
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    if (!is_culprit()) MPI_Neighbor_alltoall(numbers, 1, MPI_INT, sums, 1, MPI_INT, ring);
    MPI_Barrier(ring);
}

/* Rank 1 finishes early either way. */
static void finalize(void) {
    if (rank == 0) MPI_Recv(sums, 1, MPI_INT, 2, 0, WORLD, IGNORE);
    if (rank == 2 && !wrong) MPI_Send(numbers, 1, MPI_INT, 0, 0, WORLD);
}

static void give_up(void) {
    if (is_culprit()) MPI_Abort(WORLD, 42);
    MPI_Barrier(WORLD);
}

static void all_give_up(void) {
    MPI_Barrier(WORLD);
    if (wrong) MPI_Abort(WORLD, 3);
}

static void no_such_rank(void) {
    if (is_culprit()) MPI_Send(numbers, 1, MPI_INT, size, 0, WORLD);
    MPI_Barrier(WORLD);
}

static void communicators(void) {
    for (int made = 0; made < 3000; made++) {
        MPI_Comm copy;
        MPI_Comm_dup(MPI_COMM_SELF, &copy);
        if (!is_culprit()) MPI_Comm_free(&copy);
    }
    MPI_Barrier(WORLD);
}

static void stack(void) {
    volatile char work[is_culprit() ? 64 << 20 : 1 << 20];
    for (size_t at = 0; at < sizeof work; at += 4096) work[at] = 1;
    MPI_Barrier(WORLD);
}

static void null_pointer(void) {
    if (is_culprit()) *(volatile int *)NULL = 1;
    MPI_Barrier(WORLD);
}

/* The folder "disk" has room for 1 MiB. */
static void disk(void) {
    int out = open("disk/out", O_CREAT | O_WRONLY | O_APPEND, 0600);
    for (int block = 0; rank == 2 && block < (wrong ? 1000 : 500); block++)
        if (write(out, numbers, sizeof numbers) < 0) exit(1);
    MPI_Barrier(WORLD);
}

static void descriptors(void) {
    for (int left = is_culprit() ? 1 << 21 : 9; left; left--)
        if (open("/dev/null", O_RDONLY) < 0) MPI_Abort(WORLD, 1);
    MPI_Barrier(WORLD);
}

/* The address space is limited to 4 GB. */
static void memory(void) {
    for (int block = 0; block < 100; block++) {
        void *own = malloc(100 << 20);
        if (!own) MPI_Abort(WORLD, 1);
        if (!is_culprit()) free(own);
    }
    MPI_Barrier(WORLD);
}

static const struct {
    const char *name;
    void (*run)(void);
} MODES[] = {
    {"file", file}, {"root", root}, {"count", count}, {"tags", tags}, {"persistent", persistent},
    {"wildcard", wildcard}, {"fence", fence}, {"lock", lock}, {"neighbours", neighbours},
    {"finalize", finalize}, {"abort", give_up}, {"all-abort", all_give_up}, {"no-such-rank", no_such_rank},
    {"communicators", communicators}, {"stack", stack}, {"null-pointer", null_pointer}, {"disk", disk},
    {"send-first", send_first}, {"descriptors", descriptors}, {"memory", memory},
};

int main(int argc, char **argv) {
    /* Nothing is left behind if the test is killed. */
    alarm(300);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    wrong = argc < 3;
    for (size_t at = 0; at < sizeof MODES / sizeof *MODES; at++)
        if (!strcmp(argv[1], MODES[at].name) || !strcmp(argv[1], "all")) MODES[at].run();
    return MPI_Finalize();
}
