/* Where a rank's CPU spends its own time: on data from a loader, and on a checkpoint. */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "train.h"

/* PyTorch's DataLoader looks after its workers this often. */
enum { POLL_MILLISECONDS = 5000 };

static bool has_loader_process;
static int requests[2], batches[2];

static void serve_batches(void) {
    double seconds;
    while (read(requests[0], &seconds, sizeof seconds) == sizeof seconds) {
        rest(seconds);
        if (write(batches[1], "", 1) != 1) break;
    }
    _exit(0);
}

void start_loader_process(void) {
    if (pipe(requests) || pipe(batches)) err(1, "pipe");
    pid_t child = fork();
    if (child < 0) err(1, "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(requests[1]);
        serve_batches();
    }
    has_loader_process = true;
}

void load_data(double seconds) {
    if (!has_loader_process) return rest(seconds);
    char batch;
    if (write(requests[1], &seconds, sizeof seconds) != sizeof seconds) err(1, "cannot reach the loader");
    while (poll(&(struct pollfd){.fd = batches[0], .events = POLLIN}, 1, POLL_MILLISECONDS) < 1) {}
    if (read(batches[0], &batch, 1) != 1) err(1, "cannot read from the loader");
}

/* The program's own file stands for it. */
void read_checkpoint(double seconds) {
    static char part[1 << 16];
    int file = open("/proc/self/exe", O_RDONLY);
    for (double end = now() + seconds; now() < end; rest(0.005))
        if (pread(file, part, sizeof part, 0) <= 0) err(1, "cannot read the checkpoint");
    close(file);
}
