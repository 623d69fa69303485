/* single WHAT: one rank without MPI, whose peer is HOST ^ 1. Where it waits, it does until the file named exists. */
#include "stand_in.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

enum { FIRST_NUMBER = 0x1a2b00 };

static void wait_for(const char *file) {
    while (access(file, F_OK)) usleep(10000);
}

/* As NCCL does: it finds functions by dlvsym, and connects and posts through verbs. */
static void connect_by_verbs(int peer) {
    void *library = dlopen("./libadapter.so", RTLD_NOW);
#define FIND(name, version) ((typeof(&name))dlvsym(library, #name, version))
    struct ibv_context *context = FIND(mlx5dv_open_device, "MLX5_1.7")(NULL, NULL);
    struct ibv_qp *qp = FIND(mlx5dv_create_qp, "MLX5_1.3")(context, &(struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_RC}, NULL);
    struct ibv_qp_attr attributes = {
        .port_num = 1, .path_mtu = IBV_MTU_4096, .dest_qp_num = FIRST_NUMBER,
        .ah_attr = {{gid_of(peer), .sgid_index = 3, .traffic_class = 106}, .is_global = 1, .port_num = 1}};
    int masks[] = {IBV_QP_PORT, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN, 0};
    for (int step = 0; step < 3; step++) {
        attributes.qp_state = IBV_QPS_INIT + step;
        assert(!FIND(ibv_modify_qp, "IBVERBS_1.1")(qp, &attributes, IBV_QP_STATE | masks[step]));
    }
}

int main(int argc, char **argv) {
    const char *what = argv[1];
    int peer = setting("HOST", 0) ^ 1;
    if (!strcmp(what, "verbs")) return connect_by_verbs(peer), 0;
    if (getenv("DEVICE_FILE")) assert(mmap(NULL, 4096, PROT_READ, MAP_SHARED, open(getenv("DEVICE_FILE"), O_RDONLY), 0) != MAP_FAILED);
    if (!strcmp(what, "nothing")) return wait_for("stop"), 0;

    struct transport *transport = dlsym(dlopen("./transport.so", RTLD_NOW), "transport");
    transport->open();
    int is_dc = !strcmp(what, "dc");
    struct endpoint *end = transport->create(is_dc ? BY_DC : !strcmp(what, "gpu") ? BY_GPU : setting("WAY", BY_DEVX));
    if (!strcmp(what, "reset")) {
        transport->connect(end, 3, 5);
        transport->reset(end);
    }
    transport->connect(end, is_dc ? -1 : peer, is_dc ? 0 : FIRST_NUMBER);
    for (int more = setting("MORE", 0); more > 0; more--) transport->connect(transport->create(BY_DEVX), peer, FIRST_NUMBER + more);
    if (strcmp(what, "gpu")) transport->post(end);
    if (!strcmp(what, "unmap")) {
        wait_for("unmap");
        transport->unmap_doorbells();
    }
    wait_for("stop");
    transport->destroy(end);
}
