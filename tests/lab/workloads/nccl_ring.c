/* nccl_ring ROUNDS|SECONDSs [old]: under srun, each rank sends 64 KiB a round to the next through
 * NCCL's own InfiniBand transport. It uses host memory, so it needs no GPU. `old` picks NCCL 2.18. */
#define _GNU_SOURCE
#include "exchange.h"
#include "nccl_transport.h"

enum { ROUND_BYTES = 65536, HANDLE_BYTES = 128, HOST_MEMORY = 1, DEVICE = 0, DEFAULT_CLASS = -1 };

static const struct transport *nccl;

#define CALL(function, ...)                                            \
    do {                                                               \
        int error = nccl->function(__VA_ARGS__);                       \
        if (error) fail("NCCL's " #function " failed with %d", error); \
    } while (0)

/* One direction's connection and buffer. */
struct end {
    void *connection, *data, *key;
};

static void connect_ring(int next_rank, struct end *out, struct end *in) {
    void *context, *listener, *offload = NULL;
    char own_handle[HANDLE_BYTES] = {0}, next_handle[HANDLE_BYTES];
    int traffic_class = DEFAULT_CLASS;
    CALL(init, &context, 1, &traffic_class, NULL, NULL);
    CALL(listen, context, DEVICE, own_handle, &listener);
    publish("nccl", own_handle, HANDLE_BYTES);
    collect("nccl", next_rank, next_handle, HANDLE_BYTES);

    /* Neither call blocks, and each needs the neighbour to be making the other. */
    while (!out->connection || !in->connection) {
        if (!out->connection) CALL(connect, context, DEVICE, next_handle, &out->connection, &offload);
        if (!in->connection) CALL(accept, listener, &in->connection, &offload);
    }
}

static void add_buffer(struct end *end) {
    end->data = allocate(ROUND_BYTES);
    CALL(register_memory, end->connection, end->data, ROUND_BYTES, HOST_MEMORY, &end->key);
}

static void run_round(struct end *out, struct end *in) {
    void *sending = NULL, *receiving = NULL, *profile = NULL;
    size_t bytes = ROUND_BYTES;
    int sent = 0, received = 0, tag = 0, length;
    while (!sent || !received) {
        if (!receiving) CALL(receive, in->connection, 1, &in->data, &bytes, &tag, &in->key, &profile, &receiving);
        else if (!received) CALL(test, receiving, &received, &length);
        if (!sending) CALL(send, out->connection, out->data, bytes, tag, out->key, NULL, &sending);
        else if (!sent) CALL(test, sending, &sent, &length);
    }
}

int main(int argc, char **argv) {
    bool old = argc == 3 && !strcmp(argv[2], "old");
    if (argc != 2 && !old) fail("usage: nccl_ring ROUNDS|SECONDSs [old]");
    char *unit = strchr(argv[1], 's');
    if (unit) *unit = 0;
    long rounds = unit ? LONG_MAX : number(argv[1]);
    int rank = slurm_number("SLURM_PROCID"), size = slurm_number("SLURM_NTASKS");

    struct end out = {0}, in = {0};
    nccl = old ? load_old_transport() : load_transport();
    connect_ring((rank + 1) % size, &out, &in);
    add_buffer(&out);
    add_buffer(&in);

    double end = 0;
    for (long round = 0; round < rounds; round++) {
        /* Rank 0 picks the last round, early enough for the number to travel around the ring. */
        if (rounds == LONG_MAX && rank == 0 && round > 0 && now() > end) rounds = round + 2 * size;
        *(long *)out.data = rounds;
        run_round(&out, &in);
        if (rounds == LONG_MAX) rounds = *(long *)in.data;
        if (round > 0) continue;
        announce_running(rank);
        end = now() + number(argv[1]);
    }
    say("rank %d sent %ld bytes", rank, rounds * ROUND_BYTES);
    sleep(1); /* a neighbour that missed its last acknowledgement needs this end's queue pair */
    return 0;
}
