/* NCCL's own InfiniBand transport, of the present release or of 2.18. */
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>

#include "workload.h"

/* The start of NCCL's table of a network transport, version 12. Each function returns 0 on success. */
struct transport {
    const char *name;
    int (*init)(void **context, uint64_t communicator, int *traffic_class, void *logger, void *profiler);
    void *devices, *get_properties;
    int (*listen)(void *context, int device, void *handle, void **listener);
    int (*connect)(void *context, int device, void *handle, void **sender, void **offload);
    int (*accept)(void *listener, void **receiver, void **offload);
    int (*register_memory)(void *end, void *data, size_t bytes, int kind, void **key);
    void *register_dma_buffer, *deregister_memory;
    int (*send)(void *sender, void *data, size_t bytes, int tag, void *key, void *profile, void **request);
    int (*receive)(void *receiver, int count, void **data, size_t *bytes, int *tags, void **keys,
                   void **profiles, void **request);
    void *flush;
    int (*test)(void *request, int *done, int *bytes);
};

/* The same in version 6. */
static const struct {
    const char *name;
    int (*init)(void *logger);
    void *devices, *get_properties;
    int (*listen)(int device, void *handle, void **listener);
    int (*connect)(int device, void *handle, void **sender);
    int (*accept)(void *listener, void **receiver);
    int (*register_memory)(void *end, void *data, int bytes, int kind, void **key);
    void *register_dma_buffer, *deregister_memory;
    int (*send)(void *sender, void *data, int bytes, int tag, void *key, void **request);
    int (*receive)(void *receiver, int count, void **data, int *bytes, int *tags, void **keys, void **request);
    void *flush;
    int (*test)(void *request, int *done, int *bytes);
} *version_6;

/* The table is a local symbol, so the lab's set-up looks its offset up. */
static inline const void *load_table(const char *path, uintptr_t offset) {
    struct link_map *map;
    void *library = dlopen(path, RTLD_NOW);
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map)) fail("%s", dlerror());
    return (const void *)(map->l_addr + offset);
}

static inline const struct transport *load_transport(void) {
    return load_table("/opt/nccl/libnccl.so.2", NCCL_TABLE_OFFSET);
}

/* These drop the arguments that came after version 6. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
static int old_init(void **context, uint64_t communicator, int *traffic_class, void *logger, void *profiler) {
    return version_6->init(logger);
}

static int old_listen(void *context, int device, void *handle, void **listener) {
    return version_6->listen(device, handle, listener);
}

static int old_connect(void *context, int device, void *handle, void **sender, void **offload) {
    return version_6->connect(device, handle, sender);
}

static int old_accept(void *listener, void **receiver, void **offload) { return version_6->accept(listener, receiver); }

static int old_register_memory(void *end, void *data, size_t bytes, int kind, void **key) {
    return version_6->register_memory(end, data, bytes, kind, key);
}

static int old_send(void *sender, void *data, size_t bytes, int tag, void *key, void *profile, void **request) {
    return version_6->send(sender, data, bytes, tag, key, request);
}

static int old_receive(void *receiver, int count, void **data, size_t *bytes, int *tags, void **keys,
                       void **profiles, void **request) {
    if (count != 1) fail("only one receive at a time is adapted");
    return version_6->receive(receiver, count, data, &(int){*bytes}, tags, keys, request);
}
#pragma GCC diagnostic pop

static inline const struct transport *load_old_transport(void) {
    static struct transport adapted = {
        .init = old_init,
        .listen = old_listen,
        .connect = old_connect,
        .accept = old_accept,
        .register_memory = old_register_memory,
        .send = old_send,
        .receive = old_receive,
    };
    unsigned long offset;
    FILE *file = fopen("/opt/stacks/nccl/table-offset", "r");
    if (!file || fscanf(file, "%lx", &offset) != 1) fail("NCCL 2.18 is missing: run `lab setup --stacks`");
    fclose(file);
    version_6 = load_table("/opt/stacks/nccl/libnccl.so.2", offset);
    adapted.test = version_6->test;
    return &adapted;
}
