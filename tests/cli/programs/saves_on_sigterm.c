/* On SIGTERM, writes checkpoints to a pipe until the file `stop` appears, each with one blocking write. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BYTES = 256 << 20 };

int main(void) {
    sigset_t term;
    int signal, cut_short = 0, compressor = fileno(popen("trap '' TERM; echo running >&2; exec cat >/dev/null", "w"));
    char *checkpoint = calloc(1, BYTES);
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    sigprocmask(SIG_BLOCK, &term, NULL);
    puts("running");
    fflush(stdout);
    sigwait(&term, &signal);
    do cut_short += write(compressor, checkpoint, BYTES) != BYTES;
    while (access("stop", F_OK));
    printf("%d cut short\n", cut_short);
    return 0;
}
