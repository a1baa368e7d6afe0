#include <stdlib.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemGetInfo_v2(size_t *, size_t *), cuMemAlloc_v2(unsigned long long *, size_t);

static unsigned long long arena;

__attribute__((constructor)) static void start_backend(void) {
  const char *setting = getenv("RIGIDSIM_FRACTION");
  void *context;
  size_t available, total;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return;
  if (cuMemGetInfo_v2(&available, &total)) return;
  cuMemAlloc_v2(&arena, (size_t)(total * (setting ? atof(setting) : 0.75)));
}

int rigidsim_step(int worlds) { return arena ? worlds : -1; }
