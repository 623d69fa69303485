/* Device memory, which is host memory, and copies. */
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "streams.h"

struct block {
    char *start;
    size_t size;
    enum cudaMemoryType type;
    struct block *next;
};

/* A copy, or without `from` a fill. */
struct transfer {
    void *to;
    const void *from;
    size_t size;
    int fill;
    char staged[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *blocks;

static cudaError_t allocate(void **memory, size_t size, enum cudaMemoryType type) {
    if (posix_memalign(memory, 4096, size)) return cudaErrorMemoryAllocation;
    struct block *block = malloc(sizeof *block);
    pthread_mutex_lock(&lock);
    *block = (struct block){*memory, size, type, blocks};
    blocks = block;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

static void release(void *memory) {
    pthread_mutex_lock(&lock);
    struct block **link = &blocks;
    while (*link && (*link)->start != memory) link = &(*link)->next;
    struct block *block = *link;
    if (block) {
        *link = block->next;
        free(memory);
        free(block);
    }
    pthread_mutex_unlock(&lock);
}

static enum cudaMemoryType type_of(const void *address) {
    enum cudaMemoryType type = cudaMemoryTypeUnregistered;
    pthread_mutex_lock(&lock);
    for (struct block *block = blocks; block; block = block->next)
        if ((size_t)((const char *)address - block->start) < block->size) type = block->type;
    pthread_mutex_unlock(&lock);
    return type;
}

static void run_transfer(void *data) {
    struct transfer *transfer = data;
    if (transfer->from) memmove(transfer->to, transfer->from, transfer->size);
    else memset(transfer->to, transfer->fill, transfer->size);
}

/* As in CUDA, ordinary host memory is read, or written, before the call returns. NCCL relies on the first, and
 * the second is where PyTorch's item() waits. */
static cudaError_t copy(void *to, const void *from, size_t size, cudaStream_t stream) {
    bool is_staged = type_of(from) == cudaMemoryTypeUnregistered;
    struct transfer *transfer = malloc(sizeof *transfer + (is_staged ? size : 0));
    *transfer = (struct transfer){.to = to, .from = from, .size = size};
    if (is_staged) transfer->from = memcpy(transfer->staged, from, size);
    cudaError_t error = enqueue_owned(stream, run_transfer, transfer);
    return error || type_of(to) != cudaMemoryTypeUnregistered ? error : wait_for_stream(stream);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
    return copy(to, from, size, stream);
}

/* The default stream waits for all others. */
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    wait_for_device();
    memmove(to, from, size);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int fill, size_t size, cudaStream_t stream) {
    struct transfer transfer = {.to = to, .size = size, .fill = fill};
    return enqueue_copy(stream, run_transfer, &transfer, sizeof transfer);
}

cudaError_t cudaMemset(void *to, int fill, size_t size) {
    return cudaMemsetAsync(to, fill, size, NULL) ?: wait_for_stream(NULL);
}

cudaError_t cudaMalloc(void **memory, size_t size) { return allocate(memory, size, cudaMemoryTypeDevice); }
cudaError_t cudaMallocAsync(void **memory, size_t size, cudaStream_t stream) { return cudaMalloc(memory, size); }
cudaError_t cudaHostAlloc(void **memory, size_t size, unsigned flags) { return allocate(memory, size, cudaMemoryTypeHost); }

/* The real one waits too. */
cudaError_t cudaFree(void *memory) {
    if (memory) {
        wait_for_device();
        release(memory);
    }
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory) { return cudaFree(memory); }
cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream) { return cudaLaunchHostFunc(stream, release, memory); }

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties) {
    *pool = (cudaMemPool_t)&blocks;
    return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void **memory, size_t size, cudaMemPool_t pool, cudaStream_t stream) {
    return cudaMalloc(memory, size);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value) { return cudaSuccess; }
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) { return cudaSuccess; }
cudaError_t cudaHostRegister(void *memory, size_t size, unsigned flags) { return cudaSuccess; }
cudaError_t cudaHostUnregister(void *memory) { return cudaSuccess; }

cudaError_t cudaHostGetDevicePointer(void **on_device, void *on_host, unsigned flags) {
    *on_device = on_host;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
    *attributes = (struct cudaPointerAttributes){.type = type_of(address), .devicePointer = (void *)address};
    return cudaSuccess;
}
