#include "moves.h"

#include <nccl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { GROWTH = 64 };

void append_move(struct lane *lane, struct move move) {
    if (lane->count % GROWTH == 0) lane->moves = realloc(lane->moves, (lane->count + GROWTH) * sizeof move);
    lane->moves[lane->count++] = move;
}

void clear_lane(struct lane *lane) {
    free(lane->moves);
    *lane = (struct lane){0};
}

static char *current_slot(const union connection *connection) {
    int index = connection->step % SLOTS;
    if (connection->slots && connection->slots[index].mode == SLOT_IS_AT_OFFSET)
        return connection->buffer + connection->slots[index].offset;
    return connection->buffer + index * connection->slot_size;
}

#define ADD(Type)                                                                                                      \
    for (size_t i = 0; i < bytes / sizeof(Type); i++) ((Type *)to)[i] = ((const Type *)one)[i] + ((const Type *)other)[i]

/* Other operators and types move the right bytes, but leave wrong values. */
static void add(int type, void *to, const void *one, const void *other, size_t bytes) {
    switch (type) {
    case ncclInt32: ADD(uint32_t); break;
    case ncclInt64: ADD(uint64_t); break;
    case ncclFloat32: ADD(float); break;
    case ncclFloat64: ADD(double); break;
    default: memmove(to, one, bytes);
    }
}

static bool is_ready(const struct move *move) {
    for (union connection *const *each = move->sources; *each; each++) {
        union connection *source = *each;
        source->step = roundup(source->step, move->alignment);
        if (*source->tail < source->step + move->steps) return false;
    }
    for (union connection *const *each = move->targets; *each; each++) {
        union connection *target = *each;
        target->step = roundup(target->step, move->alignment);
        if (*target->head + SLOTS < target->step + move->steps) return false;
    }
    return true;
}

static void combine(const struct move *move, char *result) {
    const char *so_far = move->input;
    for (union connection *const *source = move->sources; *source; source++) {
        if (so_far) add(move->sum, result, current_slot(*source), so_far, move->bytes);
        so_far = so_far ? result : current_slot(*source);
    }
    if (so_far != result) memmove(result, so_far, move->bytes);
}

static void make(const struct move *move) {
    char *result = move->output ?: current_slot(move->targets[0]);
    combine(move, result);
    for (union connection *const *each = move->targets; *each; each++) {
        union connection *target = *each;
        if (current_slot(target) != result) memcpy(current_slot(target), result, move->bytes);
        if (target->slots) target->slots[target->step % SLOTS].size = move->bytes;
        target->step += move->steps;
        *target->tail = target->step;
    }
    for (union connection *const *each = move->sources; *each; each++) {
        union connection *source = *each;
        source->step += move->steps;
        *source->head = source->step;
    }
}

bool advance_lane(struct lane *lane) {
    int before = lane->done;
    while (lane->done < lane->count && is_ready(&lane->moves[lane->done])) make(&lane->moves[lane->done++]);
    return lane->done > before;
}
