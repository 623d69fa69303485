/* verbs_extended [next]: under srun, two ranks post each kind of request with ibv_wr_* and poll an extended queue.
 * Each prints the bytes, requests and send completions that it has had.
 * `next` uses ibv_next_poll too, after which Soft-RoCE in rdma-core 44 skips a completion. */
#include "verbs_link.h"

enum { BYTES = 4096, INLINE_BYTES = 24, ATOMIC_BYTES = 8, ROUNDS = 10, FIRST_ID = 1000 };

static struct link own;
static struct ibv_qp_ex *qp;
static struct ibv_cq_ex *cq;
static long bytes, requests, completions, receives;

static void open_extended_link(void) {
    struct ibv_cq_init_attr_ex queue = {.cqe = 8 * QUEUE_DEPTH, .wc_flags = IBV_WC_EX_WITH_QP_NUM};
    require((cq = ibv_create_cq_ex(device, &queue)), "create an extended completion queue");
    own = prepare_link(ibv_cq_ex_to_cq(cq), BYTES);
    struct ibv_qp_init_attr_ex attributes = {
        .send_cq = own.cq,
        .recv_cq = own.cq,
        .qp_type = IBV_QPT_RC,
        .cap = {QUEUE_DEPTH, QUEUE_DEPTH, .max_send_sge = 2, .max_recv_sge = 1, .max_inline_data = INLINE_BYTES},
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = domain,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
                          IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
    };
    /* The header's ibv_create_qp_ex would link the library. */
    require((own.qp = verbs_get_ctx(device)->create_qp_ex(device, &attributes)), "create an extended queue pair");
    qp = VERB(ibv_qp_to_qp_ex)(own.qp);
    connect_link(&own, "extended", RETRY_FOR_EVER);
}

static void set_buffer(uint32_t length) { ibv_wr_set_sge(qp, own.region->lkey, (uintptr_t)own.out, length); }

/* Only the last request is signalled. */
static void post_batch(uint64_t id) {
    uint32_t key = own.remote.rkey;
    uint64_t target = own.remote.memory;
    struct ibv_sge pieces[] = {{(uintptr_t)own.out, 100, own.region->lkey}, {(uintptr_t)own.out, 3000, own.region->lkey}};
    ibv_wr_start(qp);
    qp->wr_flags = 0;
    ibv_wr_rdma_write(qp, key, target);
    ibv_wr_set_sge_list(qp, 2, pieces);
    ibv_wr_rdma_read(qp, key, target);
    set_buffer(BYTES);
    ibv_wr_atomic_fetch_add(qp, key, target, 1);
    set_buffer(ATOMIC_BYTES);
    ibv_wr_atomic_cmp_swp(qp, key, target, 0, 1);
    set_buffer(ATOMIC_BYTES);
    qp->wr_id = id;
    qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, own.out, INLINE_BYTES);
    require(!(errno = ibv_wr_complete(qp)), "post a batch");
    bytes += pieces[0].length + pieces[1].length + BYTES + 2 * ATOMIC_BYTES + INLINE_BYTES;
    requests += 5;
}

/* One is aborted, and the other is refused for its second request. */
static void post_in_vain(void) {
    qp->wr_flags = IBV_SEND_SIGNALED;
    for (int is_refused = 0; is_refused < 2; is_refused++) {
        ibv_wr_start(qp);
        ibv_wr_send(qp);
        set_buffer(BYTES);
        ibv_wr_send(qp);
        ibv_wr_set_inline_data(qp, own.out, BYTES);
        if (is_refused) require(ibv_wr_complete(qp), "have a batch refused");
        else ibv_wr_abort(qp);
    }
}

static void poll_queue(bool uses_next) {
    if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) return;
    do {
        if (cq->status) fail("rank %d: completion with status %d", rank, cq->status);
        if (ibv_wc_read_opcode(cq) == IBV_WC_RECV) receives++;
        else require(cq->wr_id == (uint64_t)(FIRST_ID + completions++), "recognise a completion");
    } while (uses_next && !ibv_next_poll(cq));
    ibv_end_poll(cq);
}

int main(int argc, char **argv) {
    bool uses_next = argc == 2 && !strcmp(argv[1], "next");
    open_device();
    open_extended_link();
    post_receives(&own, ROUNDS);
    meet("ready");
    for (int round = 0; round < ROUNDS; round++) {
        post_in_vain();
        post_batch(FIRST_ID + round);
        while (completions <= round || receives <= round) poll_queue(uses_next);
    }
    say("rank %d: [%ld,%ld,%ld]", rank, bytes, requests, completions);
    meet("done");
    return 0;
}
