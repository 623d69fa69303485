/* Has the real UCX connect HOST with HOST ^ 1 over rc_mlx5 and send three messages. Ends once the file `stop` exists. */
#include "stand_in.h"

#include <fcntl.h>
#include <stdarg.h>
#include <uct/api/uct.h>

/* UCX reads the GID's type from a fixed place, for which the folder `sys` stands. */
int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    return openat(AT_FDCWD, path + !strncmp(path, "/sys/class/infiniband/", 22), flags, va_arg(rest, int));
}

struct address {
    char device[256], endpoint[256];
};

static struct address exchange(struct address own) {
    char name[32];
    sprintf(name, "address.%d", setting("HOST", 0));
    assert(write(open(name, O_WRONLY | O_CREAT, 0600), &own, sizeof own) == sizeof own);
    sprintf(name, "address.%d", setting("HOST", 0) ^ 1);
    for (int file, got = 0; got != sizeof own; close(file), usleep(10000)) got = read(file = open(name, O_RDONLY), &own, sizeof own);
    return own;
}

static uct_md_h open_adapter(void) {
    uct_component_h *components;
    unsigned count;
    assert(!uct_query_components(&components, &count));
    for (uct_component_attr_t about = {UCT_COMPONENT_ATTR_FIELD_NAME}; !uct_component_query(*components, &about) && strcmp(about.name, "ib");)
        assert(components++ && --count);
    uct_md_config_t *settings;
    uct_md_h adapter;
    assert(!uct_md_config_read(*components, NULL, NULL, &settings) && !uct_md_open(*components, "mlx5_0", settings, &adapter));
    return adapter;
}

int main(void) {
    uct_md_h adapter = open_adapter();
    ucs_async_context_t *async;
    uct_worker_h worker;
    assert(!ucs_async_context_create(UCS_ASYNC_MODE_POLL, &async) && !uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));

    uct_iface_params_t where = {.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
                                .open_mode = UCT_IFACE_OPEN_MODE_DEVICE, .mode.device = {"rc_mlx5", "mlx5_0:1"}};
    uct_iface_config_t *settings;
    uct_iface_h port;
    assert(!uct_md_iface_config_read(adapter, "rc_mlx5", NULL, NULL, &settings) && !uct_iface_open(adapter, worker, &where, settings, &port));

    uct_ep_h end;
    struct address own = {0};
    assert(!uct_ep_create(&(uct_ep_params_t){UCT_EP_PARAM_FIELD_IFACE, port}, &end));
    assert(!uct_iface_get_device_address(port, (void *)own.device) && !uct_ep_get_address(end, (void *)own.endpoint));
    struct address peer = exchange(own);
    assert(!uct_ep_connect_to_ep(end, (void *)peer.device, (void *)peer.endpoint));
    for (int message = 0; message < 3; message++) assert(!uct_ep_am_short(end, 0, 0, "", 0));
    while (access("stop", F_OK)) usleep(10000);
    uct_ep_destroy(end);
}
