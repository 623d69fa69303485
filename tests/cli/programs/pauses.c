/* pauses MODE SECONDS: rank 0 holds the others up for that long in one way, and then the job ends well. */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static const char *mode;
static int seconds, value, sockets[2];
static char block[1 << 20];

static int is(const char *name) { return !strcmp(mode, name); }

static void spin(void) {
    for (time_t end = time(NULL) + seconds; time(NULL) <= end;) {}
}

/* A stack with this name in it is taken for a wait for a GPU. */
__attribute__((noipa)) void cudaStreamSynchronize(void) { spin(); }

/* With pauses, so that the few samples of a short test find the receiver asleep even on a crowded machine. */
static void *serve(void *unused) {
    while (send(sockets[0], block, 1 << 16, MSG_NOSIGNAL) > 0) usleep(10000);
    return unused;
}

static void stream(void) {
    static char into[sizeof block];
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    pthread_create(&(pthread_t){0}, NULL, serve, NULL);
    for (time_t end = time(NULL) + seconds; time(NULL) <= end;) recv(sockets[1], into, sizeof into, MSG_WAITALL);
    close(sockets[1]);
}

static void poll_for_orders(void) {
    for (time_t end = time(NULL) + seconds; time(NULL) <= end; usleep(50000))
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &value, MPI_STATUS_IGNORE);
}

static void *work_and_send(void *unused) {
    spin();
    MPI_Send(&seconds, 1, MPI_INT, 1, 1, MPI_COMM_WORLD);
    return unused;
}

int main(int argc, char **argv) {
    int rank, level;
    mode = argv[1], seconds = atoi(argv[2]);
    /* Nothing is left behind if the test is killed. */
    alarm(200);
    MPI_Init_thread(&argc, &argv, is("thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        if (is("sleep")) sleep(seconds);
        if (is("cpu")) spin();
        if (is("gpu")) cudaStreamSynchronize();
        if (is("poll")) poll_for_orders();
        if (is("stream")) stream();
        if (is("stop")) raise(SIGSTOP);
        if (is("silent-socket")) socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), recv(sockets[0], block, 1, 0);
        if (is("thread")) pthread_create(&(pthread_t){0}, NULL, work_and_send, NULL);
        if (is("thread") || is("deadlock")) MPI_Recv(&value, 1, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else MPI_Send(&value, 1, MPI_INT, 1, 1, MPI_COMM_WORLD);
    } else {
        MPI_Recv(&value, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (is("thread")) MPI_Send(&value, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
