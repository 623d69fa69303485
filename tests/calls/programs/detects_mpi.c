/* Says in which ways it finds MPI or NCCL, without being linked to either. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

extern int MPI_Init() __attribute__((weak)), MPI_Initialized() __attribute__((weak)),
    PMPI_Send_c() __attribute__((weak)), ncclAllReduce() __attribute__((weak));

int (*volatile kept_in_data)() = MPI_Init;

#define REPORT(found) dprintf(1, "%s", (found) ? #found "\n" : "")

int main(void) {
    REPORT(MPI_Init);
    REPORT(MPI_Initialized);
    REPORT(PMPI_Send_c);
    REPORT(ncclAllReduce);
    REPORT(kept_in_data);
    REPORT(dlsym(RTLD_DEFAULT, "MPI_Init") || !dlerror());
    REPORT(dlsym(RTLD_NEXT, "PMPI_Init"));
    REPORT(dlsym(dlopen(NULL, RTLD_LAZY), "ncclSend"));
    dprintf(1, "looked\n");
    return 0;
}
