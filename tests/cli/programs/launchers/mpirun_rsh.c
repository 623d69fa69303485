/* Stands in for MVAPICH2's launcher: -np N HOST... [NAME=value...] PROGRAM. Ranks get only those variables. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int ranks = argc > 2 ? atoi(argv[2]) : 0;
    if (ranks < 1 || argc < 4 + ranks) {
        fputs("Without hostfile option, name the hosts\n", stderr);
        return 1;
    }
    for (int rank = 0; rank < ranks; rank++) {
        if (fork() == 0) {
            char number[16], **word = argv + 3 + ranks;
            snprintf(number, sizeof number, "%d", rank);
            clearenv();
            setenv("FABWRAP_HOST", argv[3 + rank], 1);
            setenv("MV2_COMM_WORLD_RANK", number, 1);
            setenv("MV2_COMM_WORLD_SIZE", argv[2], 1);
            while (strchr(*word, '='))
                putenv(*word++);
            execvp(*word, word);
            _exit(127);
        }
        wait(NULL);
    }
    return 0;
}
