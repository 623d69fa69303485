/* What all workloads share: messages, arguments, memory and time. */
#pragma once

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* One line in one write, since scenarios wait for lines and ranks share the stream. */
static inline void write_line(FILE *stream, const char *format, va_list arguments) {
    char line[1024];
    vsnprintf(line, sizeof line - 1, format, arguments);
    fputs(strcat(line, "\n"), stream);
    fflush(stream);
}

__attribute__((format(printf, 1, 2))) static inline void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(stdout, format, arguments);
    va_end(arguments);
}

__attribute__((format(printf, 1, 2), noreturn)) static inline void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(stderr, format, arguments);
    va_end(arguments);
    exit(1);
}

/* Scenarios wait for this line before they inject a fault. */
static inline void announce_running(int rank) {
    if (rank == 0) say("running");
}

static inline double number(const char *text) {
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0)) fail("'%s' is not a number of zero or more", text);
    return value;
}

/* Zeroed and aligned to a page. */
static inline void *allocate(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, 4096, bytes)) fail("cannot allocate %zu bytes", bytes);
    return memset(memory, 0, bytes);
}

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}
