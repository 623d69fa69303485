/* Stands in for the libibverbs below libmlx5. HOST is the host's number. */
#include "stand_in.h"

#undef ibv_query_port

struct ibv_context *ibv_open_device(struct ibv_device *unused) {
    static struct ibv_device device = {.name = "mlx5_0"};
    struct ibv_context *context = calloc(1, sizeof *context);
    context->device = &device;
    return context;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *out) {
    struct ibv_port_attr *attributes = (void *)out;
    int is_roce = !getenv("INFINIBAND");
    attributes->link_layer = is_roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
    attributes->lid = is_roce ? 0 : setting("HOST", 0) + 1;
    attributes->active_mtu = IBV_MTU_4096;
    attributes->state = IBV_PORT_ACTIVE;
    attributes->gid_tbl_len = 4, attributes->pkey_tbl_len = 1;
    attributes->active_width = 2, attributes->active_speed = 32;
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
    *gid = index == 3 ? gid_of(setting("HOST", 0)) : (union ibv_gid){{0xfe, 0x80, [15] = setting("HOST", 0) + 1}};
    return 0;
}

/* The provider's part, which libmlx5 fills in. */
int (*provider_modify)(struct ibv_qp *, struct ibv_qp_attr *), (*provider_destroy)(struct ibv_qp *);

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) { return provider_modify(qp, attributes); }

int ibv_destroy_qp(struct ibv_qp *qp) { return provider_destroy(qp); }
