/* Redirects the static CUDA runtime inside libnccl to this one, in memory only. x86-64. */
#include <ctype.h>
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <link.h>
#include <nccl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel/kernel.h"
#include "vgpu.h"

enum { PAGE = 4096, JUMP_BYTES = 22 };

/* A table and not dlsym, which a preloaded tool may answer: no tool sees the CUDA calls of a real NCCL. */
#define CALL(name) {#name, name}
static const struct {
    const char *name;
    void *function;
} STAND_INS[] = {
    CALL(cudaDeviceGetAttribute), CALL(cudaDeviceGetPCIBusId), CALL(cudaDeviceSetLimit), CALL(cudaDeviceSynchronize),
    CALL(cudaDriverGetVersion), CALL(cudaEventCreate), CALL(cudaEventCreateWithFlags), CALL(cudaEventDestroy),
    CALL(cudaEventQuery), CALL(cudaEventRecord), CALL(cudaEventSynchronize), CALL(cudaFree), CALL(cudaFreeAsync),
    CALL(cudaFreeHost), CALL(cudaFuncGetAttributes), CALL(cudaFuncSetAttribute), CALL(cudaGetDevice),
    CALL(cudaGetDeviceCount), CALL(cudaGetDeviceProperties_v2), CALL(cudaGetDriverEntryPoint),
    CALL(cudaGetErrorString), CALL(cudaGetFuncBySymbol), CALL(cudaGetLastError), CALL(cudaHostAlloc),
    CALL(cudaHostGetDevicePointer), CALL(cudaHostRegister), CALL(cudaHostUnregister), CALL(cudaLaunchHostFunc),
    CALL(cudaMalloc), CALL(cudaMallocAsync), CALL(cudaMallocFromPoolAsync), CALL(cudaMemPoolCreate),
    CALL(cudaMemPoolDestroy), CALL(cudaMemPoolSetAttribute), CALL(cudaMemcpy), CALL(cudaMemcpyAsync),
    CALL(cudaMemset), CALL(cudaMemsetAsync), CALL(cudaPointerGetAttributes), CALL(cudaRuntimeGetVersion),
    CALL(cudaSetDevice), CALL(cudaStreamCreate), CALL(cudaStreamCreateWithFlags), CALL(cudaStreamDestroy),
    CALL(cudaStreamGetCaptureInfo_v2), CALL(cudaStreamGetId), CALL(cudaStreamIsCapturing), CALL(cudaStreamQuery),
    CALL(cudaStreamSynchronize), CALL(cudaStreamWaitEvent), CALL(cudaThreadExchangeStreamCaptureMode),
};

static cudaError_t refuse(const char *name) {
    warnx("vgpu: no stand-in for %s", name);
    return cudaErrorNotSupported;
}

static char *put_instruction(char *at, const char opcode[2], const void *operand) {
    return mempcpy(mempcpy(at, opcode, 2), &operand, sizeof operand);
}

/* Makes `entry` jump to `target`, with `argument`, if any, as the first argument. */
static void put_jump(char *entry, void *target, const char *argument) {
    char *page = entry - (uintptr_t)entry % PAGE;
    size_t length = entry + JUMP_BYTES - page;
    if (mprotect(page, length, PROT_READ | PROT_WRITE | PROT_EXEC)) err(1, "vgpu: mprotect");
    if (argument) entry = put_instruction(entry, "\x48\xbf", argument); /* mov rdi, argument */
    entry = put_instruction(entry, "\x48\xb8", target);                 /* mov rax, target */
    memcpy(entry, "\xff\xe0", 2);                                       /* jmp rax */
    mprotect(page, length, PROT_READ | PROT_EXEC);
}

static void redirect(char *entry, const char *name) {
    for (size_t i = 0; i < sizeof STAND_INS / sizeof *STAND_INS; i++)
        if (!strcmp(name, STAND_INS[i].name)) return put_jump(entry, STAND_INS[i].function, NULL);
    put_jump(entry, refuse, strdup(name));
}

static void take_symbol(const Elf64_Sym *symbol, const char *name, char *address) {
    if (!strcmp(name, "ncclDevFuncRowToId")) nccl_function_ids = (const int *)address;
    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_size < JUMP_BYTES) return;
    if (!strncmp(name, "cuda", 4) && isupper(name[4])) redirect(address, name);
}

/* The runtime's symbols are local, so only the file has them. */
static void read_symbols(const struct link_map *library) {
    int descriptor = open(library->l_name, O_RDONLY);
    size_t size = lseek(descriptor, 0, SEEK_END);
    char *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (file == MAP_FAILED) err(1, "vgpu: %s", library->l_name);
    const Elf64_Ehdr *header = (void *)file;
    const Elf64_Shdr *sections = (void *)(file + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB) continue;
        const Elf64_Sym *symbols = (void *)(file + table->sh_offset);
        const char *names = file + sections[table->sh_link].sh_offset;
        for (const Elf64_Sym *symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++)
            take_symbol(symbol, names + symbol->st_name, (char *)library->l_addr + symbol->st_value);
    }
    munmap(file, size);
    close(descriptor);
}

__attribute__((constructor)) static void patch_nccl(void) {
    void *nccl = dlopen("libnccl.so.2", RTLD_LAZY);
    struct link_map *library;
    if (!nccl || dlinfo(nccl, RTLD_DI_LINKMAP, &library)) errx(1, "vgpu: %s", dlerror());
    int version;
    ncclGetVersion(&version);
    if (version != KNOWN_NCCL_VERSION) errx(1, "vgpu: the layouts are NCCL %d's, not %d's", KNOWN_NCCL_VERSION, version);
    read_symbols(library);
    if (!nccl_function_ids) errx(1, "vgpu: %s has no symbol table", library->l_name);
}
