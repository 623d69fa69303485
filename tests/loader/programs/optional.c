/* Uses the function NAME while it is being loaded, if there is one. */
#include <stdio.h>

extern int NAME(void) __attribute__((weak));

__attribute__((constructor)) static void start(void) { NAME ? (void)NAME() : (void)printf("absent "); }
