/* An MPI job whose ranks connect all with all through the stand-in, and pass a token round until the
 * file `stop` exists. A token is passed on only if its post has arrived. WAY is an `enum way`.
 *
 * With RACE, a second thread instead destroys the queue pairs while the first is asking about one.
 * With INTERRUPT too, a signal handler in the first does so. */
#include "stand_in.h"

#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>

static struct transport *transport;
static struct endpoint *ends[4];
static int rank, size;
static _Atomic int is_destroyed;

static void *destroy_all(void *during_a_query) {
    while (during_a_query && !*transport->is_answering) usleep(1000);
    for (int peer = 0; peer < size; peer++)
        if (peer != rank) transport->destroy(ends[peer]);
    is_destroyed = 1;
    return NULL;
}

static void clean_up(int signal) { destroy_all(NULL); }

static void pass_tokens(void) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, stop = 0;
    for (int round = 0; !stop; round++, usleep(20000)) {
        if (rank) MPI_Recv(&stop, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else stop = !access("stop", F_OK);
        assert(transport->post(ends[previous]));
        if (transport->post(ends[next])) MPI_Send(&stop, 1, MPI_INT, next, 0, MPI_COMM_WORLD);
        else MPI_Recv(&stop, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (!rank) MPI_Recv(&stop, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    /* MPICH has loaded the real libmlx5 too, so the shim could not tell where lazy calls would go. */
    transport = dlsym(dlopen("./transport.so", RTLD_NOW | RTLD_LOCAL), "transport");
    transport->open();

    uint32_t own[4], theirs[4];
    for (int peer = 0; peer < size; peer++)
        if (peer != rank) own[peer] = (ends[peer] = transport->create(setting("WAY", BY_DEVX)))->number;
    MPI_Alltoall(own, 1, MPI_UINT32_T, theirs, 1, MPI_UINT32_T, MPI_COMM_WORLD);
    for (int peer = 0; peer < size; peer++)
        if (peer != rank) transport->connect(ends[peer], peer, theirs[peer]);
    /* UCX makes these whether or not it will use them. */
    transport->connect(transport->create(BY_DC), -1, 0);

    if (getenv("RACE")) {
        pthread_t thread;
        if (getenv("INTERRUPT")) signal(SIGWINCH, clean_up);
        else pthread_create(&thread, NULL, destroy_all, "");
        for (int found; !is_destroyed; usleep(1000)) MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    } else {
        pass_tokens();
        destroy_all(NULL);
    }
    return MPI_Finalize();
}
