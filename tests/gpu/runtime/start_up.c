/* NCCL's threads spin on their sockets while they connect, which takes a minute where many share one core. So until
 * the first kernel, these take the place of libc's calls, and wait a moment whenever they come back with nothing. */
#include "start_up.h"

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>

enum { PAUSE_MILLISECONDS = 4 };

/* libc's other name for its own. */
int __poll(struct pollfd *descriptors, nfds_t count, int milliseconds);

static _Atomic bool has_started;

void end_start_up(void) { has_started = true; }

static ssize_t pause_if_empty(int socket, ssize_t result) {
    if (result < 0 && errno == EAGAIN && !has_started) {
        __poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, PAUSE_MILLISECONDS);
        errno = EAGAIN;
    }
    return result;
}

ssize_t recv(int socket, void *data, size_t size, int flags) {
    return pause_if_empty(socket, recvfrom(socket, data, size, flags, NULL, NULL));
}

int accept(int socket, __SOCKADDR_ARG address, socklen_t *size) {
    return pause_if_empty(socket, accept4(socket, address, size, 0));
}

int poll(struct pollfd *descriptors, nfds_t count, int milliseconds) {
    return __poll(descriptors, count, milliseconds == 0 && !has_started ? PAUSE_MILLISECONDS : milliseconds);
}
