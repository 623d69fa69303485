/* Stands in for libibverbs with a fabric between processes. LID sets the host's address, and device dN has 10 N more.
 * A write of up to 8 bytes arrives; a longer one only takes 5 ms. CUT and SMALL each name a LID to which nothing, or no
 * full packet, gets through. A write completes only if the queue pair that it goes to is connected to this one.
 * With DIE set, the process is killed at its first long write. MEMLOCK=1 refuses to register memory. */
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

enum { LIDS = 32, NUMBERS = 256, DEPTH = 4096, DEVICES = 2, LONG_WRITE_NS = 5000000 };

/* What all processes know of a queue pair. */
struct end {
    int peer_lid, peer_number, key;
    _Atomic uint64_t address, word;
};

struct pending {
    uint64_t id, due;
};

static struct end (*ends)[NUMBERS];
static struct ibv_device devices[DEVICES] = {{.name = "d0"}, {.name = "d1"}};
static struct pending queue[DEPTH];
static unsigned head, tail;
static int lid, key, next_number = 1;
static uint64_t free_at;

static int variable(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/* The worker waits for a word without calling the library, so a timer delivers it. */
static void deliver(int signal) {
    for (int number = 1; number < next_number; number++) {
        struct end *end = &ends[lid][number];
        if (end->key && end->key == key && end->address) *(volatile uint64_t *)end->address = end->word;
    }
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    if (qp->state != IBV_QPS_RTS) return EINVAL;
    struct end *own = &ends[lid][qp->qp_num], *peer = &ends[own->peer_lid][own->peer_number];
    unsigned length = request->sg_list->length;
    int is_mutual = peer->peer_lid == lid && peer->peer_number == qp->qp_num && peer->key == request->wr.rdma.rkey;
    if (!is_mutual || own->peer_lid == variable("CUT") || (own->peer_lid == variable("SMALL") && length > 1024)) return 0;
    if (length > 4096 && variable("DIE")) raise(SIGKILL);
    if (free_at < now()) free_at = now();
    if (length > 8) {
        free_at += LONG_WRITE_NS;
    } else {
        peer->word = *(uint64_t *)request->sg_list->addr;
        peer->address = request->wr.rdma.remote_addr;
    }
    queue[tail++ % DEPTH] = (struct pending){request->wr_id, free_at};
    return 0;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *out) {
    int found = 0;
    while (found < room && head != tail && queue[head % DEPTH].due <= now()) out[found++] = (struct ibv_wc){queue[head++ % DEPTH].id};
    if (!found) usleep(500);
    return found;
}

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device *list[] = {&devices[0], &devices[1], NULL};
    return *count = DEVICES, list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    if (!ends) {
        int file = open("fabric", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (ftruncate(file, LIDS * sizeof *ends)) return NULL;
        ends = mmap(NULL, LIDS * sizeof *ends, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        signal(SIGALRM, deliver);
        ualarm(1000, 1000);
    }
    lid = variable("LID") + 10 * (device - devices);
    struct ibv_context *context = calloc(1, sizeof *context);
    *context = (struct ibv_context){device, {.post_send = post_send, .poll_cq = poll_cq}};
    return context;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *out) {
    struct ibv_port_attr *attributes = (void *)out;
    attributes->lid = variable("LID") + 10 * (context->device - devices);
    attributes->active_mtu = IBV_MTU_4096;
    attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *pd = calloc(1, sizeof *pd);
    return pd->context = context, pd;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t bytes, int access) {
    static int registrations;
    if (variable("MEMLOCK")) return errno = ENOMEM, NULL;
    struct ibv_mr *region = calloc(1, sizeof *region);
    return region->rkey = key = 100 * lid + ++registrations, region;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *own, struct ibv_comp_channel *channel, int vector) {
    struct ibv_cq *cq = calloc(1, sizeof *cq);
    return cq->context = context, cq;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
    struct ibv_qp *qp = calloc(1, sizeof *qp);
    *qp = (struct ibv_qp){pd->context, .pd = pd, .send_cq = init->send_cq, .recv_cq = init->recv_cq,
                          .qp_num = next_number++, .qp_type = init->qp_type};
    return qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) {
    if (attributes->qp_state != qp->state + 1) return EINVAL;
    qp->state = attributes->qp_state;
    if (mask & IBV_QP_AV) ends[lid][qp->qp_num] = (struct end){attributes->ah_attr.dlid, attributes->dest_qp_num, key};
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp) { return ends[lid][qp->qp_num].key = 0, free(qp), 0; }
int ibv_dereg_mr(struct ibv_mr *region) { return key = 0, free(region), 0; }
int ibv_destroy_cq(struct ibv_cq *cq) { return head = tail, free(cq), 0; }
int ibv_dealloc_pd(struct ibv_pd *pd) { return free(pd), 0; }
int ibv_close_device(struct ibv_context *context) { return free(context), 0; }
void ibv_free_device_list(struct ibv_device **list) {}
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
