/* Wraps dl_iterate_phdr, as programs do to make exceptions faster, and finds the real one by dlsym. */
#include "common.h"

int dl_iterate_phdr(void *visit, void *state) {
  int (*real)(void *, void *) = dlsym(RTLD_NEXT, "dl_iterate_phdr");
  return real(visit, state);
}

int main(void) {
  start();
  allocate(4 * MIB);
  puts("done");
  return 0;
}
