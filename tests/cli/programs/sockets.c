/* sockets ROLE: two ranks that talk over plain TCP on loopback. They meet through the file `port`.
 * A server (read, deaf or full) ends when the file `done` appears, and so does a client (send, flood or dial). */
#include <arpa/inet.h>
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char buffer[100000];

static void await(const char *file) {
    while (access(file, F_OK)) usleep(10000);
}

static void serve(const char *role) {
    /* One that takes both families shows its IPv4 peers as mapped addresses. */
    struct sockaddr_in6 six = {.sin6_family = AF_INET6};
    struct sockaddr_in four = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    inet_pton(AF_INET6, "::ffff:127.0.0.1", &six.sin6_addr);
    int listener = socket(AF_INET6, SOCK_STREAM, 0);
    if (bind(listener, (void *)&six, sizeof six)) {
        listener = socket(AF_INET, SOCK_STREAM, 0);
        assert(!bind(listener, (void *)&four, sizeof four));
    }
    socklen_t size = sizeof six;
    assert(!listen(listener, 0) && !getsockname(listener, (void *)&six, &size));
    FILE *file = fopen("port.new", "w");
    fprintf(file, "%d", ntohs(six.sin6_port));
    fclose(file);
    rename("port.new", "port");
    if (!strcmp(role, "full")) return;

    int peer = accept(listener, NULL, NULL);
    if (!strcmp(role, "deaf")) return;
    for (int round = 0; round < 20; round++) assert(recv(peer, buffer, sizeof buffer, MSG_WAITALL) == sizeof buffer);
    puts("received");
    fflush(stdout);
}

static int dial(int flags) {
    int port, peer = socket(AF_INET, SOCK_STREAM | flags, 0);
    await("port");
    assert(fscanf(fopen("port", "r"), "%d", &port) == 1);
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    assert(!connect(peer, (void *)&address, sizeof address) || flags);
    return peer;
}

int main(int argc, char **argv) {
    assert(argc == 2);
    if (!strcmp(argv[1], "send")) {
        int peer = dial(0);
        for (int round = 0; round < 20; round++, usleep(150000)) send(peer, buffer, sizeof buffer, 0);
    } else if (!strcmp(argv[1], "flood")) {
        for (int peer = dial(0); access("done", F_OK); usleep(1000)) send(peer, buffer, sizeof buffer, MSG_DONTWAIT | MSG_NOSIGNAL);
    } else if (!strcmp(argv[1], "dial")) {
        dial(0); /* fills the backlog */
        dial(SOCK_NONBLOCK);
    } else {
        serve(argv[1]);
    }
    await("done");
}
