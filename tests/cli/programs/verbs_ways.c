/* verbs_ways WAY: uses one part of verbs on the stand-in, and checks what each call returns. */
#include "verbs_ways.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* PASSES gives numbers for pointers. */
#pragma GCC diagnostic ignored "-Wint-conversion"

static const uint64_t WIDE = 0x123456789abcdef0;

/* Twelve requests with 11,143 bytes, of which the last two are signalled. */
static void each_operation(void) {
    struct ibv_cq_ex *cq = make_queue(&pd, NAMED);
    struct ibv_qp_ex *qp = connected(cq, IBV_QPT_RC);
    struct ibv_sge buffers[] = {{.length = 100}, {.length = 1000}};
    struct ibv_data_buf pieces[] = {{.length = 3}, {.length = 4}};
    ibv_wr_start(qp);
    qp->wr_id = 42;
    qp->wr_flags = IBV_SEND_FENCE;
    PASSES(ibv_wr_rdma_read, qp, 1, WIDE);
    PASSES(ibv_wr_set_sge, qp, 2, WIDE, 10000);
    PASSES(ibv_wr_rdma_write, qp, 3, WIDE);
    PASSES(ibv_wr_set_sge_list, qp, 2, (uintptr_t)buffers);
    PASSES(ibv_wr_rdma_write_imm, qp, 4, WIDE, 5);
    PASSES(ibv_wr_set_inline_data, qp, WIDE, 12);
    PASSES(ibv_wr_send_imm, qp, 6);
    PASSES(ibv_wr_set_inline_data_list, qp, 2, (uintptr_t)pieces);
    PASSES(ibv_wr_atomic_cmp_swp, qp, 7, WIDE, WIDE + 1, WIDE + 2);
    ibv_wr_set_sge(qp, 0, 0, 8);
    PASSES(ibv_wr_atomic_fetch_add, qp, 8, WIDE, WIDE + 3);
    ibv_wr_set_sge(qp, 0, 0, 8);
    PASSES(ibv_wr_atomic_write, qp, 9, WIDE, WIDE + 4);
    PASSES(ibv_wr_send_inv, qp, 10);
    PASSES(ibv_wr_send_tso, qp, WIDE, 11, 12);
    PASSES(ibv_wr_bind_mw, qp, WIDE, 13, WIDE + 5);
    assert(qp->wr_id == 42 && qp->wr_flags == IBV_SEND_FENCE);
    qp->wr_flags = IBV_SEND_SIGNALED;
    PASSES(ibv_wr_local_inv, qp, 14);
    ibv_wr_send(qp);
    RETURNS(ibv_wr_complete(qp), 0);
    assert(drain(cq) == 2);
}

static void (*wrapped_send)(struct ibv_qp_ex *qp);
static void wrap_send(struct ibv_qp_ex *qp) { wrapped_send(qp); }

/* 111 bytes get through to one peer, and after a reset 1,000 to another. */
static void changes_of_state(void) {
    struct ibv_cq_ex *cq = make_queue(&pd, NAMED);
    struct ibv_qp_ex *qp = make_pair(&pd, cq, (struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_RC});
    enter(qp, IBV_QPS_INIT);
    begin_send(qp, 5000);
    RETURNS(ibv_wr_complete(qp), EINVAL);
    send_one(connect_to(qp, path_to(1)), 1);
    begin_send(qp, 5000);
    ibv_wr_abort(qp);
    send_one(qp, 10);
    begin_send(qp, 5000);
    spoil(qp);

    /* As another tool might. */
    wrapped_send = qp->wr_send;
    qp->wr_send = wrap_send;
    enter(qp, IBV_QPS_RTS);
    assert(qp->wr_send == wrap_send);
    send_one(qp, 100);
    assert(drain(cq) == 3);

    enter(qp, IBV_QPS_RESET);
    send_one(connect_to(qp, path_to(2)), 1000);
    assert(drain(cq) == 1);
}

/* Peer N gets N datagrams by each interface, of 100 and of 1,000 bytes. */
static void datagrams(void) {
    struct ibv_cq_ex *cq = make_queue(&pd, NAMED);
    struct ibv_qp_ex *qp = connected(cq, IBV_QPT_UD);
    struct ibv_ah *handles[4];
    for (int bits = 1; bits < 4; bits++) {
        struct ibv_ah_attr path = path_to(bits);
        handles[bits] = ibv_create_ah(&pd, &path);
    }
    const int peers[] = {3, 2, 3, 1, 2, 3, 1, 2};
    enum { POSTED = 6, ALL = 8 };

    struct ibv_sge buffers[] = {{.length = 100}, {.length = 100}};
    struct ibv_send_wr *bad, chain[ALL];
    for (int at = 0; at < ALL; at++) {
        chain[at] = (struct ibv_send_wr){.next = at + 1 < ALL ? &chain[at + 1] : NULL, buffers, at == POSTED ? 2 : 1,
                                         IBV_WR_SEND, .wr.ud = {handles[peers[at]], NUMBER}};
    }
    RETURNS(ibv_post_send(&qp->qp_base, chain, &bad), ENOMEM);
    assert(bad == &chain[POSTED]);

    for (int attempt = 0; attempt < 3; attempt++) {
        ibv_wr_start(qp);
        for (int at = 0; at < POSTED; at++) {
            ibv_wr_send(qp);
            if (at % 2) ibv_wr_set_sge(qp, 0, 0, 1000);
            PASSES(ibv_wr_set_ud_addr, qp, (uintptr_t)handles[peers[at]], NUMBER, 5);
            if (at % 2 == 0) ibv_wr_set_sge(qp, 0, 0, 1000);
        }
        if (attempt == 0) ibv_wr_abort(qp);
        else if (attempt == 1) spoil(qp);
        else RETURNS(ibv_wr_complete(qp), 0);
    }

    /* Twenty queue pairs outside the job, in one batch. */
    struct ibv_ah *outside = ibv_create_ah(&pd, &(struct ibv_ah_attr){.dlid = 99, .port_num = 1});
    ibv_wr_start(qp);
    for (int number = 0; number < 20; number++) {
        ibv_wr_send(qp);
        ibv_wr_set_ud_addr(qp, outside, number, 5);
        ibv_wr_set_sge(qp, 0, 0, 7);
    }
    RETURNS(ibv_wr_complete(qp), 0);
    arrive(qp, (struct ibv_wc){.opcode = IBV_WC_RECV, .src_qp = NUMBER, .byte_len = 140});
    assert(drain(cq) == 1);
}

/* The program dies if this thread makes a system call that the stand-in does not need.
 * The clock is a system call only where the kernel offers no faster way. */
static void forbid_system_calls(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_sched_yield, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_clock_gettime, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_exit, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof steps / sizeof *steps, steps}));
}

enum { THREADS = 4, ROUNDS = 20000 };

static void *post_and_poll(void *shared) {
    struct ibv_qp_ex *qp = shared;
    struct ibv_sge buffer = {.length = 3};
    struct ibv_send_wr *bad, request = {42, .sg_list = &buffer, 1, IBV_WR_RDMA_READ};
    struct ibv_recv_wr *bad_receive, receive = {42};
    struct ibv_wc completions[2];
    forbid_system_calls();
    for (int round = 0; round < ROUNDS; round++) {
        RETURNS(ibv_post_send(&qp->qp_base, &request, &bad), 0);
        RETURNS(ibv_post_recv(&qp->qp_base, &receive, &bad_receive), 0);
        send_one(qp, 4096);
        begin_send(qp, 5000);
        spoil(qp);
        ibv_poll_cq(qp->qp_base.send_cq, 1 + round % 2, completions);
        drain((struct ibv_cq_ex *)qp->qp_base.send_cq);
    }
    return (void *)syscall(SYS_exit, 0);
}

static void threads(void) {
    struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    struct ibv_qp_ex *qp = connect_to(make_pair(&pd, make_queue(&pd, NAMED), init), path_to(1));
    pthread_t all[THREADS];
    for (int index = 0; index < THREADS; index++) assert(!pthread_create(&all[index], NULL, post_and_poll, qp));
    for (int index = 0; index < THREADS; index++) assert(!pthread_join(all[index], NULL));
}

/* Peer N gets N thousand bytes, each time between queue pairs with one and the same number. */
static void equal_numbers(void) {
    static struct ibv_device device = {.name = "ib1"};
    struct ibv_pd other = {ibv_open_device(&device)};
    struct ibv_cq_ex *cq = make_queue(&pd, NAMED), *other_cq = make_queue(&other, NAMED);
    struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_RC};
    struct ibv_ah_attr path = path_to(3);
    path.dlid += 100;
    struct ibv_qp_ex *lasting = connect_to(make_pair(&other, other_cq, init), path);
    for (int bits = 1; bits < 3; bits++) {
        struct ibv_qp_ex *qp = connect_to(make_pair(&pd, cq, init), path_to(bits));
        assert(qp->qp_base.qp_num == lasting->qp_base.qp_num);
        /* Two batches that are open at once. */
        begin_send(lasting, 1500);
        send_one(qp, 1000 * bits);
        RETURNS(ibv_wr_complete(lasting), 0);
        assert(drain(cq) == 1 && drain(other_cq) == 1 && !ibv_destroy_qp(&qp->qp_base));
    }
}

/* The subnet manager moves every port between two connections. */
static void new_addresses(void) {
    struct ibv_cq_ex *cq = make_queue(&pd, NAMED);
    struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_RC};
    struct ibv_ah_attr path = path_to(2);
    char lid[8];
    send_one(connected(cq, IBV_QPT_RC), 1000);
    sprintf(lid, "%d", atoi(getenv("LID")) + 30);
    setenv("LID", lid, 1);
    path.dlid += 30;
    send_one(connect_to(make_pair(&pd, cq, init), path), 2000);
    assert(drain(cq) == 2);
}

/* A handle that is made unseen gets the address of one that was destroyed. */
static void reused_handle(void) {
    struct ibv_qp_ex *qp = connected(make_queue(&pd, NAMED), IBV_QPT_UD);
    struct ibv_ah_attr path = path_to(1);
    struct ibv_sge buffer = {.length = 100};
    struct ibv_send_wr *bad, request = {.sg_list = &buffer, 1, IBV_WR_SEND, .wr.ud = {ibv_create_ah(&pd, &path), NUMBER}};
    RETURNS(ibv_post_send(&qp->qp_base, &request, &bad), 0);
    assert(!ibv_destroy_ah(request.wr.ud.ah));
    RETURNS(ibv_post_send(&qp->qp_base, &request, &bad), 0);
}

/* Two queue pairs share their receives, and have 1 and 3. A third, which is unreliable, has its own. */
static void receives(void) {
    struct ibv_cq_ex *cq = make_queue(&pd, NAMED);
    struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_RC, .srq = &(struct ibv_srq){pd.context}};
    struct ibv_qp_ex *first = connect_to(make_pair(&pd, cq, init), path_to(1));
    struct ibv_qp_ex *second = connect_to(make_pair(&pd, cq, init), path_to(1)), *third = connected(cq, IBV_QPT_UC);
    struct ibv_recv_wr *bad, chain[] = {{.next = &chain[1]}, {.next = &chain[2]}, {.next = &chain[3], .num_sge = 2}, {0}};
    RETURNS(ibv_post_recv(&third->qp_base, chain, &bad), ENOMEM);
    assert(bad == &chain[2]);

    arrive(second, (struct ibv_wc){.opcode = IBV_WC_RECV_RDMA_WITH_IMM});
    arrive(first, (struct ibv_wc){.opcode = IBV_WC_RECV});
    arrive(second, (struct ibv_wc){.opcode = IBV_WC_TM_RECV});
    RETURNS(ibv_poll_cq(ibv_cq_ex_to_cq(cq), 8, (struct ibv_wc[8]){0}), 3);
    arrive(second, (struct ibv_wc){.opcode = IBV_WC_RECV});
    arrive(third, (struct ibv_wc){.opcode = IBV_WC_RECV});
    arrive(third, (struct ibv_wc){.status = IBV_WC_WR_FLUSH_ERR, .vendor_err = 249});
    assert(drain(cq) == 3);
}

/* Neither queue names the queue pair when read field by field, but the second is not read so. */
static void nameless(void) {
    struct ibv_cq_ex *cq = make_queue(&pd, 0), *classic = make_queue(&pd, 0);
    send_one(connected(cq, IBV_QPT_RC), 1);
    send_one(connected(classic, IBV_QPT_RC), 10);
    assert(drain(cq) == 1);
    send_one(connected(cq, IBV_QPT_RC), 100);
    assert(drain(cq) == 1);
    RETURNS(ibv_poll_cq(ibv_cq_ex_to_cq(classic), 1, &(struct ibv_wc){0}), 1);
}

/* Ranks 2 and 3 never show whose completion they took, and go on polling in a way that is seen. */
static void stays(void) {
    struct ibv_cq_ex *cq = make_queue(&pd, rank < 2 ? NAMED : 0);
    send_one(connected(cq, IBV_QPT_RC), 1);
    for (;; usleep(1000)) {
        drain(cq);
        if (rank >= 2) ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &(struct ibv_wc){0});
    }
}

#define WAY(name) \
    if (!strcmp(argv[1], #name)) return name(), 0

int main(int argc, char **argv) {
    rank = atoi(getenv("RANK"));
    pd.context = ibv_open_device(NULL);
    WAY(each_operation);
    WAY(changes_of_state);
    WAY(datagrams);
    WAY(threads);
    WAY(equal_numbers);
    WAY(new_addresses);
    WAY(reused_handle);
    WAY(receives);
    WAY(nameless);
    WAY(stays);
    return 2;
}
