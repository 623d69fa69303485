/* A stand-in for NCCL (with -DLIBRARY) that finds and calls a profiler plugin as 2.30 does, and a program for it. It
 * shows what the stand-in GPU cannot: a captured graph, a net plugin, hundreds of communicators. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct id { char bytes[128]; };
struct comm { char before[4096]; void *context; uint64_t number; };
extern int mask;
extern bool is_captured, is_gpu_hung;
extern const char *plugin_name;
int ncclCommInitRank(struct comm **comm, int size, struct id id, int rank);
int ncclAllReduce(void *input, void *output, size_t count, int type, int op, struct comm *comm, void *stream);
int ncclCommDestroy(struct comm *comm);
int release(struct comm *comm);
void *enqueue(struct comm *comm);
void group_broadcasts(struct comm *comm);
void run_kernel(struct comm *comm, void *operation);

#ifdef LIBRARY
enum { GROUP = 1, COLL = 2, KERNEL_CH = 64, GROUP_API = 256, COLL_API = 512, CHANNELS = 2 };
struct event {
    uint64_t type;
    void *parent;
    int rank;
    union {
        struct { const char *function; size_t count; const char *type; int root; void *stream; bool is_captured; } call;
        struct { uint64_t number; const char *function; } coll;
        struct { uint8_t channel; uint64_t time; } kernel;
    };
};
static struct {
    const char *name;
    int (*init)(void **context, uint64_t id, int *mask, const char *name, int nodes, int size, int rank, void *log);
    int (*start)(void *context, void **handle, struct event *event);
    int (*stop)(void *handle);
    int (*state)(void *handle, int state, uint64_t *time);
    int (*finalize)(void *context);
} *plugin;

int mask;
bool is_captured, is_gpu_hung;
const char *plugin_name = "none";

int ncclCommInitRank(struct comm **comm, int size, struct id id, int rank) {
    void *net = dlopen("libnccl-net.so", RTLD_NOW);
    void *library = dlopen(getenv("NCCL_PROFILER_PLUGIN") ?: "libnccl-profiler.so", RTLD_NOW) ?: net;
    *comm = calloc(1, sizeof **comm);
    if (!library || !(plugin = dlsym(library, "ncclProfiler_v5"))) return 0;
    plugin_name = plugin->name;
    return plugin->init(&(*comm)->context, 1, &mask, NULL, 1, size, rank, NULL);
}

static void *start(struct comm *comm, struct event event) {
    void *handle = NULL;
    plugin->start(comm->context, &handle, &event);
    return handle;
}

static void stop(void *handle) {
    if (handle) plugin->stop(handle);
}

void *enqueue(struct comm *comm) {
    void *outer = start(comm, (struct event){GROUP_API});
    if (outer) plugin->state(outer, 23, NULL);
    void *call = start(comm, (struct event){COLL_API, outer, .call = {"AllReduce", .is_captured = is_captured}});
    stop(call);
    if (outer) plugin->state(outer, 24, NULL);
    void *group = start(comm, (struct event){GROUP});
    void *operation = start(comm, (struct event){COLL, call, .coll = {comm->number++, "AllReduce"}});
    stop(operation);
    stop(group);
    stop(outer);
    return operation;
}

void group_broadcasts(struct comm *comm) {
    start(comm, (struct event){GROUP_API});
    for (int root = 0; root < 2; root++) start(comm, (struct event){COLL_API, .call = {"Broadcast", .root = root}});
}

void run_kernel(struct comm *comm, void *operation) {
    static uint64_t time;
    void *channels[CHANNELS];
    for (int i = 0; i < CHANNELS; i++) channels[i] = start(comm, (struct event){KERNEL_CH, operation, .kernel = {i, ++time}});
    for (int i = 0; i < CHANNELS && channels[i]; i++) {
        time++;
        plugin->state(channels[i], 22, &time);
        stop(channels[i]);
    }
}

int ncclAllReduce(void *input, void *output, size_t count, int type, int op, struct comm *comm, void *stream) {
    void *operation = mask ? enqueue(comm) : NULL;
    if (mask && !is_gpu_hung) run_kernel(comm, operation);
    return 0;
}

int release(struct comm *comm) { return plugin && comm->context ? plugin->finalize(comm->context) : 0; }
int ncclCommDestroy(struct comm *comm) { return release(comm); }
#else
static struct comm *join(void) {
    static struct id id;
    struct comm *comm;
    id.bytes[0]++;
    if (ncclCommInitRank(&comm, 2, id, 0)) exit(1);
    return comm;
}

static struct comm *all_reduce(struct comm *comm) {
    ncclAllReduce(NULL, NULL, 1, 0, 0, comm, NULL);
    return comm;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

/* Prints a line for each batch: the nanoseconds of an all-reduce's callbacks on the caller's thread, and on the proxy's. */
static void time_callbacks(struct comm *comm) {
    enum { BATCHES = 2001, BATCH = 100 };
    for (int batch = 0; batch < BATCHES; batch++) {
        void *operations[BATCH];
        double began = now();
        for (int i = 0; i < BATCH; i++) operations[i] = enqueue(comm);
        double enqueued = now();
        for (int i = 0; i < BATCH; i++) run_kernel(comm, operations[i]);
        printf("%f %f\n", (enqueued - began) / BATCH, (now() - enqueued) / BATCH);
    }
}

/* Each argument is a step. */
int main(int argc, char **argv) {
    struct comm *comm = all_reduce(join());
    while (*++argv) {
#define IS(step) !strcmp(*argv, step)
        if (IS("time")) time_callbacks(comm);
        if (IS("show")) printf("%s %d\n", plugin_name, mask);
        if (IS("capture")) is_captured = true, all_reduce(comm);
        if (IS("two-roots")) group_broadcasts(comm);
        for (int i = 0; IS("come-and-go") && i < 1000; i++) ncclCommDestroy(all_reduce(join()));
        for (int i = 0; IS("hoard") && i < 300; i++) all_reduce(join());
        if (IS("fork") && !fork()) _exit(release(comm));
        wait(NULL);
        if (IS("hang")) is_gpu_hung = true, all_reduce(comm), pause();
    }
}
#endif
