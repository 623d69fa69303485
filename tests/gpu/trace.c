/* An NCCL profiler plugin (interface 5) that writes each callback to the file VGPU_TRACE.RANK.
 * VGPU_MASK picks the events. The default is Coll, P2p and KernelCh. */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { COLL = 2, P2P = 4, PROXY_OP = 8, PROXY_STEP = 16, KERNEL_CH = 64 };
enum { KERNEL_FINISHED = 22 };

static const char *const TYPES[] = {"Group",    "Coll",      "P2p",      "ProxyOp", "ProxyStep", "ProxyCtrl",
                                    "KernelCh", "NetPlugin", "GroupApi", "CollApi", "P2pApi",    "KernelLaunch"};

/* ncclProfilerEventDescr_v5_t */
struct event {
    uint64_t type, parent;
    int rank;
    union {
        struct {
            uint64_t sequence;
            char *function;
            void *input, *output;
            size_t count;
            int root;
            char *type;
            uint8_t channels;
        } coll;
        struct {
            char *function;
            void *data;
            char *type;
            size_t count;
            int peer;
            uint8_t channels;
        } p2p;
        struct {
            int pid;
            uint8_t channel;
            int peer, steps, chunk, sends;
        } op;
        struct {
            uint8_t channel;
            uint64_t time;
        } kernel;
        int step;
    };
};

static FILE *trace;

/* A handle is a serial number and a type, so none is ever freed. */
static _Atomic uint64_t serial;
#define NAME(handle) TYPES[(handle) % 16], (handle) / 16

__attribute__((format(printf, 1, 2))) static int say(const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    fprintf(trace, "%ld.%06ld %s %s\n", now.tv_sec, now.tv_nsec / 1000, gettid() == getpid() ? "main " : "other", text);
    return 0;
}

static int init(uint64_t *context, uint64_t id, int *mask, const char *name, int nodes, int ranks, int rank, void *log) {
    if (!trace) {
        char path[4096];
        snprintf(path, sizeof path, "%s.%s", getenv("VGPU_TRACE") ?: "trace", getenv("RANK") ?: "0");
        trace = fopen(path, "w") ?: stderr;
        setlinebuf(trace);
    }
    *context = id;
    *mask = getenv("VGPU_MASK") ? atoi(getenv("VGPU_MASK")) : COLL | P2P | KERNEL_CH;
    return say("init comm=%lx rank=%d/%d nodes=%d", id, rank, ranks, nodes);
}

static void describe(char *text, size_t size, uint64_t comm, const struct event *event) {
    switch (event->type) {
    case COLL:
        snprintf(text, size, " comm=%lx %s seq=%lu count=%zu channels=%d", comm, event->coll.function,
                 event->coll.sequence, event->coll.count, event->coll.channels);
        break;
    case P2P:
        snprintf(text, size, " comm=%lx %s peer=%d count=%zu channels=%d", comm, event->p2p.function, event->p2p.peer,
                 event->p2p.count, event->p2p.channels);
        break;
    case PROXY_OP:
        snprintf(text, size, " channel=%d %s peer=%d steps=%d", event->op.channel, event->op.sends ? "send" : "receive",
                 event->op.peer, event->op.steps);
        break;
    case PROXY_STEP:
        snprintf(text, size, " step=%d", event->step);
        break;
    case KERNEL_CH:
        snprintf(text, size, " channel=%d gpu_time=%lu", event->kernel.channel, event->kernel.time);
        break;
    }
}

static int start(uint64_t comm, uint64_t *handle, const struct event *event) {
    char parent[64] = "", details[160] = "";
    *handle = ++serial * 16 + __builtin_ctzl(event->type);
    if (event->parent) snprintf(parent, sizeof parent, " parent=%s#%lu", NAME(event->parent));
    describe(details, sizeof details, comm, event);
    return say("start %s#%lu%s%s", NAME(*handle), parent, details);
}

static int record_state(uint64_t handle, int state, const uint64_t *argument) {
    if (state == KERNEL_FINISHED) return say("state %s#%lu %d gpu_time=%lu", NAME(handle), state, *argument);
    return say("state %s#%lu %d", NAME(handle), state);
}

static int stop(uint64_t handle) { return say("stop  %s#%lu", NAME(handle)); }
static int finalize(uint64_t comm) { return say("finalize comm=%lx", comm); }

void *ncclProfiler_v5[] = {"vgpu-trace", init, start, stop, record_state, finalize};
