/* Stands in for libibverbs with an InfiniBand adapter, which Soft-RoCE cannot be. Nothing is sent.
 * LID and DEVICE set the port's address and name; a device that the program makes up has the LID 100 higher.
 * Sends complete at once, unless LOSE is set. A request with two buffers is refused, or with ibv_wr_* with three. */
#include "verbs_stand_in.h"

#include <errno.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>

#undef ibv_query_port
#undef ibv_reg_mr

/* Each device on each host gives out the lowest free number from this one on. */
enum { FIRST_NUMBER = 77, DEPTH = 1024 };

struct adapter {
    bool taken[DEPTH];
    struct verbs_context verbs;
};

struct queue {
    struct ibv_cq_ex public;
    bool lock;
    unsigned read, written;
    struct ibv_wc entries[DEPTH];
};

struct pair {
    struct ibv_qp_ex public;
    bool lock, is_extended, signals_all;
    int error, signalled;
    uint64_t ids[DEPTH];
};

static struct ibv_device device = {.name = "ib0"};
static bool loses;

static void lock(bool *flag) {
    while (__atomic_test_and_set(flag, __ATOMIC_ACQUIRE)) sched_yield();
}

static void unlock(bool *flag) { __atomic_clear(flag, __ATOMIC_RELEASE); }

static int with_errno(int result) { return errno = STAND_IN_ERRNO, result; }

void stand_in_complete(struct ibv_cq *cq, struct ibv_wc completion) {
    struct queue *queue = (void *)cq;
    lock(&queue->lock);
    queue->entries[queue->written++ % DEPTH] = completion;
    unlock(&queue->lock);
}

static bool is_signalled(struct ibv_qp *qp, int flags) { return flags & IBV_SEND_SIGNALED || ((struct pair *)qp)->signals_all; }

static void complete_send(struct ibv_qp *qp, uint64_t id) {
    if (!loses) stand_in_complete(qp->send_cq, (struct ibv_wc){id, .opcode = IBV_WC_SEND, .qp_num = qp->qp_num});
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    for (; request; request = request->next) {
        if (request->num_sge > 1) return *bad = request, with_errno(ENOMEM);
        if (is_signalled(qp, request->send_flags)) complete_send(qp, request->wr_id);
    }
    return with_errno(0);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad) {
    for (; request; request = request->next) {
        if (request->num_sge > 1) return *bad = request, with_errno(ENOMEM);
    }
    return with_errno(0);
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *out) {
    struct queue *queue = (void *)cq;
    int found = 0;
    lock(&queue->lock);
    while (found < room && queue->read != queue->written) out[found++] = queue->entries[queue->read++ % DEPTH];
    unlock(&queue->lock);
    return with_errno(found);
}

static struct ibv_cq *create_cq(struct ibv_context *context) {
    struct queue *queue = calloc(1, sizeof *queue);
    queue->public.context = context;
    return (void *)queue;
}

#include "verbs_stand_in_extended.h"

static bool *numbers_of(struct ibv_context *context) {
    return ((struct adapter *)((char *)context - offsetof(struct adapter, verbs.context)))->taken;
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
    struct pair *pair = calloc(1, sizeof *pair);
    int index = 0;
    while (__atomic_test_and_set(&numbers_of(pd->context)[index], __ATOMIC_ACQUIRE)) index++;
    pair->public.qp_base = (struct ibv_qp){pd->context, .pd = pd, .send_cq = init->send_cq, .recv_cq = init->recv_cq,
                                           .srq = init->srq, .qp_num = FIRST_NUMBER + index, .qp_type = init->qp_type};
    pair->signals_all = init->sq_sig_all;
    return &pair->public.qp_base;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) { return create_qp(pd, init); }

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init) {
    struct ibv_qp *qp = create_qp(init->pd, (void *)init);
    if (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) extend((void *)qp);
    return qp;
}

struct ibv_context *ibv_open_device(struct ibv_device *made_up) {
    struct verbs_context *all = &((struct adapter *)calloc(1, sizeof(struct adapter)))->verbs;
    if (getenv("DEVICE")) strcpy(device.name, getenv("DEVICE"));
    loses = getenv("LOSE");
    all->sz = sizeof *all;
    all->create_qp_ex = create_qp_ex;
    all->create_cq_ex = create_cq_ex;
    all->context = (struct ibv_context){made_up ?: &device, {.post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq},
                                        .abi_compat = __VERBS_ABI_IS_EXTENDED};
    return &all->context;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *out) {
    struct ibv_port_attr *attributes = (void *)out;
    attributes->lid = atoi(getenv("LID")) + (context->device == &device ? 0 : 100);
    attributes->lmc = 1;
    attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *own, struct ibv_comp_channel *channel, int vector) {
    return create_cq(context);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *path) { return calloc(1, sizeof(struct ibv_ah)); }

/* The memory stays, so that a test can use the address again. */
int ibv_destroy_ah(struct ibv_ah *handle) { return 0; }

/* As mlx5 does, it rewrites wr_complete. */
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) {
    enum ibv_qp_state next = attributes->qp_state;
    if (next != qp->state + 1 && next != qp->state && next != IBV_QPS_RESET) return EINVAL;
    qp->state = next;
    struct pair *pair = (void *)qp;
    if (pair->is_extended && next == IBV_QPS_RESET) pair->public.wr_complete = refuse_batch;
    if (pair->is_extended && next == IBV_QPS_RTS) pair->public.wr_complete = complete_batch;
    return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t bytes, int access) { return errno = ENOMEM, NULL; }

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    *event = (struct ibv_async_event){.element.port_num = 1, .event_type = IBV_EVENT_PORT_ERR};
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp) {
    unlock(&numbers_of(qp->context)[qp->qp_num - FIRST_NUMBER]);
    return free(qp), 0;
}
