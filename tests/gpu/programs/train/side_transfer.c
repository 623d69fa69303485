/* Traffic between ranks that is not NCCL's: each exchanges data with both neighbours over plain TCP. */
#include <err.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "train.h"

enum { BYTES = 4 << 20 };

/* They stay open, as Gloo's do. */
static int to_next, to_previous;

static struct sockaddr_in own_address(void) {
    const char *name = getenv("NCCL_SOCKET_IFNAME") ?: "lo";
    struct ifaddrs *all;
    if (getifaddrs(&all)) err(1, "getifaddrs");
    for (struct ifaddrs *each = all; each; each = each->ifa_next) {
        if (!each->ifa_addr || each->ifa_addr->sa_family != AF_INET || strcmp(each->ifa_name, name)) continue;
        struct sockaddr_in address = *(struct sockaddr_in *)each->ifa_addr;
        freeifaddrs(all);
        return address;
    }
    errx(1, "%s has no IPv4 address", name);
}

static void connect_neighbours(void) {
    struct sockaddr_in address = own_address();
    struct sockaddr *generic = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, generic, size) || listen(listener, 1) || getsockname(listener, generic, &size)) err(1, "listen");
    publish("address", &address, size);

    look_up("address", (rank + 1) % ranks, &address, size);
    to_next = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(to_next, generic, size)) err(1, "connect");
    to_previous = accept(listener, NULL, NULL);
    if (to_previous < 0) err(1, "accept");
}

static void *send_to_both(void *data) {
    if (send(to_next, data, BYTES, 0) != BYTES || send(to_previous, data, BYTES, 0) != BYTES) err(1, "send");
    return NULL;
}

void exchange_over_tcp(void) {
    static char outgoing[BYTES], incoming[BYTES];
    connect_neighbours();
    pthread_t sender;
    CHECK(pthread_create(&sender, NULL, send_to_both, outgoing));
    if (recv(to_previous, incoming, BYTES, MSG_WAITALL) != BYTES || recv(to_next, incoming, BYTES, MSG_WAITALL) != BYTES)
        err(1, "recv");
    CHECK(pthread_join(sender, NULL));
}
