/* reaper [WORD]: a subreaper that uses NCCL and then waits for all of its children.
 * With a word, a child has used NCCL first, and stays until the subreaper has. */
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

int ncclGroupStart(void);

int main(int argc, char **argv) {
    int ends[2];
    char byte;
    alarm(60);
    if (getpid() != 1) prctl(PR_SET_CHILD_SUBREAPER, 1);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (argc > 1 && !fork()) {
        ncclGroupStart();
        _exit(write(ends[1], "", 1) != read(ends[1], &byte, 1));
    }
    if (argc > 1 && read(ends[0], &byte, 1) != 1) return 1;
    ncclGroupStart();
    if (write(ends[0], "", 1) != 1) return 1;
    while (wait(0) > 0) {}
    printf("reaped ");
    return 0;
}
