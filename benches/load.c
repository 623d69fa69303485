/* Stand-ins for jobs, on the verbs library of data_path.c. Each prints its figures on one line.
 *   load rank QUEUE_PAIRS SECONDS   sends 64 KiB on each every 20 ms; its resident KiB
 *   load compute SECONDS            the share of a core that it got
 *   load spawn                      median microseconds to run /bin/true without and with the preload */
#include <infiniband/verbs.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

extern char **environ;

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static struct ibv_qp *connected(struct ibv_pd *pd, struct ibv_cq *cq) {
    struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC});
    ibv_modify_qp(qp, &(struct ibv_qp_attr){IBV_QPS_INIT, .port_num = 1}, IBV_QP_STATE | IBV_QP_PORT);
    struct ibv_qp_attr peer = {IBV_QPS_RTR, .dest_qp_num = qp->qp_num, .ah_attr = {.dlid = 7, .port_num = 1}};
    ibv_modify_qp(qp, &peer, IBV_QP_STATE | IBV_QP_AV | IBV_QP_DEST_QPN);
    ibv_modify_qp(qp, &(struct ibv_qp_attr){IBV_QPS_RTS}, IBV_QP_STATE);
    return qp;
}

static void print_resident(void) {
    char line[256];
    FILE *sums = fopen("/proc/self/smaps_rollup", "r");
    while (sums && fgets(line, sizeof line, sums)) {
        if (!strncmp(line, "Rss:", 4)) printf("%ld\n", atol(line + 4));
    }
}

static void rank(int count, double length) {
    static struct ibv_device device = {.name = "nothing"};
    static struct ibv_cq cq;
    struct ibv_pd pd = {cq.context = ibv_open_device(&device)};
    struct ibv_qp **all = calloc(count, sizeof *all);
    for (int made = 0; made < count; made++) all[made] = connected(&pd, &cq);
    struct ibv_sge piece = {.length = 65536};
    struct ibv_send_wr *bad, request = {.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_wc completion;
    for (double end = seconds(CLOCK_MONOTONIC) + length; seconds(CLOCK_MONOTONIC) < end; usleep(20000)) {
        for (int index = 0; index < count; index++) {
            ibv_post_send(all[index], &request, &bad);
            ibv_poll_cq(&cq, 1, &completion);
        }
    }
    print_resident();
}

static void compute(double length) {
    double began = seconds(CLOCK_MONOTONIC), used = seconds(CLOCK_PROCESS_CPUTIME_ID);
    while (seconds(CLOCK_MONOTONIC) < began + length) {}
    printf("%f\n", (seconds(CLOCK_PROCESS_CPUTIME_ID) - used) / (seconds(CLOCK_MONOTONIC) - began));
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static void spawn(void) {
    enum { ROUNDS = 1001 };
    static double times[2][ROUNDS];
    char *preload = strdup(getenv("LD_PRELOAD")), *words[] = {"/bin/true", NULL};
    for (int round = 0; round < ROUNDS; round++) {
        for (int way = 0; way < 2; way++) {
            setenv("LD_PRELOAD", way ? preload : "", 1);
            pid_t child;
            double began = seconds(CLOCK_MONOTONIC);
            if (posix_spawn(&child, words[0], NULL, NULL, words, environ)) exit(1);
            waitpid(child, NULL, 0);
            times[way][round] = (seconds(CLOCK_MONOTONIC) - began) * 1e6;
        }
    }
    for (int way = 0; way < 2; way++) qsort(times[way], ROUNDS, sizeof(double), ascending);
    printf("%f %f\n", times[0][ROUNDS / 2], times[1][ROUNDS / 2]);
}

int main(int count, char **words) {
    if (count == 4 && !strcmp(words[1], "rank")) rank(atoi(words[2]), atof(words[3]));
    else if (count == 3 && !strcmp(words[1], "compute")) compute(atof(words[2]));
    else if (count == 2 && !strcmp(words[1], "spawn") && getenv("LD_PRELOAD")) spawn();
    else return fputs("see the head of load.c\n", stderr), 2;
}
