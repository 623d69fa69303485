/* An NCCL profiler plugin that asks for the same events as the shim, and does nothing with them. */
#include <stdint.h>

enum { COLL = 2, P2P = 4, KERNEL_CH = 64, MASK = COLL | P2P | KERNEL_CH };

static int init(void **context, uint64_t id, int *mask) {
    *context = mask;
    *mask = MASK;
    return 0;
}

static int start(void *context, uint64_t *handle, const uint64_t *type) {
    *handle = *type & MASK;
    return 0;
}

static int succeed(void) { return 0; }

void *ncclProfiler_v5[] = {"idle", init, start, succeed, succeed, succeed};
