/* Keeps 2 MiB by dlsym on a handle, and 4 MiB by a linked call. */
#include "common.h"

#ifdef OLD_DLSYM
__asm__(".symver dlsym, dlsym@GLIBC_2.2.5");
#endif

int main(void) {
  start();
  void *pointer;
  int (*looked_up)(void **, size_t) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
  printf("status %d\n", looked_up(&pointer, 2 * MIB));
  allocate(4 * MIB);
  return 0;
}
