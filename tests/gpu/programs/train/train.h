/* The parts of a training-like job. */
#pragma once

#include "options.h"
#include "programs/job.h"

static const double FOR_EVER = 1e6;

/* collectives.c */
void set_up_collectives(ncclComm_t world, cudaStream_t stream);
/* Those of one step. `mistake` is the mode, if it applies to this rank and step. */
void run_collectives(enum mode mistake);
/* From another thread. The main thread stops at its next collective. */
void abort_collectives(void);
void end_collectives(void);

/* loader.c */
void start_loader_process(void);
void load_data(double seconds);
void read_checkpoint(double seconds);

/* logger.c */
void start_logger(void);

/* side_transfer.c */
void exchange_over_tcp(void);

/* watchdog.c */
void start_watchdog(void);
/* Has the watchdog wait for what the stream holds now. */
void watch(cudaStream_t stream);
