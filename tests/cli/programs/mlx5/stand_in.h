/* What the stand-ins and the programs share beyond the real headers. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "layout.h"

static inline int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

/* Host N has the address 192.0.2.(N + 1), or with INFINIBAND the LID N + 1. */
static inline union ibv_gid gid_of(int host) { return (union ibv_gid){{[10] = 0xff, 0xff, 192, 0, 2, host + 1}}; }

/* Stands for the write to the adapter's register. Says whether the packets have arrived. */
int adapter_ring(uint32_t number);
extern _Atomic int adapter_is_answering;

struct endpoint {
    uint32_t number;
    struct mlx5dv_devx_obj *object;
    struct ibv_qp *qp;
    volatile uint32_t *doorbell;
    uint16_t posted;
};

enum way { BY_DEVX, BY_VERBS_AND_DEVX, BY_DC, BY_GPU };

/* The transport module's entry points. */
struct transport {
    void (*open)(void);
    struct endpoint *(*create)(enum way);
    void (*connect)(struct endpoint *, int host, uint32_t number);
    int (*post)(struct endpoint *);
    void (*reset)(struct endpoint *);
    void (*destroy)(struct endpoint *);
    void (*unmap_doorbells)(void);
    _Atomic int *is_answering;
};
