/* Goes on using a plug-in while another thread holds the loader's list lock, and so does a child
 * that is forked meanwhile, in which the lock is never released. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static sem_t held;
static void *plug_in;

static int stay(struct dl_phdr_info *object, size_t size, void *unused) {
    sem_post(&held);
    return pause();
}

static void *hold(void *unused) { return dl_iterate_phdr(stay, 0), NULL; }

static void call(const char *name) { dprintf(1, "%d ", ((int (*)(void))dlsym(plug_in, name))()); }

int main(void) {
    pthread_t thread;
    int status;
    alarm(60);
    plug_in = dlopen("./uses1.so", RTLD_LAZY);
    call("verb");
    sem_init(&held, 0, 0);
    pthread_create(&thread, 0, hold, 0);
    sem_wait(&held);
    call("verb");
    if (!fork()) {
        alarm(30);
        call("verb"), call("nccl"), call("looked_up"), call("ncclGroupStart");
        _exit(0);
    }
    wait(&status);
    _exit(status != 0);
}
