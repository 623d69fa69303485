#include <err.h>
#include <string.h>
#include <sys/param.h>

#include "plans.h"

enum { PART_ALIGNMENT = 4096 };

/* It comes as a float of eight bits. */
static long chunk_size(uint8_t code) { return code < 8 ? code : (8L + code % 8) << (code / 8 - 1); }

void plan_exchange(struct lane *lane, const union communicator *comm, int channel, const struct exchange *work,
                   enum direction direction) {
    int part = (channel - work->base) & (work->channels - 1);
    if (part >= work->parts[direction]) return;
    if (work->flags & 1 << direction) errx(1, "vgpu: no stand-in for the LL protocol; set NCCL_P2P_LL_THRESHOLD=-1");

    long bytes = work->bytes[direction], share = roundup(howmany(bytes, work->parts[direction]), PART_ALIGNMENT);
    long at = MIN(part * share, bytes), end = MIN(at + share, bytes);
    if (work->peer[SEND] == comm->rank) {
        if (direction == SEND) memmove(work->data[RECEIVE] + at, work->data[SEND] + at, end - at);
        return;
    }

    long chunk = chunk_size(work->chunk[direction]);
    struct peer *peer = comm->channels[channel].peers[work->peer[direction]];
    /* An empty part takes a slot too. */
    do {
        struct move move = {.bytes = MIN(chunk, end - at), .steps = 1, .alignment = 1};
        if (direction == SEND) {
            move.input = work->data[SEND] + at;
            move.targets[0] = &peer->send[FOR_EXCHANGES];
        } else {
            move.sources[0] = &peer->receive[FOR_EXCHANGES];
            move.output = work->data[RECEIVE] + at;
        }
        append_move(lane, move);
        at += chunk;
    } while (at < end);
}
