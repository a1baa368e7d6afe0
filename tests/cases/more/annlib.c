#include <stddef.h>

int cuMemAlloc_v2(unsigned long long *, size_t), cuMemFree_v2(unsigned long long);

static unsigned long long lists;

int ann_reserve(size_t vectors, size_t dim) {
  return cuMemAlloc_v2(&lists, vectors * dim * sizeof(float));
}

int ann_close(void) {
  int status = lists ? cuMemFree_v2(lists) : 0;
  lists = 0;
  return status;
}
