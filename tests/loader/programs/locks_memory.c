/* Locks its future memory and becomes a rank. Says how many more kB are locked after that. */
#include <stdio.h>
#include <sys/mman.h>

int ncclGroupStart(void);

static long locked(void) {
    char line[256];
    long size = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmLck: %ld", &size);
    fclose(status);
    return size;
}

int main(void) {
    if (mlockall(MCL_FUTURE)) return 1;
    long before = locked();
    ncclGroupStart();
    printf("%ld ", locked() - before);
    return before < 0;
}
