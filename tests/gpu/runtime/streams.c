/* Streams and events. A stream is a thread with a queue, and an event is a position in one. */
#include "streams.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A launch into a stream with this many tasks waits, as on a real GPU. */
enum { DEPTH = 1024 };

struct task {
    void (*run)(void *);
    void *data;
    bool owns_data;
};

struct CUstream_st {
    struct task tasks[DEPTH];
    _Atomic uint64_t queued, done;
    bool is_started, is_destroyed;
    struct CUstream_st *next;
};

struct CUevent_st {
    cudaStream_t stream;
    uint64_t position;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

/* Streams are never freed, since events point at them. */
static struct CUstream_st default_stream;
static struct CUstream_st *_Atomic streams = &default_stream;

/* Real proxy threads and real waits spin. Here they sleep, unless VGPU_SPIN is set. */
static bool spins;

__attribute__((constructor)) static void read_settings(void) { spins = getenv("VGPU_SPIN") != NULL; }

/* Takes the place of libc's, with which NCCL's proxy spins. */
int sched_yield(void) { return spins ? syscall(SYS_sched_yield) : usleep(200); }

static cudaStream_t resolve(cudaStream_t stream) { return stream > cudaStreamPerThread ? stream : &default_stream; }

static struct CUevent_st end_of(cudaStream_t stream) {
    return (struct CUevent_st){resolve(stream), resolve(stream)->queued};
}

static bool is_reached(struct CUevent_st event) { return !event.stream || event.stream->done >= event.position; }

static void sleep_until(void *event) {
    pthread_mutex_lock(&lock);
    while (!is_reached(*(cudaEvent_t)event)) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

static cudaError_t wait_on_host(struct CUevent_st event) {
    while (spins && !is_reached(event)) sched_yield();
    sleep_until(&event);
    return cudaSuccess;
}

static void *run_stream(void *argument) {
    cudaStream_t stream = argument;
    pthread_setname_np(pthread_self(), "vgpu-stream");
    pthread_detach(pthread_self());
    pthread_mutex_lock(&lock);
    while (stream->done < stream->queued || !stream->is_destroyed) {
        if (stream->done == stream->queued) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        struct task task = stream->tasks[stream->done % DEPTH];
        pthread_mutex_unlock(&lock);
        task.run(task.data);
        if (task.owns_data) free(task.data);
        pthread_mutex_lock(&lock);
        stream->done++;
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static cudaError_t enqueue(cudaStream_t stream, struct task task) {
    stream = resolve(stream);
    pthread_mutex_lock(&lock);
    while (stream->queued - stream->done == DEPTH) {
        struct CUevent_st room = {stream, stream->done + 1};
        pthread_mutex_unlock(&lock);
        wait_on_host(room);
        pthread_mutex_lock(&lock);
    }
    pthread_t thread;
    if (!stream->is_started) stream->is_started = !pthread_create(&thread, NULL, run_stream, stream);
    stream->tasks[stream->queued % DEPTH] = task;
    stream->queued++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return stream->is_started ? cudaSuccess : cudaErrorLaunchOutOfResources;
}

cudaError_t enqueue_owned(cudaStream_t stream, void (*run)(void *), void *data) {
    return enqueue(stream, (struct task){run, data, .owns_data = true});
}

cudaError_t enqueue_copy(cudaStream_t stream, void (*run)(void *), const void *arguments, size_t size) {
    return enqueue_owned(stream, run, memcpy(malloc(size), arguments, size));
}

cudaError_t wait_for_stream(cudaStream_t stream) { return wait_on_host(end_of(stream)); }

cudaError_t wait_for_device(void) {
    for (cudaStream_t stream = streams; stream; stream = stream->next) wait_for_stream(stream);
    return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
    return enqueue(stream, (struct task){function, data, .owns_data = false});
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    *stream = calloc(1, sizeof **stream);
    pthread_mutex_lock(&lock);
    (*stream)->next = streams;
    streams = *stream;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    pthread_mutex_lock(&lock);
    stream->is_destroyed = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id) {
    *id = (uintptr_t)resolve(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    if (event->stream == resolve(stream) || is_reached(*event)) return cudaSuccess;
    return enqueue_copy(stream, sleep_until, event, sizeof *event);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return is_reached(end_of(stream)) ? cudaSuccess : cudaErrorNotReady; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return wait_for_stream(stream); }
cudaError_t cudaDeviceSynchronize(void) { return wait_for_device(); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    *event = calloc(1, sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    *event = end_of(stream);
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return is_reached(*event) ? cudaSuccess : cudaErrorNotReady; }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait_on_host(*event); }
