/* Hooks its own read-only reference to a function, as UCX and GOTCHA do for others. */
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

int ncclGroupStart(void);

/* The loader fills this and then protects it. */
static int (*const reference)(void) = ncclGroupStart;
static int (*volatile *volatile place)(void) = (void *)&reference;

static int own(void) { return 5; }

int nccl(void) { return (*place)(); }

int is_protected(void) { return read(open("/dev/zero", O_RDONLY), (void *)place, 1) < 0; }

int patch(void) {
    void *page = (void *)((uintptr_t)place & -(uintptr_t)getpagesize());
    mprotect(page, 1 + (char *)place - (char *)page, PROT_READ | PROT_WRITE);
    *place = own;
    return mprotect(page, 1, PROT_READ);
}
