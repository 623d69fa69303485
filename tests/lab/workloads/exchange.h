/* Ranks of an srun step find each other through files in their working directory, without MPI. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <unistd.h>

#include "workload.h"

static inline int slurm_number(const char *variable) {
    const char *value = getenv(variable);
    if (!value && getenv("OMPI_COMM_WORLD_RANK")) /* Under Open MPI's mpirun there is no step. */
        value = !strcmp(variable, "SLURM_PROCID")   ? getenv("OMPI_COMM_WORLD_RANK")
                : !strcmp(variable, "SLURM_NTASKS") ? getenv("OMPI_COMM_WORLD_SIZE")
                                                    : "0";
    if (!value) fail("%s is not set: start this program with srun", variable);
    return number(value);
}

/* Job ids start again with each boot; srun's port keeps an earlier boot's files apart. */
static inline void message_path(char path[PATH_MAX], const char *topic, int sender) {
    snprintf(path, PATH_MAX, ".%s-%d.%d.%d-%d", topic, slurm_number("SLURM_JOB_ID"),
             slurm_number("SLURM_STEP_ID"), slurm_number("SLURM_SRUN_COMM_PORT"), sender);
}

/* Leaves a message for one reader. The rename keeps it from being read half written. */
static inline void publish(const char *topic, const void *data, size_t bytes) {
    char path[PATH_MAX], draft[PATH_MAX + 8];
    message_path(path, topic, slurm_number("SLURM_PROCID"));
    snprintf(draft, sizeof draft, "%s.new", path);
    FILE *file = fopen(draft, "w");
    if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file) || rename(draft, path))
        fail("cannot write %s: %s", path, strerror(errno));
}

static inline bool try_collect(const char *topic, int sender, void *data, size_t bytes) {
    char path[PATH_MAX];
    message_path(path, topic, sender);
    FILE *file = fopen(path, "r");
    if (!file) return false;
    if (fread(data, 1, bytes, file) != bytes) fail("%s is too short", path);
    fclose(file);
    unlink(path);
    return true;
}

static inline void collect(const char *topic, int sender, void *data, size_t bytes) {
    while (!try_collect(topic, sender, data, bytes)) usleep(20000);
}
