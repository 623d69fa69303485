/* rank STEP...: connects through the stand-ins, and sends before and after each step. Ends with status 7. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../calls/programs/nccl.h"
#include "../../cli/programs/verbs_stand_in.h"

enum { STATUS = 7, PER_DEVICE = 1000 };

static struct ibv_qp *connect_on(struct ibv_pd *pd, struct ibv_cq *cq) {
    struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC});
    struct ibv_qp_attr attributes = {.port_num = 1, .dest_qp_num = 77, .ah_attr = {.dlid = 99, .port_num = 1}};
    int masks[] = {IBV_QP_PORT, IBV_QP_AV | IBV_QP_DEST_QPN, 0};
    for (int step = 0; step < 3; step++) {
        attributes.qp_state = IBV_QPS_INIT + step;
        errno = EDOM;
        assert(!ibv_modify_qp(qp, &attributes, IBV_QP_STATE | masks[step]) && errno == EDOM);
    }
    return qp;
}

static struct ibv_qp *connect_anew(void) {
    struct ibv_pd *pd = calloc(1, sizeof *pd);
    errno = EDOM;
    pd->context = ibv_open_device(NULL);
    assert(errno == EDOM);
    return connect_on(pd, ibv_create_cq(pd->context, 8, NULL, NULL, 0));
}

static void send_on(struct ibv_qp *qp) {
    struct ibv_sge buffer = {.length = 100};
    struct ibv_send_wr *bad, request = {~0ull, .sg_list = &buffer, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_wc completion;
    assert(!ibv_post_send(qp, &request, &bad) && errno == STAND_IN_ERRNO);
    assert(request.wr_id == ~0ull && request.send_flags == IBV_SEND_SIGNALED);
    assert(ibv_poll_cq(qp->send_cq, 1, &completion) == 1 && errno == STAND_IN_ERRNO && completion.wr_id == ~0ull);
}

static void make_many(int count) {
    for (int made = 0; made < count; made += PER_DEVICE) {
        struct ibv_qp *first = connect_anew();
        for (int more = 1; more < PER_DEVICE; more++) send_on(connect_on(first->pd, first->send_cq));
    }
}

static void start_and_end_nccl(void) {
    ncclComm_t comm;
    assert(!ncclCommInitRank(&comm, 1, (ncclUniqueId){.bytes = {'a', [127] = 1}}, 0) && errno == EDOM);
    assert(!ncclCommDestroy(comm));
}

static void reap(pid_t child) {
    int status;
    assert(wait(&status) == child && status == 0);
    assert(wait(NULL) == -1 && errno == ECHILD);
}

static int got_through;

/* The stand-ins have no cancellation point here, and no hook may add one. */
static void *work_while_cancelled(void *unused) {
    pthread_cancel(pthread_self());
    start_and_end_nccl();
    send_on(connect_anew());
    got_through = 1;
    ncclGroupEnd(); /* pauses, so the thread unwinds through the hook */
    return NULL;
}

static void cancel_a_thread(void) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, work_while_cancelled, NULL);
    assert(!pthread_join(thread, &result) && result == PTHREAD_CANCELED && got_through);
}

/* What a reader of the array finds after another thread's setenv has freed it. */
static void start_nccl_in_a_freed_environment(void) {
    char *first = environ[0];
    environ[0] = (char *)0xdead0000beef;
    start_and_end_nccl();
    environ[0] = first;
}

static void *exit_late(void *unused) {
    sleep(1);
    exit(STATUS + 1);
}

static void take(char **steps, struct ibv_qp *qp) {
    const char *step = *steps;
    pid_t child;
    if (!strcmp(step, "nccl")) start_and_end_nccl();
    else if (!strcmp(step, "setenv")) start_nccl_in_a_freed_environment();
    else if (!strcmp(step, "cancel")) cancel_a_thread();
    else if (!strcmp(step, "pairs")) make_many(atoi(getenv("PAIRS")));
    else if (!strcmp(step, "exec")) execv("./rank", steps);
    else if (!strcmp(step, "late-exit")) pthread_create(&(pthread_t){0}, NULL, exit_late, NULL);
    else if (!strcmp(step, "_exit")) _exit(STATUS);
    else if (!strcmp(step, "dlclose")) assert(!dlclose(dlopen("./libibverbs.so.1", RTLD_NOW)) && !dlerror());
    else if (!strcmp(step, "closefrom")) for (int fd = 3; fd < 1024; fd++) close(fd);
    else if (!strcmp(step, "descriptor")) printf("%d\n", dup(1));
    else if (!strcmp(step, "fork")) {
        if (!(child = fork())) send_on(qp), send_on(connect_anew()), exit(0);
        reap(child);
    } else if (!strcmp(step, "vfork")) {
        if (!(child = vfork())) execl("/bin/true", "true", NULL), _exit(1);
        reap(child);
    } else assert(!system(step));
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IONBF, 0);
    struct ibv_qp *qp = connect_anew();
    for (char **steps = argv + 1; send_on(qp), *steps; steps++) {
        puts(*steps);
        take(steps, qp);
    }
    fputs("done\n", stderr);
    return STATUS;
}
