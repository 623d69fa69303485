/* With -DLIBRARY, the IBVERBS_1.0 twins of two verbs. Otherwise a program that calls them.
 * Their structures differ, so here they are addresses that cannot be read. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>

#define UNREADABLE ((char *)8)

char *old_open_device(char *device);
int old_modify_qp(char *qp, char *attributes, int mask);
__asm__(".symver old_open_device, ibv_open_device@IBVERBS_1.0");
__asm__(".symver old_modify_qp, ibv_modify_qp@IBVERBS_1.0");

#ifdef LIBRARY
char *old_open_device(char *device) { return device + 8; }
int old_modify_qp(char *qp, char *attributes, int mask) { return attributes - qp + mask; }
#else
int main(void) {
    assert(old_open_device(UNREADABLE) == UNREADABLE + 8);
    assert(old_modify_qp(UNREADABLE, UNREADABLE + 8, -8) == 0);
    void *places[] = {dlopen("./libibverbs.so.1", RTLD_NOW), RTLD_DEFAULT, RTLD_NEXT};
    for (int index = 0; index < 3; index++) {
        typeof(&old_open_device) found = dlvsym(places[index], "ibv_open_device", "IBVERBS_1.0");
        assert(found(UNREADABLE) == UNREADABLE + 8);
    }
}
#endif
