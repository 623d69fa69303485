#include "job.h"

#include <err.h>
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

int rank, ranks;
static const char *meeting;

void check(int result, const char *call) {
    if (result) errx(1, "rank %d: %s gave %d", rank, call, result);
}

void complete(ncclComm_t comm, ncclResult_t result, const char *call) {
    while (result == ncclInProgress) {
        sched_yield();
        CHECK(ncclCommGetAsyncError(comm, &result));
    }
    check(result, call);
}

void enter_job(void) {
    meeting = getenv("VGPU_MEETING");
    if (!meeting || !getenv("RANK") || !getenv("WORLD_SIZE")) errx(2, "start me with launch");
    rank = atoi(getenv("RANK"));
    ranks = atoi(getenv("WORLD_SIZE"));
    if (mkdir(meeting, 0700) && errno != EEXIST) err(1, "%s", meeting);
    setlinebuf(stdout);
}

static FILE *open_note(const char *name, int of_rank, const char *mode) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.%d", meeting, name, of_rank);
    return fopen(path, mode);
}

void publish(const char *name, const void *data, size_t size) {
    FILE *file = open_note(name, rank, "w");
    if (!file || !fwrite(data, size, 1, file) || fclose(file)) err(1, "cannot write %s in %s", name, meeting);
}

void look_up(const char *name, int from_rank, void *data, size_t size) {
    for (;;) {
        FILE *file = open_note(name, from_rank, "r");
        bool is_whole = file && fread(data, size, 1, file);
        if (file) fclose(file);
        if (is_whole) return;
        rest(0.05);
    }
}

ncclUniqueId agree_on_id(void) {
    ncclUniqueId id;
    if (rank == 0) {
        CHECK(ncclGetUniqueId(&id));
        publish("id", &id, sizeof id);
    }
    look_up("id", 0, &id, sizeof id);
    return id;
}

ncclComm_t join_world(ncclUniqueId id, bool is_blocking) {
    ncclComm_t comm;
    if (is_blocking) {
        CHECK(ncclCommInitRank(&comm, ranks, id, rank));
        return comm;
    }
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclResult_t result = ncclCommInitRankConfig(&comm, ranks, id, rank, &config);
    complete(comm, result, "ncclCommInitRankConfig");
    return comm;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

void rest(double seconds) {
    struct timespec left = {seconds, (seconds - (long)seconds) * 1e9};
    while (nanosleep(&left, &left)) {}
}
