/* mpi_faults MODE [ARGUMENT...]: MPI programs that hang on a sound fabric, and healthy ones that
 * resemble them. Tests read function names and source lines from these stacks. */
#include <fcntl.h>
#include <mpi.h>
#include <stdbool.h>
#include <unistd.h>

#include "workload.h"

/* Keeps a function from being inlined, cloned or merged with a similar one. */
#define OWN_FRAME __attribute__((noipa))

enum { TAG = 7, WARM_UP_ROUNDS = 3, WARM_UP_BYTES = 4096, PING_PONG_ROUNDS = 20, HOST_BYTES = 64 };

static int rank, size;

/* Using a call's result also keeps it from becoming a tail call, which would drop the caller's frame. */
static void check(int result) {
    if (result != MPI_SUCCESS) fail("rank %d: an MPI call failed with %d", rank, result);
}

static int rank_argument(const char *text) {
    double value = number(text);
    if (value >= size) fail("there is no rank %s among %d", text, size);
    return value;
}

static int next_rank(void) { return (rank + 1) % size; }

static OWN_FRAME void warm_up(void) {
    char *out = allocate(size * WARM_UP_BYTES), *in = allocate(size * WARM_UP_BYTES);
    for (int round = 0; round < WARM_UP_ROUNDS; round++)
        check(MPI_Alltoall(out, WARM_UP_BYTES, MPI_CHAR, in, WARM_UP_BYTES, MPI_CHAR, MPI_COMM_WORLD));
    free(out);
    free(in);
    announce_running(rank);
}

static OWN_FRAME void crunch(double seconds) {
    volatile double sum = 0;
    for (double end = now() + seconds; now() < end;)
        for (int term = 1; term < 10000; term++) sum += 1.0 / term;
}

static OWN_FRAME void skip_barrier(char **arguments) {
    int value;
    if (rank == rank_argument(arguments[0]))
        check(MPI_Recv(&value, 1, MPI_INT, next_rank(), TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    else
        check(MPI_Barrier(MPI_COMM_WORLD));
}

static OWN_FRAME void recv_cycle(char **arguments) {
    (void)arguments;
    int value;
    check(MPI_Recv(&value, 1, MPI_INT, next_rank(), TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

static OWN_FRAME void mixed_collectives(char **arguments) {
    int sum;
    if (rank == rank_argument(arguments[0]))
        check(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    else
        check(MPI_Barrier(MPI_COMM_WORLD));
}

static bool runs_on_listed_pair(char **pairs) {
    char own[HOST_BYTES] = {0}, hosts[2][HOST_BYTES], pair[4 * HOST_BYTES];
    gethostname(own, sizeof own - 1);
    check(MPI_Allgather(own, HOST_BYTES, MPI_CHAR, hosts, HOST_BYTES, MPI_CHAR, MPI_COMM_WORLD));
    for (; *pairs; pairs++) {
        for (int first = 0; first < 2; first++) {
            snprintf(pair, sizeof pair, "%s:%s", hosts[first], hosts[1 - first]);
            if (!strcmp(pair, *pairs)) return true;
        }
    }
    return false;
}

static OWN_FRAME void mutual_wait(char **pairs) {
    if (size != 2) fail("mutual-wait needs exactly two ranks");
    bool hangs = runs_on_listed_pair(pairs);
    int peer = next_rank(), value = 0;
    for (int round = 0; round < PING_PONG_ROUNDS; round++) {
        if (rank == 0) check(MPI_Send(&value, 1, MPI_INT, peer, TAG, MPI_COMM_WORLD));
        check(MPI_Recv(&value, 1, MPI_INT, peer, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
        if (rank == 1) check(MPI_Send(&value, 1, MPI_INT, peer, TAG, MPI_COMM_WORLD));
    }
    if (hangs)
        check(MPI_Recv(&value, 1, MPI_INT, peer, TAG + 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

static OWN_FRAME void write_checkpoint(double seconds) {
    static const char block[65536];
    int file = open("checkpoint.dat", O_WRONLY | O_CREAT | O_TRUNC, 0666);
    for (double end = now() + seconds; now() < end; usleep(50000))
        if (write(file, block, sizeof block) < 0) fail("cannot write checkpoint.dat");
    close(file);
}

static OWN_FRAME void checkpoint(char **arguments) {
    if (rank == 0) write_checkpoint(number(arguments[0]));
    check(MPI_Barrier(MPI_COMM_WORLD));
}

static OWN_FRAME void compute(char **arguments) {
    crunch(number(arguments[0]));
    check(MPI_Barrier(MPI_COMM_WORLD));
}

static OWN_FRAME void straggler(char **arguments) {
    double round_seconds = rank == rank_argument(arguments[0]) ? 0.3 : 0.05;
    double end = now() + number(arguments[1]);
    for (int all_go_on = 1; all_go_on;) {
        crunch(round_seconds);
        int go_on = now() < end;
        check(MPI_Allreduce(&go_on, &all_go_on, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD));
    }
}

enum { ANY_NUMBER = -1 };

static const struct mode {
    const char *name;
    int argument_count;
    void (*run)(char **arguments);
} modes[] = {
    {"skip-barrier", 1, skip_barrier},
    {"recv-cycle", 0, recv_cycle},
    {"mixed-collectives", 1, mixed_collectives},
    {"mutual-wait", ANY_NUMBER, mutual_wait},
    {"checkpoint", 1, checkpoint},
    {"compute", 1, compute},
    {"straggler", 2, straggler},
};

static const struct mode *find_mode(int argc, char **argv) {
    for (const struct mode *mode = modes; argc > 1 && mode < modes + sizeof modes / sizeof *modes; mode++) {
        bool count_fits = mode->argument_count == ANY_NUMBER || mode->argument_count == argc - 2;
        if (count_fits && !strcmp(argv[1], mode->name)) return mode;
    }
    fail("usage: mpi_faults skip-barrier RANK | recv-cycle | mixed-collectives RANK | "
         "mutual-wait HOST:HOST... | checkpoint SECONDS | compute SECONDS | straggler RANK SECONDS");
}

int main(int argc, char **argv) {
    const struct mode *mode = find_mode(argc, argv);
    check(MPI_Init(&argc, &argv));
    check(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
    check(MPI_Comm_size(MPI_COMM_WORLD, &size));
    warm_up();
    mode->run(argv + 2);
    if (rank == 0) say("finished");
    check(MPI_Finalize());
    return 0;
}
