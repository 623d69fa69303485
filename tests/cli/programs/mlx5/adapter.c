/* Stands in for libmlx5 and its adapter. Packets are only counted, in the file `fabric`.
 *
 * Each command is noted in commands.HOST. CUT names a host that nothing reaches while the file `cut`
 * exists; COUNTER is the file in which retransmits are then counted. HELD_DSCP replaces the class,
 * REFUSE_QUERIES fails them, and SLOW_QUERIES makes each take that many milliseconds. */
#include "stand_in.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

enum { HOSTS = 4, QUEUE_PAIRS = 2048, FIRST_NUMBER = 0x1a2b00, FIRST_REGION = 0x70000001 };

struct mlx5dv_devx_obj {
    struct ibv_qp qp;
    uint8_t held[COMMAND_BYTES];
    volatile uint32_t *doorbell;
    uint32_t own_doorbell[2];
    uint16_t fetched;
    _Atomic int users;
};

static struct mlx5dv_devx_obj *objects[QUEUE_PAIRS];
static char *regions[2 * QUEUE_PAIRS];
static int objects_made, regions_made;
static uint32_t (*expected)[QUEUE_PAIRS];
static FILE *commands;
_Atomic int adapter_is_answering;

static void note(const void *input, size_t size) {
    flockfile(commands);
    for (size_t at = 0; at < size; at++) fprintf(commands, "%02x", ((const uint8_t *)input)[at]);
    fputs("\n", commands);
    fflush(commands);
    funlockfile(commands);
}

static struct mlx5dv_devx_obj *make(struct ibv_context *context) {
    struct mlx5dv_devx_obj *object = objects[objects_made] = calloc(1, sizeof *object);
    object->qp = (struct ibv_qp){context, .qp_num = FIRST_NUMBER + objects_made++};
    return object;
}

struct mlx5dv_devx_obj *mlx5dv_devx_obj_create(struct ibv_context *context, const void *input, size_t size, void *output, size_t room) {
    if (size < SHORT_BYTES || (uintptr_t)input < 4096) return errno = EFAULT, NULL;
    note(input, size);
    if (GET(input, opcode) != CREATE_QP) return SET(output, qpn, FIRST_NUMBER), calloc(1, sizeof(struct mlx5dv_devx_obj));
    if (size < COMMAND_BYTES) return errno = EINVAL, NULL;
    struct mlx5dv_devx_obj *object = make(context);
    object->doorbell = (void *)(regions[GET(input, qpc.dbr_umem_id) - FIRST_REGION] + GET(input, qpc.dbr_addr));
    SET(output, qpn, object->qp.qp_num);
    return object;
}

static int modify(struct mlx5dv_devx_obj *object, const void *input, size_t size) {
    note(input, size);
    int state = GET(object->held, qpc.state), opcode = GET(input, opcode);
    if (GET(input, qpn) != object->qp.qp_num) return EINVAL;
    if (opcode == TO_ERR || opcode == TO_RST) return SET(object->held, qpc.state, opcode == TO_ERR ? STATE_ERR : STATE_RST), 0;
    if (opcode != RST2INIT + state) return EREMOTEIO;
    if (opcode == INIT2RTR) {
        memcpy(ADDRESS(object->held, qpc), ADDRESS(input, qpc), sizeof(struct qpc) / 8);
        SET(object->held, qpc.primary.dscp, setting("HELD_DSCP", GET(input, qpc.primary.dscp)));
    }
    SET(object->held, qpc.state, state + 1);
    return 0;
}

static int query(struct mlx5dv_devx_obj *object, const void *input, size_t size, void *output, size_t room) {
    note(input, size);
    assert(size == SHORT_BYTES && room >= COMMAND_BYTES && GET(input, opcode) == QUERY_QP && GET(input, qpn) == object->qp.qp_num);
    if (getenv("REFUSE_QUERIES")) return errno = EINVAL;
    object->users++, adapter_is_answering++;
    usleep(1000 * setting("SLOW_QUERIES", 0));
    memcpy(output, object->held, COMMAND_BYTES);
    SET(output, qpc.next_rcv_psn, expected[setting("HOST", 0)][object->qp.qp_num - FIRST_NUMBER]);
    object->users--, adapter_is_answering--;
    if (getenv("INTERRUPT")) raise(SIGWINCH);
    return 0;
}

/* The kernel does not wait for an object that is in use. */
static int destroy(struct mlx5dv_devx_obj *object) {
    if (object->users) return errno = EBUSY;
    free(memset(object, 0xff, sizeof *object));
    return 0;
}

int mlx5dv_devx_obj_modify(struct mlx5dv_devx_obj *object, const void *input, size_t size, void *output, size_t room) { return modify(object, input, size); }
int mlx5dv_devx_qp_modify(struct ibv_qp *qp, const void *input, size_t size, void *output, size_t room) { return modify((void *)qp, input, size); }
int mlx5dv_devx_obj_query(struct mlx5dv_devx_obj *object, const void *input, size_t size, void *output, size_t room) { return query(object, input, size, output, room); }
int mlx5dv_devx_qp_query(struct ibv_qp *qp, const void *input, size_t size, void *output, size_t room) { return query((void *)qp, input, size, output, room); }
int mlx5dv_devx_obj_destroy(struct mlx5dv_devx_obj *object) { return destroy(object); }

static int destroy_by_verbs(struct ibv_qp *qp) { return destroy((void *)qp); }

static int modify_by_verbs(struct ibv_qp *qp, struct ibv_qp_attr *attributes) {
    uint8_t *held = ((struct mlx5dv_devx_obj *)qp)->held;
    SET(held, qpc.state, attributes->qp_state);
    if (attributes->qp_state != IBV_QPS_RTR) return 0;
    SET(held, qpc.mtu, attributes->path_mtu);
    SET(held, qpc.remote_qpn, attributes->dest_qp_num);
    SET(held, qpc.primary.udp_sport, 0xc123);
    SET(held, qpc.primary.dscp, setting("HELD_DSCP", attributes->ah_attr.grh.traffic_class / 4));
    return 0;
}

bool mlx5dv_is_supported(struct ibv_device *device) { return !getenv("OTHER_VENDOR"); }

struct ibv_context *mlx5dv_open_device(struct ibv_device *unused, struct mlx5dv_context_attr *attributes) {
    extern int (*provider_modify)(struct ibv_qp *, struct ibv_qp_attr *), (*provider_destroy)(struct ibv_qp *);
    provider_modify = modify_by_verbs, provider_destroy = destroy_by_verbs;
    char name[32];
    sprintf(name, "commands.%d", setting("HOST", 0));
    commands = fopen(name, "w");
    int fabric = open("fabric", O_RDWR | O_CREAT, 0600);
    assert(!ftruncate(fabric, HOSTS * sizeof *expected));
    expected = mmap(NULL, HOSTS * sizeof *expected, PROT_READ | PROT_WRITE, MAP_SHARED, fabric, 0);

    /* Not through ibv_open_device, as in the real library. */
    static struct ibv_device device = {.name = "mlx5_0"};
    struct ibv_context *context = calloc(1, sizeof *context);
        context->device = &device;
    context->async_fd = eventfd(0, 0);
    return context;
}

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *init, struct mlx5dv_qp_init_attr *vendor) {
    struct mlx5dv_devx_obj *object = make(context);
    object->qp.qp_type = init->qp_type;
    object->doorbell = object->own_doorbell;
    return &object->qp;
}

__attribute__((weak)) void describe_other_objects(struct mlx5dv_obj *objects, uint64_t kinds) {}

int mlx5dv_init_obj(struct mlx5dv_obj *objects, uint64_t kinds) {
    describe_other_objects(objects, kinds);
    if (kinds & MLX5DV_OBJ_QP) objects->qp.out->dbrec = ((struct mlx5dv_devx_obj *)objects->qp.in)->own_doorbell;
    return 0;
}

static struct mlx5dv_devx_umem *add_region(void *start) {
    struct mlx5dv_devx_umem *region = malloc(sizeof *region);
    regions[regions_made] = start;
    region->umem_id = FIRST_REGION + regions_made++;
    return region;
}

struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg(struct ibv_context *context, void *start, size_t size, uint32_t access) { return add_region(start); }
struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg_ex(struct ibv_context *context, struct mlx5dv_devx_umem_in *request) { return add_region(request->addr); }
int mlx5dv_devx_umem_dereg(struct mlx5dv_devx_umem *region) { return free(region), 0; }

static void *retransmit(void *counter) {
    for (int count = 1;; count++, usleep(200000)) {
        int file = open(counter, O_WRONLY);
        dprintf(file, "%d\n", count);
        close(file);
    }
}

int adapter_ring(uint32_t number) {
    struct mlx5dv_devx_obj *object = objects[number - FIRST_NUMBER];
    uint16_t packets = be32toh(object->doorbell[MLX5_SND_DBR]) - object->fetched;
    object->fetched += packets;
    SET(object->held, qpc.next_send_psn, GET(object->held, qpc.next_send_psn) + packets);
    int peer = getenv("INFINIBAND") ? GET(object->held, qpc.primary.rlid) - 1 : ADDRESS(object->held, qpc.primary.rgid_rip)[15] - 1;
    if (peer < 0) return 1;
    if (peer == setting("CUT", -1) && !access("cut", F_OK)) {
        pthread_t thread;
        if (getenv("COUNTER")) pthread_create(&thread, NULL, retransmit, getenv("COUNTER"));
        return 0;
    }
    expected[peer][GET(object->held, qpc.remote_qpn) - FIRST_NUMBER] += packets;
    return 1;
}
