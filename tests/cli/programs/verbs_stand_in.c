/* Stands in for libibverbs with an InfiniBand adapter, which Soft-RoCE cannot be. Nothing is sent.
 * LID and DEVICE set the port's address and name. Sends complete at once, unless LOSE is set. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#undef ibv_query_port
#undef ibv_reg_mr

static struct ibv_device device = {.name = "ib0"};
static struct ibv_qp *sender;
static int completions;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    sender = qp;
    for (; request; request = request->next) {
        if (request->num_sge > 1) return *bad = request, ENOMEM;
        completions += request->send_flags & IBV_SEND_SIGNALED && !getenv("LOSE");
    }
    return 0;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *out) {
    if (!completions) return 0;
    completions--;
    *out = (struct ibv_wc){.qp_num = sender->qp_num, .opcode = IBV_WC_SEND, .wr_id = 42};
    return 1;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
    struct ibv_qp *qp = calloc(1, sizeof *qp);
    /* The same number on every host. */
    *qp = (struct ibv_qp){pd->context, .pd = pd, .send_cq = init->send_cq, .recv_cq = init->recv_cq,
                          .qp_num = 77, .qp_type = init->qp_type};
    return qp;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init) {
    struct ibv_qp *qp = calloc(1, sizeof *qp);
    *qp = (struct ibv_qp){context, .pd = init->pd, .send_cq = init->send_cq, .recv_cq = init->recv_cq,
                          .qp_num = 77, .qp_type = init->qp_type};
    return qp;
}

struct ibv_context *ibv_open_device(struct ibv_device *unused) {
    struct verbs_context *all = calloc(1, sizeof *all);
    if (getenv("DEVICE")) strcpy(device.name, getenv("DEVICE"));
    all->sz = sizeof *all;
    all->create_qp_ex = create_qp_ex;
    all->context = (struct ibv_context){&device, {.post_send = post_send, .poll_cq = poll_cq},
                                        .abi_compat = __VERBS_ABI_IS_EXTENDED};
    return &all->context;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *out) {
    struct ibv_port_attr *attributes = (void *)out;
    attributes->lid = atoi(getenv("LID"));
    attributes->lmc = 1;
    attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *own, struct ibv_comp_channel *channel, int vector) {
    struct ibv_cq *cq = calloc(1, sizeof *cq);
    cq->context = context;
    return cq;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) {
    if (attributes->qp_state != qp->state + 1) return EINVAL;
    qp->state = attributes->qp_state;
    return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t bytes, int access) { return errno = ENOMEM, NULL; }

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    *event = (struct ibv_async_event){.element.port_num = 1, .event_type = IBV_EVENT_PORT_ERR};
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp) { return free(qp), 0; }
