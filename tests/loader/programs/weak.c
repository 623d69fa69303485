/* Takes one function of NCCL as the sign that it has the others. */
extern int ncclGroupStart(void) __attribute__((weak)), ncclGetVersion(void) __attribute__((weak));

int nccl(void) { return ncclGroupStart ? ncclGroupStart() * 10 + ncclGetVersion() : 0; }
