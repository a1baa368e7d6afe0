#include <stddef.h>

int cudaMalloc(void **, size_t), cudaMemGetInfo(size_t *, size_t *);

static void *surfaces[64];
static int ready;

int feed_next(int prefetch) {
  size_t available, total;
  if (prefetch > 64 || cudaMemGetInfo(&available, &total)) return -1;
  for (; ready < prefetch; ready++)
    if (cudaMalloc(&surfaces[ready], total / 20)) return -1;
  return 0;
}
