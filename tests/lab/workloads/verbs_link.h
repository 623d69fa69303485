/* Reliable connections between two ranks. libibverbs is found by dlopen and dlsym alone, as in MVAPICH2;
 * the calls made by name here are inline functions of its header. */
#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "exchange.h"

enum { PORT = 1, QUEUE_DEPTH = 32, RNR_TIMER = 12, RETRY_FOR_EVER = 7 };
enum { REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };

/* 67 ms an attempt. */
static int ack_timeout = 14;

#define VERB(name) ((__typeof__(&name))find_verb(#name))

static int rank, peer;
static struct ibv_context *device;
static struct ibv_pd *domain;

/* What one end tells the other. */
struct address {
    union ibv_gid gid;
    uint32_t qp_number, first_psn, rkey;
    uint64_t memory;
};

struct link {
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    size_t bytes;
    char *out, *in; /* halves of one region; the peer's sends and writes land in `in` */
    struct ibv_mr *region;
    struct address remote;
};

static inline void *find_verb(const char *name) {
    static void *library;
    if (!library) library = dlopen("libibverbs.so.1", RTLD_NOW);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function) fail("%s", dlerror());
    return function;
}

static inline void require(bool success, const char *what) {
    if (!success) fail("rank %d: cannot %s: %s", rank, what, strerror(errno));
}

/* Returns once both ranks have come here. Each topic serves once. */
static inline void meet(const char *topic) {
    char token = 0;
    publish(topic, &token, 1);
    collect(topic, peer, &token, 1);
}

static inline void open_device(void) {
    if (slurm_number("SLURM_NTASKS") != 2) fail("this program needs exactly two ranks");
    rank = slurm_number("SLURM_PROCID");
    peer = 1 - rank;
    struct ibv_device **devices = VERB(ibv_get_device_list)(NULL);
    require(devices && devices[0], "find an RDMA device");
    require((device = VERB(ibv_open_device)(devices[0])), "open the device");
    require((domain = VERB(ibv_alloc_pd)(device)), "allocate a protection domain");
}

/* Returns the index of the port's IPv4 address, which is ::ffff:a.b.c.d. */
static inline int find_gid(union ibv_gid *gid) {
    static const uint8_t prefix[12] = {[10] = 0xff, 0xff};
    for (int index = 0;; index++) {
        require(!VERB(ibv_query_gid)(device, PORT, index, gid), "find an IPv4 GID");
        if (!memcmp(gid->raw, prefix, sizeof prefix)) return index;
    }
}

static inline struct ibv_cq *create_cq(void) {
    struct ibv_cq *cq = VERB(ibv_create_cq)(device, 8 * QUEUE_DEPTH, NULL, NULL, 0);
    require(cq, "create a completion queue");
    return cq;
}

static inline void change_state(struct link *link, struct ibv_qp_attr attributes, int mask) {
    errno = VERB(ibv_modify_qp)(link->qp, &attributes, IBV_QP_STATE | mask);
    require(!errno, "change the queue pair's state");
}

static inline void connect_link(struct link *link, const char *name, int retry_count) {
    struct address own = {
        .qp_number = link->qp->qp_num,
        .first_psn = 1000 * (rank + 1),
        .rkey = link->region->rkey,
        .memory = (uintptr_t)link->in,
    };
    int gid_index = find_gid(&own.gid);
    publish(name, &own, sizeof own);
    collect(name, peer, &link->remote, sizeof link->remote);

    struct ibv_qp_attr initial = {
        .qp_state = IBV_QPS_INIT,
        .port_num = PORT,
        .qp_access_flags = REMOTE_ACCESS,
    };
    change_state(link, initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

    struct ibv_qp_attr receiving = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = IBV_MTU_4096,
        .dest_qp_num = link->remote.qp_number,
        .rq_psn = link->remote.first_psn,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = RNR_TIMER,
        .ah_attr.is_global = 1,
        .ah_attr.port_num = PORT,
        .ah_attr.grh = {.dgid = link->remote.gid, .sgid_index = gid_index, .hop_limit = 64},
    };
    change_state(link, receiving,
                 IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                     IBV_QP_MIN_RNR_TIMER);

    struct ibv_qp_attr sending = {
        .qp_state = IBV_QPS_RTS,
        .timeout = ack_timeout,
        .retry_cnt = retry_count,
        .rnr_retry = RETRY_FOR_EVER,
        .sq_psn = own.first_psn,
        .max_rd_atomic = 1,
    };
    change_state(link, sending,
                 IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

/* A link with its memory, and no queue pair yet. */
static inline struct link prepare_link(struct ibv_cq *cq, size_t bytes) {
    struct link link = {.cq = cq, .bytes = bytes, .out = allocate(2 * bytes)};
    link.in = link.out + bytes;
    memset(link.out, 1, bytes);
    link.region = VERB(ibv_reg_mr)(domain, link.out, 2 * bytes, IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS);
    require(link.region, "register memory");
    return link;
}

/* A connected queue pair whose requests each move `bytes`. Both ranks give the same name. */
static inline struct link open_link(const char *name, struct ibv_cq *cq, size_t bytes, int retry_count) {
    struct link link = prepare_link(cq, bytes);
    struct ibv_qp_init_attr attributes = {
        .send_cq = cq,
        .recv_cq = cq,
        .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = QUEUE_DEPTH, .max_recv_wr = QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
    };
    require((link.qp = VERB(ibv_create_qp)(domain, &attributes)), "create a queue pair");
    connect_link(&link, name, retry_count);
    return link;
}

static inline void post_receives(struct link *link, int count) {
    struct ibv_sge buffer = {(uintptr_t)link->in, link->bytes, link->region->lkey};
    struct ibv_recv_wr request = {.sg_list = &buffer, .num_sge = 1}, *refused;
    while (count--) require(!(errno = ibv_post_recv(link->qp, &request, &refused)), "post a receive");
}

static inline void post(struct link *link, enum ibv_wr_opcode opcode, int flags) {
    struct ibv_sge buffer = {(uintptr_t)link->out, link->bytes, link->region->lkey};
    struct ibv_send_wr *refused, request = {
        .sg_list = &buffer,
        .num_sge = 1,
        .opcode = opcode,
        .send_flags = flags,
        .wr.rdma = {link->remote.memory, link->remote.rkey},
    };
    require(!(errno = ibv_post_send(link->qp, &request, &refused)), "post a request");
}

/* Polls once. An error completion ends the program, after a pause such as a library's clean-up takes. */
static inline bool poll_once(struct ibv_cq *cq, struct ibv_wc *completion) {
    int count = ibv_poll_cq(cq, 1, completion);
    require(count >= 0, "poll");
    if (count && completion->status != IBV_WC_SUCCESS) {
        say("rank %d: completion with status %d (%s)", rank, completion->status,
            VERB(ibv_wc_status_str)(completion->status));
        sleep(2);
        exit(1);
    }
    return count;
}

static inline struct ibv_wc await_completion(struct ibv_cq *cq) {
    struct ibv_wc completion;
    while (!poll_once(cq, &completion)) {}
    return completion;
}

/* Whether a send or write of the peer's has filled the buffer. It makes no verbs call. */
static inline bool has_arrived(const struct link *link) { return ((volatile char *)link->in)[link->bytes - 1]; }
