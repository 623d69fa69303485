/* Work is expanded into lanes of moves. A lane runs in order, and lanes advance side by side. */
#pragma once

#include <stdbool.h>

#include "layouts.h"

#pragma GCC visibility push(hidden)

enum { NO_SUM = -1 };

/* Adds up `input` and a slot of each source, and puts that into `output` and a slot of each target.
 * Any of them may be absent. */
struct move {
    union connection *sources[TREE_ARITY + 1], *targets[TREE_ARITY + 1]; /* each ends with NULL */
    char *input, *output;
    long bytes;
    int steps;     /* how many slots it takes */
    int alignment; /* of its first slot */
    int sum;       /* an ncclDataType_t, or NO_SUM */
};

struct lane {
    struct move *moves;
    int count, done;
};

void append_move(struct lane *lane, struct move move);

/* Makes the moves whose data has arrived and that have room to send. Says whether there was one. */
bool advance_lane(struct lane *lane);

void clear_lane(struct lane *lane);

#pragma GCC visibility pop
