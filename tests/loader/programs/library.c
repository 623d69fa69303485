/* Stands in for both NCCL and libibverbs. Each function answers with this copy's NUMBER. */

int ncclGetVersion(void) { return NUMBER; } /* not hooked */
int ibv_close_device(void *context) { return NUMBER; }

#ifdef WITH_OLD_VERB
int old_close_device(void *context) { return -NUMBER; }
__asm__(".symver old_close_device, ibv_close_device@IBVERBS_1.0");
#endif

#ifdef INDIRECT
static int start(void) { return NUMBER; }
static void *choose(void) { return start; }
int ncclGroupStart(void) __attribute__((ifunc("choose")));
#else
int ncclGroupStart(void) { return NUMBER; }
#endif
