/* Uses up its descriptors or its address space, makes CUDA calls meanwhile, and recovers. */
#include "common.h"

int main(int argc, char **argv) {
  start();
  allocate(4 * MIB);
  /* The simulated driver needs no host memory to refuse a request. */
  void *pointer;
  int resource = IS("memory") ? RLIMIT_AS : RLIMIT_NOFILE;
  struct rlimit usual;
  CHECK(!getrlimit(resource, &usual) && !setrlimit(resource, &(struct rlimit){0, usual.rlim_max}));
  if IS("memory")
    for (size_t size = 2048; size; size -= 8)
      while (malloc(size)) continue;
  for (int turn = 0; turn < 5000; turn++) CHECK(cuMemAlloc_v2(&pointer, 0) == 1);
  CHECK(!setrlimit(resource, &usual));
  churn(1);
  puts("done");
  return 0;
}
