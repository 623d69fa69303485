/* Times posting and polling on a verbs library that does nothing: bare, through a hook that only
 * forwards, and through the shim. The three take turns, so that they share any noise.
 * With -DLIBRARY this file is that library. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

extern struct ibv_context_ops bare;
extern struct ibv_qp_ex bare_qp;
extern struct ibv_cq_ex bare_cq;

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

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
    static uint32_t numbers = 256;
    struct ibv_qp *qp = calloc(1, sizeof *qp);
    *qp = (struct ibv_qp){pd->context, .send_cq = init->send_cq, .qp_num = ++numbers, .qp_type = IBV_QPT_RC};
    return qp;
}

static void begin(struct ibv_qp_ex *qp) {}
static void set_buffer(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint32_t length) {}
static int complete(struct ibv_qp_ex *qp) { return completed = qp->qp_base.qp_num, 0; }
static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes) { return completed ? 0 : ENOENT; }
static void end_poll(struct ibv_cq_ex *cq) { completed = 0; }
static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq) { return IBV_WC_SEND; }
static uint32_t read_number(struct ibv_cq_ex *cq) { return completed; }

struct ibv_qp_ex bare_qp = {.wr_start = begin, .wr_send = begin, .wr_set_sge = set_buffer, .wr_complete = complete};
struct ibv_cq_ex bare_cq = {.start_poll = start_poll, .end_poll = end_poll, .read_opcode = read_opcode, .read_qp_num = read_number};

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init) {
    static uint32_t numbers;
    struct ibv_qp_ex *qp = malloc(sizeof *qp);
    *qp = bare_qp;
    qp->qp_base = (struct ibv_qp){context, .send_cq = init->send_cq, .qp_num = ++numbers, .qp_type = IBV_QPT_RC};
    return &qp->qp_base;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init) {
    static struct ibv_cq_ex cq;
    cq = bare_cq;
    cq.context = context;
    return &cq;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return (struct ibv_qp_ex *)qp; }
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) { return 0; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    static struct verbs_context all = {.sz = sizeof all, .create_qp_ex = create_qp_ex, .create_cq_ex = create_cq_ex};
    all.context = (struct ibv_context){device, bare, .abi_compat = __VERBS_ABI_IS_EXTENDED};
    return &all.context;
}

#else
enum { BATCHES = 1001, CALLS = 20000, MOST_QUEUE_PAIRS = 4096, WAYS = 3, EXTENDED = 16 };

static struct ibv_qp *queue_pairs[MOST_QUEUE_PAIRS];
static struct ibv_cq cq;
static struct ibv_qp_ex *extended_pairs[EXTENDED];
static struct ibv_cq_ex *extended_cq;
static volatile int forwarded;

/* Bare, forwarding and fabwrap. */
static struct {
    struct ibv_context_ops ops;
    struct ibv_qp_ex qp;
    struct ibv_cq_ex cq;
} ways[WAYS];

/* A hook has to look at the result, so these are no tail calls. */
static int forward_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    return forwarded = bare.post_send(qp, request, bad);
}

static int forward_poll(struct ibv_cq *queue, int room, struct ibv_wc *out) { return forwarded = bare.poll_cq(queue, room, out); }

static int forward_complete(struct ibv_qp_ex *qp) { return forwarded = bare_qp.wr_complete(qp); }
static int forward_start(struct ibv_cq_ex *queue, struct ibv_poll_cq_attr *attributes) { return forwarded = bare_cq.start_poll(queue, attributes); }

/* These two have no result. */
static void forward_build(struct ibv_qp_ex *qp) { bare_qp.wr_send(qp); }
static void forward_buffer(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint32_t length) { bare_qp.wr_set_sge(qp, key, address, length); }

static double nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

/* With no queue pairs it only polls. */
static double classic(int way, unsigned count, uint32_t bytes) {
    cq.context->ops = ways[way].ops;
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

static double extended(int way, unsigned count, uint32_t bytes) {
    extended_cq->start_poll = ways[way].cq.start_poll;
    for (unsigned index = 0; index < count; index++) {
        extended_pairs[index]->wr_flags = IBV_SEND_SIGNALED;
        extended_pairs[index]->wr_send = ways[way].qp.wr_send;
        extended_pairs[index]->wr_set_sge = ways[way].qp.wr_set_sge;
        extended_pairs[index]->wr_complete = ways[way].qp.wr_complete;
    }
    struct ibv_poll_cq_attr attributes = {0};
    double began = nanoseconds();
    for (unsigned call = 0; call < CALLS; call++) {
        if (count) {
            struct ibv_qp_ex *qp = extended_pairs[call & (count - 1)];
            ibv_wr_start(qp);
            ibv_wr_send(qp);
            ibv_wr_set_sge(qp, 0, 0, bytes);
            ibv_wr_complete(qp);
        }
        if (!ibv_start_poll(extended_cq, &attributes)) ibv_end_poll(extended_cq);
    }
    return (nanoseconds() - began) / CALLS;
}

static void make_extended(struct ibv_pd *pd) {
    extended_cq = ibv_create_cq_ex(pd->context, &(struct ibv_cq_init_attr_ex){.wc_flags = IBV_WC_EX_WITH_QP_NUM});
    struct ibv_qp_init_attr_ex init = {.send_cq = ibv_cq_ex_to_cq(extended_cq), .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS};
    for (int made = 0; made < EXTENDED; made++) {
        extended_pairs[made] = ibv_qp_to_qp_ex(ibv_create_qp_ex(pd->context, &init));
        ibv_modify_qp(&extended_pairs[made]->qp_base, &(struct ibv_qp_attr){IBV_QPS_INIT}, IBV_QP_STATE);
    }
    ways[0].qp = bare_qp;
    ways[0].cq = bare_cq;
    ways[1].qp = (struct ibv_qp_ex){.wr_send = forward_build, .wr_set_sge = forward_buffer, .wr_complete = forward_complete};
    ways[1].cq.start_poll = forward_start;
    ways[2].qp = *extended_pairs[0];
    ways[2].cq = *extended_cq;
}

static int compare(const void *one, const void *other) {
    return (*(double *)one > *(double *)other) - (*(double *)one < *(double *)other);
}

/* Prints the name, the aim, and the median nanoseconds of each way. */
static void measure(const char *name, double aim, typeof(classic) batch, unsigned count, uint32_t bytes) {
    static double times[WAYS][BATCHES];
    for (int round = 0; round < BATCHES; round++) {
        for (int way = 0; way < WAYS; way++) times[way][round] = batch(way, count, bytes);
    }
    printf("%s\t%.1f", name, aim);
    for (int way = 0; way < WAYS; way++) {
        qsort(times[way], BATCHES, sizeof(double), compare);
        printf("\t%.3f", times[way][BATCHES / 2]);
    }
    putchar('\n');
}

int main(void) {
    struct ibv_device device = {.name = "nothing"};
    struct ibv_pd pd = {cq.context = ibv_open_device(&device)};
    ways[0].ops = bare;
    ways[1].ops = (struct ibv_context_ops){.post_send = forward_send, .poll_cq = forward_poll};
    ways[2].ops = cq.context->ops;
    if (ways[2].ops.post_send == bare.post_send) return fputs("run this under fabwrap\n", stderr), 1;
    struct ibv_qp_init_attr init = {.send_cq = &cq, .qp_type = IBV_QPT_RC};

    for (int made = 0; made < 16; made++) queue_pairs[made] = ibv_create_qp(&pd, &init);
    measure("an empty poll", 1.2, classic, 0, 0);
    measure("8 B send and completion, 16 QPs", 1.5, classic, 16, 8);
    measure("64 KiB, 16 QPs", 1.5, classic, 16, 65536);
    make_extended(&pd);
    measure("an empty poll, extended queue", 1.2, extended, 0, 0);
    measure("8 B by ibv_wr_*, 16 QPs", 1.5, extended, EXTENDED, 8);
    for (int made = 16; made < MOST_QUEUE_PAIRS; made++) queue_pairs[made] = ibv_create_qp(&pd, &init);
    measure("8 B, 4,096 QPs", 1.8, classic, MOST_QUEUE_PAIRS, 8);
    measure("64 KiB, 4,096 QPs", 1.8, classic, MOST_QUEUE_PAIRS, 65536);
}
#endif
