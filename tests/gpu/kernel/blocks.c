/* A kernel has one block for each channel, which runs that channel's batches of work in turn. */
#include <err.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "kernel.h"
#include "plans.h"

enum { MOST_CHANNELS = 64, MOST_WORKS = 64 };
enum { PAUSE_STEP_MICROSECONDS = 50, LONGEST_PAUSE_MICROSECONDS = 2000 };

struct block {
    const struct arguments *arguments;
    int channel;
    const struct batch *next;
    /* The rest describes the batch that it runs. */
    bool is_running;
    int works, lane_count;
    uint64_t profiled; /* a bit for each work */
    struct lane lanes[2 * MOST_WORKS];
};

/* NCCL's proxy turns these into the profiler's KernelCh events. */
static void stamp(const struct block *block, struct stamps *table) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    for (int i = 0; i < block->works; i++) {
        if (!(block->profiled >> i & 1)) continue;
        uint64_t work = block->arguments->comm->channels[block->channel].works_done + 1 + i;
        table[block->channel].of[work % STAMPS].time = now.tv_sec * 1000000000ul + now.tv_nsec;
        table[block->channel].of[work % STAMPS].work = work;
    }
}

/* Byte by byte, since a work may wrap around the FIFO's end. */
static void load_work(const struct arguments *arguments, const struct batch *batch, int index, void *work, size_t size) {
    for (size_t i = 0, at = batch->base + index * size; i < size; i++, at++)
        ((char *)work)[i] = arguments->is_in_fifo ? arguments->fifo[at & arguments->fifo_mask] : ((char *)arguments)[at];
}

static void add_work(struct block *block, const struct batch *batch, int index) {
    const union communicator *comm = block->arguments->comm;
    bool is_profiled;
    if (block->works == MOST_WORKS) errx(1, "vgpu: a batch has more than %d works", MOST_WORKS);
    if (batch->type == COLLECTIVE_BATCH) {
        union collective work;
        load_work(block->arguments, batch, index, &work, sizeof work);
        is_profiled = work.flags & COLLECTIVE_IS_PROFILED;
        plan_collective(block->lanes, comm, block->channel, &work, batch->function);
        block->lane_count = COLLECTIVE_LANES;
    } else if (batch->type == EXCHANGE_BATCH) {
        struct exchange work;
        load_work(block->arguments, batch, index, &work, sizeof work);
        is_profiled = work.flags & EXCHANGE_IS_PROFILED;
        plan_exchange(&block->lanes[block->lane_count++], comm, block->channel, &work, SEND);
        plan_exchange(&block->lanes[block->lane_count++], comm, block->channel, &work, RECEIVE);
    } else {
        errx(1, "vgpu: no stand-in for work of type %d; try NCCL_ALLGATHERV_ENABLE=0", batch->type);
    }
    block->profiled |= (uint64_t)is_profiled << block->works++;
}

static void begin_batch(struct block *block) {
    block->works = block->lane_count = block->profiled = 0;
    const struct batch *batch;
    do {
        batch = block->next;
        for (int index = 0; index < MOST_WORKS; index++)
            if (batch->works >> index & 1) add_work(block, batch, index);
        block->next = batch->jump ? batch + batch->jump : NULL;
    } while (batch->is_extended);
    block->is_running = true;
    stamp(block, block->arguments->comm->started);
}

/* Also after an abort, as in the real kernel. */
static void end_batch(struct block *block) {
    union communicator *comm = block->arguments->comm;
    stamp(block, comm->completed);
    comm->channels[block->channel].works_done += block->works;
    for (int i = 0; i < block->lane_count; i++) clear_lane(&block->lanes[i]);
    block->is_running = false;
}

static bool is_finished(const struct block *block) { return !block->is_running && !block->next; }

/* Says whether anything happened. */
static bool advance_block(struct block *block) {
    if (!block->is_running) begin_batch(block);
    if (*block->arguments->comm->is_aborted) {
        end_batch(block);
        block->next = NULL;
        return true;
    }
    bool has_moved = false, is_waiting = false;
    for (struct lane *lane = block->lanes; lane < block->lanes + block->lane_count; lane++) {
        has_moved |= advance_lane(lane);
        is_waiting |= lane->done < lane->count;
    }
    if (!is_waiting) end_batch(block);
    return has_moved || !is_waiting;
}

void run_nccl_kernel(void *data) {
    const struct arguments *arguments = data;
    struct block *blocks = calloc(__builtin_popcountl(arguments->channels), sizeof *blocks);
    int count = 0;
    for (int channel = 0; channel < MOST_CHANNELS; channel++) {
        if (!(arguments->channels >> channel & 1)) continue;
        blocks[count] = (struct block){.arguments = arguments, .channel = channel, .next = &arguments->batches[count]};
        count++;
    }

    /* It sleeps while it waits, since a real kernel takes none of the CPU's time. */
    for (int left = count, pause = 0; left;) {
        bool has_moved = false;
        for (struct block *block = blocks; block < blocks + count; block++) {
            if (is_finished(block)) continue;
            has_moved |= advance_block(block);
            left -= is_finished(block);
        }
        pause = has_moved ? 0 : MIN(pause + PAUSE_STEP_MICROSECONDS, LONGEST_PAUSE_MICROSECONDS);
        if (pause) usleep(pause);
    }
    free(blocks);
}
