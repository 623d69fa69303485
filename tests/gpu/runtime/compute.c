/* A program's own work on the GPU: kernels that only take time, and graphs of one such kernel. */
#include <stdlib.h>
#include <time.h>

#include "streams.h"

struct CUgraphExec_st {
    double seconds;
};

void vgpuComputeKernel(double seconds) {
    struct timespec left = {seconds, (seconds - (long)seconds) * 1e9};
    while (seconds > 0 && nanosleep(&left, &left)) {}
}

static void compute(void *seconds) { vgpuComputeKernel(*(double *)seconds); }

/* `kernel` is not compared: a program's address for a library's function can differ from the library's own. */
cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
    return enqueue_copy(stream, compute, arguments[0], sizeof(double));
}

cudaError_t vgpuComputeGraph(cudaGraphExec_t *graph, double seconds) {
    *graph = malloc(sizeof **graph);
    (*graph)->seconds = seconds;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    return enqueue_copy(stream, compute, &graph->seconds, sizeof graph->seconds);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) { return cudaSuccess; }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                        unsigned long long *id, cudaGraph_t *graph, const cudaGraphNode_t **nodes,
                                        size_t *count) {
    return cudaStreamIsCapturing(stream, status);
}
