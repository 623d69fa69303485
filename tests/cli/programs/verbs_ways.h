/* Sets queue pairs up on the stand-in, for one of four ranks. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stdlib.h>

#include "verbs_stand_in.h"

/* A call of the data path gives what the stand-in gave. */
#define RETURNS(call, result) (errno = 0, assert((call) == (result) && errno == STAND_IN_ERRNO))

/* An ibv_wr_* call reaches the stand-in with its arguments. */
#define PASSES(call, qp, ...) \
    (call(qp, __VA_ARGS__), assert(!memcmp(stand_in_arguments, (uint64_t[5]){__VA_ARGS__}, sizeof stand_in_arguments)))

enum { NUMBER = 77, NAMED = IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_SRC_QP | IBV_WC_EX_WITH_BYTE_LEN };

static int rank;
static struct ibv_pd pd;

/* The port of the rank whose number differs from this one's in `bits`. */
static struct ibv_ah_attr path_to(int bits) { return (struct ibv_ah_attr){.dlid = 10 + 2 * (rank ^ bits), .port_num = 1}; }

static struct ibv_cq_ex *make_queue(struct ibv_pd *domain, int fields) {
    return ibv_create_cq_ex(domain->context, &(struct ibv_cq_init_attr_ex){.cqe = 8, .wc_flags = fields});
}

static struct ibv_qp_ex *make_pair(struct ibv_pd *domain, struct ibv_cq_ex *cq, struct ibv_qp_init_attr_ex init) {
    init.send_cq = init.recv_cq = ibv_cq_ex_to_cq(cq);
    init.pd = domain;
    init.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    init.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_ATOMIC_WRITE;
    return ibv_qp_to_qp_ex(ibv_create_qp_ex(domain->context, &init));
}

static void enter(struct ibv_qp_ex *qp, enum ibv_qp_state state) {
    assert(!ibv_modify_qp(&qp->qp_base, &(struct ibv_qp_attr){state, .port_num = 1}, IBV_QP_STATE | IBV_QP_PORT));
}

/* To the queue pair with the same number. */
static struct ibv_qp_ex *connect_to(struct ibv_qp_ex *qp, struct ibv_ah_attr path) {
    struct ibv_qp_attr attributes = {IBV_QPS_RTR, .dest_qp_num = qp->qp_base.qp_num, .ah_attr = path};
    int peer = qp->qp_base.qp_type == IBV_QPT_UD ? 0 : IBV_QP_AV | IBV_QP_DEST_QPN;
    enter(qp, IBV_QPS_INIT);
    assert(!ibv_modify_qp(&qp->qp_base, &attributes, IBV_QP_STATE | peer));
    enter(qp, IBV_QPS_RTS);
    return qp;
}

static struct ibv_qp_ex *connected(struct ibv_cq_ex *cq, enum ibv_qp_type type) {
    return connect_to(make_pair(&pd, cq, (struct ibv_qp_init_attr_ex){.qp_type = type}), path_to(1));
}

/* Begins a batch with a signalled send. */
static void begin_send(struct ibv_qp_ex *qp, uint32_t bytes) {
    ibv_wr_start(qp);
    qp->wr_id = 42;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(qp);
    ibv_wr_set_sge(qp, 0, 0, bytes);
}

static void send_one(struct ibv_qp_ex *qp, uint32_t bytes) {
    begin_send(qp, bytes);
    RETURNS(ibv_wr_complete(qp), 0);
}

/* Ends a batch with a request that has it refused. */
static void spoil(struct ibv_qp_ex *qp) {
    ibv_wr_send(qp);
    ibv_wr_set_sge_list(qp, 3, (struct ibv_sge[]){{.length = 1}, {.length = 1}, {.length = 1}});
    RETURNS(ibv_wr_complete(qp), ENOMEM);
}

static void arrive(struct ibv_qp_ex *qp, struct ibv_wc completion) {
    completion.wr_id = 42;
    completion.qp_num = qp->qp_base.qp_num;
    stand_in_complete(qp->qp_base.recv_cq, completion);
}

/* Takes what has completed, and gives its count. */
static int drain(struct ibv_cq_ex *cq) {
    int count = 0;
    errno = 0;
    int result = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});
    for (; !result; result = ibv_next_poll(cq), count++) assert(cq->wr_id == 42 && errno == STAND_IN_ERRNO);
    assert(result == ENOENT && errno == STAND_IN_ERRNO);
    if (count) ibv_end_poll(cq);
    return count;
}
