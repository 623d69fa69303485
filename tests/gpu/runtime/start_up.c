/* NCCL's threads spin on their sockets while they connect, which takes a minute where many share one core. So until
 * the first kernel, these take the place of libc's calls, and pause whenever they come back with nothing. */
#include "start_up.h"

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PAUSE_MICROSECONDS = 1000 };

static _Atomic bool has_started;

void end_start_up(void) { has_started = true; }

ssize_t recv(int socket, void *data, size_t size, int flags) {
    ssize_t received = recvfrom(socket, data, size, flags, NULL, NULL);
    if (received < 0 && errno == EAGAIN && !has_started) {
        usleep(PAUSE_MICROSECONDS);
        errno = EAGAIN;
    }
    return received;
}

/* libc's other name for its own. */
int __poll(struct pollfd *descriptors, nfds_t count, int milliseconds);

int poll(struct pollfd *descriptors, nfds_t count, int milliseconds) {
    return __poll(descriptors, count, milliseconds == 0 && !has_started ? PAUSE_MICROSECONDS / 1000 : milliseconds);
}
