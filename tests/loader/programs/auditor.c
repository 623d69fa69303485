/* For LD_AUDIT: binds ncclGroupStart to a function of its own. */
#define _GNU_SOURCE
#include <link.h>
#include <string.h>

static int own(void) { return 7; }

unsigned la_version(unsigned version) { return version; }

unsigned la_objopen(struct link_map *object, Lmid_t list, uintptr_t *cookie) { return LA_FLG_BINDTO | LA_FLG_BINDFROM; }

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from, uintptr_t *to, unsigned *flags, const char *name) {
    return strcmp(name, "ncclGroupStart") ? symbol->st_value : (uintptr_t)own;
}
