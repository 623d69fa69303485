/* What the runtime's other files need of streams. */
#pragma once

#include <stddef.h>

#include "vgpu.h"

#pragma GCC visibility push(hidden)

/* Queues `run(data)`, and frees `data` afterwards. Waits while the stream is full. */
cudaError_t enqueue_owned(cudaStream_t stream, void (*run)(void *), void *data);

/* The same with a copy of the arguments, as a kernel launch makes. */
cudaError_t enqueue_copy(cudaStream_t stream, void (*run)(void *), const void *arguments, size_t size);

/* Unlike the CUDA calls, these put no "Synchronize" on the stack of a thread that waits in another call. */
cudaError_t wait_for_stream(cudaStream_t stream);
cudaError_t wait_for_device(void);

#pragma GCC visibility pop
