#include <stdio.h>
#include <stdlib.h>

typedef unsigned long long address;
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *), cuCtxSynchronize(void);
int cuMemGetInfo_v2(size_t *, size_t *), cuMemAlloc_v2(address *, size_t), cuMemFree_v2(address);

static void ok(int status) {
  if (status) exit(status);
}

static address workspace(size_t need) {
  static address base;
  static size_t size;
  if (need > size) {
    if (base) ok(cuMemFree_v2(base));
    ok(cuMemAlloc_v2(&base, size = need));
  }
  return base;
}

int main(void) {
  void *context;
  size_t available, total;
  address plans[16] = {0};
  ok(cuInit(0));
  ok(cuDevicePrimaryCtxRetain(&context, 0));
  ok(cuCtxSetCurrent(context));
  ok(cuMemGetInfo_v2(&available, &total));
  for (int mesh = 0; mesh < 120; mesh++) {
    int order = mesh % 16;
    address matrix;
    if (!plans[order]) ok(cuMemAlloc_v2(&plans[order], total / 64));
    ok(cuMemAlloc_v2(&matrix, total / 12));
    workspace(total / 40 * (order + 1));
    ok(cuCtxSynchronize());
    ok(cuMemFree_v2(matrix));
  }
  puts("120 meshes");
  return 0;
}
