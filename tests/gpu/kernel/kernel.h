/* The stand-in for NCCL's GPU kernel: ring collectives, tree all-reduce, sends and receives, in the Simple protocol.
 *
 * It talks only through each connection's ring of slots, to NCCL's proxy thread or to a peer's kernel on the same
 * host, so it waits for its peers just as a real kernel does. */
#pragma once

#pragma GCC visibility push(hidden)

enum { KNOWN_NCCL_VERSION = 23007 };

/* NCCL's table from collective, operator, type, algorithm and protocol to a function's id. */
extern const int *nccl_function_ids;

/* Takes an ncclDevKernelArgs, and returns when its work is done or aborted. */
void run_nccl_kernel(void *arguments);

#pragma GCC visibility pop
