/* From NCCL's work to the moves of one channel, as in NCCL's src/device/. */
#pragma once

#include "moves.h"

#pragma GCC visibility push(hidden)

/* A tree reduces in one lane, and broadcasts in the other. */
enum { COLLECTIVE_LANES = 2 };

void plan_collective(struct lane lanes[COLLECTIVE_LANES], const union communicator *comm, int channel,
                     const union collective *work, int function_id);

void plan_exchange(struct lane *lane, const union communicator *comm, int channel, const struct exchange *work,
                   enum direction direction);

#pragma GCC visibility pop
