/* Views of NCCL 2.30.7's structures. To check one: gdb -batch -ex 'ptype /o NAME' libnccl.so.2 */
#pragma once

#include <stdint.h>

/* As a member of a union, puts a field at that offset. */
#define AT(offset, field)                                                                                              \
    struct {                                                                                                           \
        char before_##offset[offset];                                                                                  \
        field;                                                                                                         \
    }

enum { SLOTS = 8, TREE_ARITY = 3, NO_RANK = -1, STAMPS = 64 };

/* ncclConnFifo */
struct slot {
    int mode, offset;
    _Atomic long size;
    void *unused;
};
enum { SLOT_IS_AT_OFFSET = 1 };

/* ncclConnInfo */
union connection {
    AT(16, char *buffer);
    AT(48, _Atomic uint64_t *tail);
    AT(56, _Atomic uint64_t *head);
    AT(72, int slot_size);
    AT(96, struct slot *slots);
    AT(104, uint64_t step);
    char whole[152];
};

/* ncclDevChannelPeer */
struct peer {
    union connection send[2], receive[2];
};
enum { FOR_COLLECTIVES, FOR_EXCHANGES };

/* ncclDevChannel */
union channel {
    struct peer **peers;
    AT(8, int previous);
    AT(12, int next);
    AT(16, int *ring);
    AT(32, int position);
    AT(44, int parent);
    AT(48, int children[TREE_ARITY]);
    AT(360, uint64_t works_done);
};

/* ncclDevProfiler */
struct stamps {
    struct {
        _Atomic uint64_t work;
        uint64_t time;
    } of[STAMPS];
};

/* ncclKernelComm */
union communicator {
    int rank;
    AT(4, int ranks);
    AT(24, int buffer_size);
    AT(48, _Atomic int *is_aborted);
    AT(56, union channel *channels);
    AT(72, struct stamps *started);
    AT(80, struct stamps *completed);
};

/* ncclDevWorkBatch */
struct batch {
    uint32_t jump : 14, is_extended : 1, type : 2, function : 15, base;
    uint64_t works;
};
enum { EXCHANGE_BATCH, COLLECTIVE_BATCH };

/* ncclDevKernelArgs */
struct arguments {
    union communicator *comm;
    uint64_t channels;
    uint8_t is_in_fifo;
    uint32_t fifo_mask;
    char *fifo;
    struct batch batches[];
};

/* ncclDevWorkColl. Counts and chunks are those of the first, each middle and the last channel. */
union collective {
    struct {
        uint8_t first, last, warps, flags;
        int root;
    };
    AT(24, char *output);
    AT(32, char *input);
    AT(80, long counts[3]);
    AT(104, uint64_t chunks);
    char whole[128];
};
enum { COLLECTIVE_IS_PROFILED = 1 << 7, CHUNK_BITS = 21, CHUNK_GRAIN = 512 };

/* ncclDevWorkP2p. Each pair is indexed by a direction. */
struct exchange {
    char *data[2];
    long bytes[2];
    int peer[2];
    uint8_t channels, base, parts[2], chunk[2], flags;
};
enum direction { SEND, RECEIVE };
enum { EXCHANGE_IS_PROFILED = 1 << 6 };
