/* Makes its first CUDA calls, and all its lookups, on the smallest stack that a thread can have. */
#include "common.h"

static void *work(void *unused) {
  void *pointer;
  CHECK(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") && !dlsym(RTLD_DEFAULT, "cudaMalloc"));
  start();
  allocate(4 * MIB);
  churn(5000);
  printf("status %d\n", cuMemAlloc_v2(&pointer, MIB * MIB));
  return unused;
}

void run(void) {
  pthread_attr_t smallest;
  pthread_t thread;
  CHECK(!pthread_attr_init(&smallest) && !pthread_attr_setstacksize(&smallest, 16384));
  CHECK(!pthread_create(&thread, &smallest, work, NULL) && !pthread_join(thread, NULL));
}
