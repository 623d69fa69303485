/* What the stand-in offers beyond libibverbs. */
#pragma once

#include <infiniband/verbs.h>

/* Each call of the data path leaves this in errno. */
enum { STAND_IN_ERRNO = 1234 };

/* The arguments of this thread's last ibv_wr_* call, after the queue pair. */
extern __thread uint64_t stand_in_arguments[5] __attribute__((tls_model("initial-exec")));

void stand_in_complete(struct ibv_cq *cq, struct ibv_wc completion);
