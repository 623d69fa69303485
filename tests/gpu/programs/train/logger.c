/* A thread that logs metrics, and goes on when the job hangs. */
#include <err.h>
#include <pthread.h>
#include <stdio.h>

#include "train.h"

static const double PERIOD_SECONDS = 1;

static void copy_file(const char *path, FILE *log) {
    char text[4096];
    FILE *file = fopen(path, "r");
    if (!file) err(1, "%s", path);
    fwrite(text, 1, fread(text, 1, sizeof text, file), log);
    fclose(file);
}

static void *log_metrics(void *log) {
    pthread_setname_np(pthread_self(), "logger");
    for (;; rest(PERIOD_SECONDS)) {
        copy_file("/proc/self/stat", log);
        copy_file("/proc/meminfo", log);
        fflush(log);
    }
    return NULL;
}

void start_logger(void) {
    char name[32];
    snprintf(name, sizeof name, "metrics.%d", rank);
    FILE *log = fopen(name, "w");
    if (!log) err(1, "%s", name);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, log_metrics, log));
}
