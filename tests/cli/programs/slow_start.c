/* Makes MPICH take six seconds to start, as a busy host or file system does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>

int hwloc_topology_load(void *topology) {
    int (*load)(void *) = dlsym(RTLD_NEXT, "hwloc_topology_load");
    sleep(6);
    return load(topology);
}
