/* Prints the number of each signal that it gets, and ends at SIGTERM. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    sigset_t wanted;
    sigfillset(&wanted);
    sigdelset(&wanted, SIGTSTP);
    sigdelset(&wanted, SIGCONT);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    dprintf(1, "ready\n");
    for (int signal = 0; signal != SIGTERM;)
        if (!sigwait(&wanted, &signal)) dprintf(1, "%d\n", signal);
    return 7;
}
