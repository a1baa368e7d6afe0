/* Someone else's preload, which counts allocations by hooking both cuMemAlloc and dlsym. It reaches
   the real dlsym by dlvsym. With CHAINS, it then asks that for the next one in line. */
#include "common.h"

typedef void *Lookup(void *, const char *);
static int (*looked_up)(void **, size_t), seen;

static Lookup *next_lookup(void) {
  static Lookup *found;
  if (found) return found;
  found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
#ifdef CHAINS
  found = found(RTLD_NEXT, "dlsym");
#endif
  return found;
}

int cuMemAlloc_v2(void **pointer, size_t size) {
  static int (*next)(void **, size_t);
  if (!next) next = next_lookup()(RTLD_NEXT, "cuMemAlloc_v2");
  return seen++, next(pointer, size);
}

static int counted(void **pointer, size_t size) { return seen++, looked_up(pointer, size); }

void *dlsym(void *handle, const char *name) {
  void *found = next_lookup()(handle, name);
  if (!found || strcmp(name, "cuMemAlloc_v2")) return found;
  looked_up = found;
  return counted;
}

__attribute__((destructor)) static void tell(void) { printf("the other shim saw %d\n", seen); }
