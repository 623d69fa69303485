/* The rest of libibverbs and libmlx5, as far as the real UCX needs it to connect and post.
 * Nothing completes, and nothing arrives. */
#include "stand_in.h"

#include <sys/eventfd.h>

#undef ibv_reg_mr_iova2

#define NEW(type, ...) memcpy(calloc(1, 1024), &(type){__VA_ARGS__}, sizeof(type))

static void *pages(size_t size) { return memset(aligned_alloc(4096, size), 0, size); }

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device device = {.name = "mlx5_0", .node_type = IBV_NODE_CA}, *list[] = {&device, NULL};
    return *count = 1, list;
}

void ibv_free_device_list(struct ibv_device **list) {}
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
int ibv_fork_init(void) { return 0; }
const char *ibv_node_type_str(enum ibv_node_type type) { return "adapter"; }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
    *attributes = (struct ibv_device_attr){.phys_port_cnt = 1, .max_qp_rd_atom = 16, .max_sge = 30, .max_qp_wr = 1 << 15, .max_cqe = 1 << 20};
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) { return *key = 0xffff, 0; }
struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) { return NEW(struct ibv_pd, context); }
struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) { return NEW(struct ibv_comp_channel, context, eventfd(0, 0)); }
struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *path) { return NEW(struct ibv_ah_attr, path->grh); }
int ibv_destroy_cq(struct ibv_cq *cq) { return 0; }
int ibv_dereg_mr(struct ibv_mr *region) { return 0; }

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t size, uint64_t iova, unsigned access) {
    return NEW(struct ibv_mr, pd->context, pd, start, size, .lkey = 1, .rkey = 1);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *own, struct ibv_comp_channel *channel, int vector) {
    return NEW(struct ibv_cq, context);
}

struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *init, struct mlx5dv_cq_init_attr *vendor) {
    return NEW(struct ibv_cq_ex, context);
}

/* The capabilities that UCX asks for, by their bits in the answer. */
int mlx5dv_devx_general_cmd(struct ibv_context *context, const void *input, size_t size, void *output, size_t room) {
    enum { QUERY_HCA_CAP = 0x100, LOG_MAX_MSG = 0x243, CQE_VERSION = 0x27c, LOG_MAX_RMP = 0x403 };
    if (GET(input, opcode) != QUERY_HCA_CAP) return errno = EOPNOTSUPP;
    set_bits(output, LOG_MAX_MSG, 5, 30);
    set_bits(output, CQE_VERSION, 4, 1);
    set_bits(output, LOG_MAX_RMP, 5, 20);
    return 0;
}

struct mlx5dv_devx_event_channel *mlx5dv_devx_create_event_channel(struct ibv_context *context, enum mlx5dv_devx_create_event_channel_flags flags) {
    return NEW(struct mlx5dv_devx_event_channel, eventfd(0, 0));
}

void mlx5dv_devx_destroy_event_channel(struct mlx5dv_devx_event_channel *channel) {}

int mlx5dv_devx_subscribe_devx_event(struct mlx5dv_devx_event_channel *channel, struct mlx5dv_devx_obj *object, uint16_t size, uint16_t *events, uint64_t cookie) {
    return 0;
}

struct mlx5dv_devx_uar *mlx5dv_devx_alloc_uar(struct ibv_context *context, uint32_t flags) { return NEW(struct mlx5dv_devx_uar, pages(4096)); }

void describe_other_objects(struct mlx5dv_obj *objects, uint64_t kinds) {
    if (kinds & MLX5DV_OBJ_CQ) *objects->cq.out = (struct mlx5dv_cq){pages(4096 * 64), pages(4096), .cqe_cnt = 4096, .cqe_size = 64};
    if (kinds & MLX5DV_OBJ_AH) {
        struct mlx5_wqe_av *vector = objects->ah.out->av = calloc(1, sizeof *vector);
        memcpy(vector->rgid, ((struct ibv_ah_attr *)objects->ah.in)->grh.dgid.raw, sizeof vector->rgid);
    }
}
