/* Times posting and polling on a verbs library that does nothing: bare, through a hook that only
 * forwards, and through the shim. The three take turns, so that they share any noise.
 * With -DLIBRARY this file is that library. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

extern struct ibv_context_ops bare;

#ifdef LIBRARY
static uint32_t completed;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    completed = qp->qp_num;
    return 0;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *out) {
    if (!completed) return 0;
    *out = (struct ibv_wc){.qp_num = completed, .opcode = IBV_WC_SEND};
    completed = 0;
    return 1;
}

struct ibv_context_ops bare = {.post_send = post_send, .poll_cq = poll_cq};

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    static struct ibv_context context;
    context = (struct ibv_context){device, bare};
    return &context;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
    static uint32_t numbers = 256;
    struct ibv_qp *qp = calloc(1, sizeof *qp);
    *qp = (struct ibv_qp){pd->context, .send_cq = init->send_cq, .qp_num = ++numbers, .qp_type = IBV_QPT_RC};
    return qp;
}

#else
enum { BATCHES = 1001, CALLS = 20000, MOST_QUEUE_PAIRS = 4096, WAYS = 3 };

static struct ibv_qp *queue_pairs[MOST_QUEUE_PAIRS];
static struct ibv_cq cq;
static volatile int forwarded;

/* A hook has to look at the result, so these are no tail calls. */
static int forward_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    return forwarded = bare.post_send(qp, request, bad);
}

static int forward_poll(struct ibv_cq *queue, int room, struct ibv_wc *out) { return forwarded = bare.poll_cq(queue, room, out); }

static double nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

/* With no queue pairs it only polls. */
static double batch(unsigned count, uint32_t bytes) {
    struct ibv_sge piece = {.length = bytes};
    struct ibv_send_wr *bad, request = {.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_wc completion;
    double began = nanoseconds();
    for (unsigned call = 0; call < CALLS; call++) {
        if (count) ibv_post_send(queue_pairs[call & (count - 1)], &request, &bad);
        ibv_poll_cq(&cq, 1, &completion);
    }
    return (nanoseconds() - began) / CALLS;
}

static int compare(const void *one, const void *other) {
    return (*(double *)one > *(double *)other) - (*(double *)one < *(double *)other);
}

static void measure(const char *name, const struct ibv_context_ops ways[WAYS], unsigned count, uint32_t bytes) {
    static double times[WAYS][BATCHES];
    for (int round = 0; round < BATCHES; round++) {
        for (int way = 0; way < WAYS; way++) {
            cq.context->ops = ways[way];
            times[way][round] = batch(count, bytes);
        }
    }
    printf("%-36s", name);
    for (int way = 0; way < WAYS; way++) {
        qsort(times[way], BATCHES, sizeof(double), compare);
        printf("%8.2f", times[way][BATCHES / 2]);
    }
    printf("%8.2f\n", times[2][BATCHES / 2] / times[1][BATCHES / 2]);
}

int main(void) {
    struct ibv_device device = {.name = "nothing"};
    struct ibv_pd pd = {cq.context = ibv_open_device(&device)};
    struct ibv_context_ops ways[WAYS] = {bare, {.post_send = forward_send, .poll_cq = forward_poll}, cq.context->ops};
    if (ways[2].post_send == bare.post_send) return fputs("run this under fabwrap\n", stderr), 1;
    struct ibv_qp_init_attr init = {.send_cq = &cq, .qp_type = IBV_QPT_RC};

    printf("%-36s%8s%8s%8s%8s\n", "median ns", "bare", "forward", "fabwrap", "ratio");
    for (int made = 0; made < 16; made++) queue_pairs[made] = ibv_create_qp(&pd, &init);
    measure("empty poll", ways, 0, 0);
    measure("8 B send and completion, 16 QPs", ways, 16, 8);
    measure("64 KiB, 16 QPs", ways, 16, 65536);
    for (int made = 16; made < MOST_QUEUE_PAIRS; made++) queue_pairs[made] = ibv_create_qp(&pd, &init);
    measure("8 B, 4,096 QPs", ways, MOST_QUEUE_PAIRS, 8);
    measure("64 KiB, 4,096 QPs", ways, MOST_QUEUE_PAIRS, 65536);
}
#endif
