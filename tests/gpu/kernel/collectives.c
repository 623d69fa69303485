#include <err.h>
#include <stddef.h>
#include <sys/param.h>

#include "kernel.h"
#include "plans.h"

const int *nccl_function_ids;

/* In the order of NCCL's table. */
enum kind { ALL_GATHER, BROADCAST, ALL_GATHER_V, ALL_REDUCE, REDUCE, REDUCE_SCATTER, KINDS };
enum { OPERATORS = 5, TYPES = 12, PROTOCOLS = 3, SIMPLE = 2 };

struct function {
    enum kind kind;
    bool is_tree;
    int width, sum;
};

/* One channel's share of a collective. Sizes are in bytes. */
struct share {
    const union communicator *comm;
    const union channel *channel;
    const union collective *work;
    struct function function;
    long start, size, chunk;
    long total; /* of all channels */
};

/* What a rank does with one chunk as it passes. */
struct hop {
    bool receives, sends, reads, writes;
    long from, to, bytes;
};

/* After row 0, the table has rows by kind, operator, type, algorithm and protocol. The first operator is the sum. */
static struct function decode(int id) {
    static const int algorithms[KINDS] = {4, 1, 1, 6, 1, 4}, widths[TYPES] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    const int *row = nccl_function_ids + 1;
    for (enum kind kind = 0; kind < KINDS; kind++) {
        int variants = kind >= ALL_REDUCE ? OPERATORS * TYPES : 1;
        for (int variant = 0; variant < variants; variant++, row += algorithms[kind] * PROTOCOLS) {
            /* All-reduce's first algorithm is the tree, and its second the ring. The others begin with the ring. */
            bool is_first = row[SIMPLE] == id, has_tree = kind == ALL_REDUCE;
            if (is_first || (has_tree && row[PROTOCOLS + SIMPLE] == id))
                return (struct function){kind, has_tree && is_first, widths[variant % TYPES],
                                         variant < TYPES ? variant : NO_SUM};
        }
    }
    errx(1, "vgpu: no stand-in for kernel function %d; set NCCL_ALGO and NCCL_PROTO as launch does", id);
}

static union connection *from_rank(const struct share *share, int rank) {
    return rank == NO_RANK ? NULL : &share->channel->peers[rank]->receive[FOR_COLLECTIVES];
}

static union connection *to_rank(const struct share *share, int rank) {
    return rank == NO_RANK ? NULL : &share->channel->peers[rank]->send[FOR_COLLECTIVES];
}

static bool is_chain(enum kind kind) { return kind == BROADCAST || kind == REDUCE; }

static int hop_count(enum kind kind, int ranks) {
    if (is_chain(kind)) return 1;
    return kind == ALL_REDUCE ? 2 * ranks - 1 : ranks;
}

static struct hop ring_hop(const struct share *share, long done, long chunk, int index) {
    const union channel *channel = share->channel;
    enum kind kind = share->function.kind;
    int ranks = share->comm->ranks, root = share->work->root;
    bool is_root = share->comm->rank == root;
    long offset = done + (kind == ALL_REDUCE ? (channel->position + 2 * ranks - 1 - index) % ranks * chunk : 0);
    struct hop hop = {
        .receives = index > 0,
        .sends = index < hop_count(kind, ranks) - 1,
        .reads = true,
        .writes = true,
        .from = share->start + offset,
        .to = share->start + offset,
        .bytes = MAX(0, MIN(chunk, share->size - offset)),
    };
    switch (kind) {
    case ALL_REDUCE:
        hop.reads = index < ranks;
        hop.writes = index >= ranks - 1;
        break;
    case ALL_GATHER:
        hop.reads = index == 0;
        hop.to += channel->ring[(ranks - index) % ranks] * share->total;
        break;
    case REDUCE_SCATTER:
        hop.writes = !hop.sends;
        hop.from += channel->ring[ranks - 1 - index] * share->total;
        break;
    case BROADCAST:
        hop.receives = !is_root;
        hop.sends = channel->next != root;
        hop.reads = is_root;
        break;
    case REDUCE:
        hop.receives = channel->previous != root;
        hop.sends = !is_root;
        hop.writes = is_root;
        break;
    default: errx(1, "vgpu: no stand-in for collective %d", kind);
    }
    return hop;
}

/* The proxy counts on one slot for a chunk in a chain, and otherwise on two slices of two slots, even if empty. */
static void append_hop(struct lane *lane, const struct share *share, struct hop hop) {
    int slices = is_chain(share->function.kind) ? 1 : 2, steps = slices;
    long least = share->comm->buffer_size / SLOTS / 16;
    long slice = MAX(roundup(howmany(hop.bytes, slices), 16 * share->function.width), least);
    for (int i = 0; i < slices; i++) {
        struct move move = {
            .sources = {hop.receives ? from_rank(share, share->channel->previous) : NULL},
            .targets = {hop.sends ? to_rank(share, share->channel->next) : NULL},
            .input = hop.reads ? share->work->input + hop.from + i * slice : NULL,
            .output = hop.writes ? share->work->output + hop.to + i * slice : NULL,
            .bytes = MAX(0, MIN(slice, hop.bytes - i * slice)),
            .steps = steps,
            .alignment = i == 0 ? slices * steps : 1,
            .sum = share->function.sum,
        };
        append_move(lane, move);
    }
}

static void plan_ring(struct lane *lane, const struct share *share) {
    int ranks = share->comm->ranks, chunks_per_round = share->function.kind == ALL_REDUCE ? ranks : 1;
    for (long done = 0, chunk = share->chunk; done < share->size; done += chunks_per_round * chunk) {
        long left = share->size - done;
        if (left < chunks_per_round * chunk) chunk = roundup(howmany(left, chunks_per_round), 16);
        for (int index = 0; index < hop_count(share->function.kind, ranks); index++)
            append_hop(lane, share, ring_hop(share, done, chunk, index));
    }
}

static void plan_tree(struct lane lanes[COLLECTIVE_LANES], const struct share *share) {
    const union channel *channel = share->channel;
    for (long done = 0; done < share->size; done += share->chunk) {
        long bytes = MIN(share->chunk, share->size - done);
        struct move up = {.bytes = bytes, .steps = 1, .alignment = 1, .sum = share->function.sum}, down = up;
        up.input = share->work->input + share->start + done;
        down.output = share->work->output + share->start + done;
        up.targets[0] = to_rank(share, channel->parent);
        down.sources[0] = from_rank(share, channel->parent);
        for (int i = 0; i < TREE_ARITY; i++) {
            up.sources[i] = from_rank(share, channel->children[i]);
            down.targets[i] = to_rank(share, channel->children[i]);
        }
        if (channel->parent == NO_RANK) {
            /* The root turns each chunk round in one move. */
            up.output = down.output;
            for (int i = 0; i < TREE_ARITY; i++) up.targets[i] = down.targets[i];
        } else {
            append_move(&lanes[1], down);
        }
        append_move(&lanes[0], up);
    }
}

void plan_collective(struct lane lanes[COLLECTIVE_LANES], const union communicator *comm, int channel,
                     const union collective *work, int function_id) {
    struct function function = decode(function_id);
    const long *counts = work->counts;
    int place = channel == work->first ? 0 : channel == work->last ? 2 : 1;
    long before = place ? counts[0] + (channel - work->first - 1) * counts[1] : 0;
    struct share share = {
        .comm = comm,
        .channel = &comm->channels[channel],
        .work = work,
        .function = function,
        .start = before * function.width,
        .size = counts[place] * function.width,
        .chunk = (work->chunks >> CHUNK_BITS * place) % (1 << CHUNK_BITS) * CHUNK_GRAIN,
        .total = (counts[0] + (work->last - work->first - 1) * counts[1] + counts[2]) * function.width,
    };
    if (function.is_tree) plan_tree(lanes, &share);
    else plan_ring(&lanes[0], &share);
}
