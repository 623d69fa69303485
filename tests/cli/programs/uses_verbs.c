/* uses_verbs WAY PEER_LID: sends 3,100 bytes through the stand-in, and checks what each call returns.
 * WAY is how it finds verbs: linked, dlsym, dlvsym, or linked and with ibv_create_qp_ex.
 * With LATE it polls in vain for that many milliseconds, and then has the stand-in complete the send. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static const char *way;

#ifdef LINKED
#define FIND(name) (name)
#else
#define FIND(name) ((typeof(&name))find(#name))
static void *find(const char *name) {
    void *library = dlopen("./libibverbs.so.1", RTLD_NOW);
    return strcmp(way, "dlsym") ? dlvsym(library, name, "IBVERBS_1.1") : dlsym(library, name);
}
#endif

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void complete(struct ibv_qp *qp) {
    void (*stand_in)(struct ibv_cq *, struct ibv_wc) = dlsym(dlopen("./libibverbs.so.1", RTLD_NOW), "stand_in_complete");
    stand_in(qp->send_cq, (struct ibv_wc){42, .opcode = IBV_WC_SEND, .qp_num = qp->qp_num});
}

int main(int argc, char **argv) {
    way = argv[1];
    struct ibv_pd pd = {FIND(ibv_open_device)(NULL)};
    struct ibv_cq *cq = FIND(ibv_create_cq)(pd.context, 8, NULL, NULL, 0);
    struct ibv_qp_init_attr_ex init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .pd = &pd, .comp_mask = IBV_QP_INIT_ATTR_PD};
    struct ibv_qp *qp = strcmp(way, "ex") ? FIND(ibv_create_qp)(&pd, (void *)&init)
                                          : verbs_get_ctx(pd.context)->create_qp_ex(pd.context, &init);
    assert(!FIND(ibv_reg_mr)(&pd, &pd, 1, 0) && errno == ENOMEM);

    struct ibv_qp_attr attributes = {
        IBV_QPS_RTS, .port_num = 1, .path_mtu = IBV_MTU_4096, .dest_qp_num = 77, .retry_cnt = 6, .rnr_retry = 7,
        .timeout = atoi(getenv("ACK_TIMEOUT") ?: "20"),
        .ah_attr = {.dlid = atoi(argv[2]), .sl = 3, .port_num = 1}};
    int masks[] = {IBV_QP_PORT, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY};
    assert(FIND(ibv_modify_qp)(qp, &attributes, IBV_QP_STATE) == EINVAL);
    for (int step = 0; step < 3; step++) {
        attributes.qp_state = IBV_QPS_INIT + step;
        assert(!FIND(ibv_modify_qp)(qp, &attributes, IBV_QP_STATE | masks[step]));
    }

    /* A chain whose last request is refused. */
    struct ibv_sge pieces[] = {{.length = 100}, {.length = 3000}};
    struct ibv_send_wr *bad, chain[] = {
        {.next = &chain[1], .sg_list = &pieces[0], .num_sge = 1, .opcode = IBV_WR_SEND},
        {42, .next = &chain[2], .sg_list = &pieces[1], .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED},
        {.sg_list = pieces, .num_sge = 2, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}};
    assert(ibv_post_send(qp, chain, &bad) == ENOMEM && bad == &chain[2]);
    struct ibv_wc completion;
    for (long began = milliseconds(); !ibv_poll_cq(cq, 1, &completion); usleep(1000))
        if (getenv("LATE") && milliseconds() - began >= atoi(getenv("LATE"))) complete(qp);
    assert(completion.wr_id == 42);
    struct ibv_async_event event;
    if (getenv("FLAP")) assert(!FIND(ibv_get_async_event)(pd.context, &event) && event.element.port_num == 1);
    while (getenv("STAY")) pause();
    return FIND(ibv_destroy_qp)(qp);
}
