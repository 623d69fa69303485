/* Drives the adapter in the order that UCX's rc_mlx5 and dc_mlx5 do, and is loaded as their module is.
 * It checks what each call returns. UCX_IB_TRAFFIC_CLASS, UCX_IB_SL and MTU (an ibv_mtu) change the path. */
#include "stand_in.h"

#include <sys/mman.h>

enum { POOL_BYTES = 32 * 4096, CACHE_LINE = 64 };

static struct ibv_context *context;
static struct mlx5dv_devx_umem *pool_region;
static char *pool;
static size_t pool_used = CACHE_LINE;

static void open_device(void) {
    context = mlx5dv_open_device(NULL, &(struct mlx5dv_context_attr){.flags = MLX5DV_CONTEXT_FLAGS_DEVX});
    pool = mmap(NULL, POOL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(!mlx5dv_devx_umem_dereg(mlx5dv_devx_umem_reg(context, pool + 4096, 4096, 0)));
    pool_region = mlx5dv_devx_umem_reg(context, pool, POOL_BYTES, 0);

    /* Other objects, and commands that fail. */
    uint8_t in[COMMAND_BYTES] = {0}, out[SHORT_BYTES] = {0};
    SET(in, opcode, CREATE_MKEY);
    assert(!mlx5dv_devx_obj_destroy(mlx5dv_devx_obj_create(context, in, sizeof in, out, sizeof out)));
    assert(!mlx5dv_devx_obj_create(context, (void *)8, sizeof in, out, sizeof out) && errno == EFAULT);
    SET(in, opcode, CREATE_QP);
    assert(!mlx5dv_devx_obj_create(context, in, SHORT_BYTES, out, sizeof out) && errno == EINVAL);
}

static int modify(struct endpoint *end, int opcode, uint8_t *in, size_t size) {
    uint8_t out[SHORT_BYTES];
    SET(in, opcode, opcode);
    SET(in, qpn, end->number);
    errno = EDOM;
    int result = end->qp ? mlx5dv_devx_qp_modify(end->qp, in, size, out, sizeof out) : mlx5dv_devx_obj_modify(end->object, in, size, out, sizeof out);
    assert(errno == EDOM);
    return result;
}

static void initialise(struct endpoint *end) {
    if (end->qp) {
        assert(!ibv_modify_qp(end->qp, &(struct ibv_qp_attr){IBV_QPS_INIT, .port_num = 1}, IBV_QP_STATE | IBV_QP_PORT));
        return;
    }
    uint8_t in[COMMAND_BYTES] = {0};
    SET(in, qpc.pm_state, 3);
    SET(in, qpc.primary.vhca_port_num, 1);
    SET(in, qpc.rwe, 1);
    assert(!modify(end, RST2INIT, in, sizeof in));
}

static void create_by_verbs(struct endpoint *end) {
    end->qp = mlx5dv_create_qp(context, &(struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_RC}, &(struct mlx5dv_qp_init_attr){0});
    struct mlx5dv_qp buffers = {0};
    assert(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {end->qp, &buffers}}, MLX5DV_OBJ_QP));
    end->number = end->qp->qp_num, end->doorbell = buffers.dbrec;
}

static void create_by_devx(struct endpoint *end, enum way way) {
    uint8_t in[COMMAND_BYTES] = {0}, out[SHORT_BYTES] = {0};
    struct mlx5dv_devx_umem_in on_gpu = {.size = POOL_BYTES, .comp_mask = MLX5DV_UMEM_MASK_DMABUF};
    SET(in, opcode, CREATE_QP);
    SET(in, qpc.st, way == BY_DC ? SERVICE_DCI : SERVICE_RC);
    SET(in, qpc.pm_state, 3);
    SET(in, qpc.pd, 0xffffff);
    SET(in, qpc.uar_page, 0xffffff);
    SET(in, qpc.user_index, 0xffffff);
    SET(in, qpc.rq_type, 1);
    SET(in, qpc.cqn_rcv, 0xffffff);
    SET(in, qpc.log_sq_size, 8);
    SET(in, qpc.dbr_addr, pool_used);
    SET(in, qpc.dbr_umem_id, (way == BY_GPU ? mlx5dv_devx_umem_reg_ex(context, &on_gpu) : pool_region)->umem_id);
    SET(in, wq_umem_id, mlx5dv_devx_umem_reg(context, end, sizeof *end, 0)->umem_id);
    end->object = mlx5dv_devx_obj_create(context, in, sizeof in, out, sizeof out);
    end->number = GET(out, qpn), end->doorbell = (void *)(pool + pool_used);
    pool_used += CACHE_LINE;
}

static struct endpoint *create(enum way way) {
    struct endpoint *end = calloc(1, sizeof *end);
    way == BY_VERBS_AND_DEVX ? create_by_verbs(end) : create_by_devx(end, way);
    initialise(end);
    return end;
}

/* A negative host stands for none, as for DC. */
static void connect_to(struct endpoint *end, int host, uint32_t number) {
    uint8_t receive[COMMAND_BYTES] = {0}, send[COMMAND_BYTES] = {0};
    SET(receive, qpc.mtu, setting("MTU", IBV_MTU_4096));
    SET(receive, qpc.log_msg_max, 30);
    SET(receive, qpc.remote_qpn, number);
    SET(receive, qpc.primary.vhca_port_num, 1);
    SET(receive, qpc.min_rnr_nak, 13);
    if (getenv("INFINIBAND")) {
        SET(receive, qpc.primary.rlid, host + 1);
        SET(receive, qpc.primary.sl, setting("UCX_IB_SL", 0));
    } else if (host >= 0) {
        memcpy(ADDRESS(receive, qpc.primary.rgid_rip), gid_of(host).raw, 16);
        SET(receive, qpc.primary.rmac, 0xffffffffffff);
        SET(receive, qpc.primary.hop_limit, 255);
        SET(receive, qpc.primary.src_addr_index, 3);
        SET(receive, qpc.primary.eth_prio, setting("UCX_IB_SL", 0));
        SET(receive, qpc.primary.udp_sport, 0xc000);
        SET(receive, qpc.primary.dscp, setting("UCX_IB_TRAFFIC_CLASS", 106) / 4);
    }
    SET(send, qpc.log_sra_max, 2);
    SET(send, qpc.retry_count, 6);
    SET(send, qpc.rnr_retry, 5);
    SET(send, qpc.primary.ack_timeout, 18);
    SET(send, qpc.log_ack_req_freq, 8);
    assert(modify(end, RTR2RTS, send, sizeof send) == EREMOTEIO);
    assert(!modify(end, INIT2RTR, receive, sizeof receive) && !modify(end, RTR2RTS, send, sizeof send));
}

static int post(struct endpoint *end) {
    end->doorbell[MLX5_SND_DBR] = htobe32(end->posted += 2);
    return adapter_ring(end->number);
}

static void reset(struct endpoint *end) {
    uint8_t in[SHORT_BYTES] = {0};
    assert(!modify(end, TO_RST, in, sizeof in));
    initialise(end);
}

static void destroy(struct endpoint *end) {
    uint8_t in[SHORT_BYTES] = {0};
    assert(!modify(end, TO_ERR, in, sizeof in));
    assert(!(end->qp ? ibv_destroy_qp(end->qp) : mlx5dv_devx_obj_destroy(end->object)));
}

static void unmap_doorbells(void) { assert(!mlx5dv_devx_umem_dereg(pool_region) && !mprotect(pool, POOL_BYTES, PROT_NONE)); }

struct transport transport = {open_device, create, connect_to, post, reset, destroy, unmap_doorbells, &adapter_is_answering};
