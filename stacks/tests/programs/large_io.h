// Threads that make large blocking calls without end, and count each that is cut short or fails.
// Between calls they compute, so that a thread just seen in user space may be in a call a moment later.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <termios.h>
#include <unistd.h>

enum { BLOCK = 4 << 20 };
enum call { WRITE, WRITEV, SEND, SENDMSG, RECV, RECVMSG, READ, GETRANDOM, DRAIN, EPOLL, SIGWAIT };

static struct flow {
    const char *name;
    enum call call;
    int fd;
    atomic_long calls;
} flows[16];
static int flow_count;
static atomic_long bad_calls;

static int is_whole(struct flow *flow, char *block) {
    struct iovec halves[] = {{block, BLOCK / 2}, {block + BLOCK / 2, BLOCK / 2}};
    struct msghdr message = {.msg_iov = halves, .msg_iovlen = 2};
    struct epoll_event event;
    sigset_t none;
    sigemptyset(&none);
    switch (flow->call) {
    case WRITE: return write(flow->fd, block, BLOCK) == BLOCK;
    case WRITEV: return writev(flow->fd, halves, 2) == BLOCK;
    case SEND: return send(flow->fd, block, BLOCK, 0) == BLOCK;
    case SENDMSG: return sendmsg(flow->fd, &message, 0) == BLOCK;
    case RECV: return recv(flow->fd, block, BLOCK, MSG_WAITALL) == BLOCK;
    case RECVMSG: return recvmsg(flow->fd, &message, MSG_WAITALL) == BLOCK;
    case READ: return read(flow->fd, block, BLOCK) == BLOCK;
    case GETRANDOM: return getrandom(block, BLOCK, 0) == BLOCK;
    case DRAIN: return read(flow->fd, block, BLOCK) > 0;
    case EPOLL: return epoll_wait(flow->fd, &event, 1, 1) == 0;
    default: return sigtimedwait(&none, NULL, &(struct timespec){0, 20000}) < 0 && errno == EAGAIN;
    }
}

static void *keep_calling(void *argument) {
    struct flow *flow = argument;
    for (char *block = calloc(1, BLOCK);; flow->calls++) {
        for (volatile int i = flow->call == DRAIN ? 0 : 20000; i > 0; i--) {}
        if (!is_whole(flow, block) && bad_calls++ < 10)
            fprintf(stderr, "cut short or failed: %s\n", flow->name);
    }
}

static void add_flow(const char *name, enum call call, int fd) {
    pthread_t thread;
    if (fd < 0)
        abort();
    flows[flow_count] = (struct flow){name, call, fd};
    pthread_create(&thread, NULL, keep_calling, &flows[flow_count++]);
}

static void start_large_io(void) {
    int ends[2];
    pipe(ends);
    add_flow("write to a pipe", WRITE, ends[1]);
    add_flow("read from a pipe", DRAIN, ends[0]);

    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    add_flow("send on a Unix socket", SEND, ends[1]);
    add_flow("recv on a Unix socket", RECV, ends[0]);

    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, length) || listen(listener, 1) ||
        getsockname(listener, (void *)&address, &length) || connect(client, (void *)&address, length))
        abort();
    add_flow("sendmsg on TCP", SENDMSG, client);
    add_flow("recvmsg on TCP", RECVMSG, accept(listener, NULL, NULL));

    int master = posix_openpt(O_RDWR | O_NOCTTY);
    unlockpt(master);
    add_flow("writev to a terminal", WRITEV, open(ptsname(master), O_RDWR | O_NOCTTY));
    add_flow("read from a terminal", DRAIN, master);

    add_flow("read from /dev/zero", READ, open("/dev/zero", O_RDONLY));
    add_flow("getrandom", GETRANDOM, 0);
    add_flow("epoll_wait", EPOLL, epoll_create1(0));
    add_flow("sigtimedwait", SIGWAIT, 0);
}

// Lets the calls that are under way end, so that each has been counted.
static long count_bad_calls(void) {
    for (int i = 0; i < flow_count; i++)
        for (long before = flows[i].calls; flows[i].calls == before;)
            usleep(1000);
    return bad_calls;
}
