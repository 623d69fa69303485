/* Calls NCCL while it is being loaded: from a thread that it waits for, and through a copied address. */
#include <pthread.h>

int ncclGroupStart(void);

static int answer, (*volatile copy)(void);

static void *call(void *unused) {
    answer = ncclGroupStart();
    return 0;
}

__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    copy = ncclGroupStart;
    pthread_create(&thread, 0, call, 0);
    pthread_join(thread, 0);
}

int nccl(void) { return answer * 10 + copy(); }
