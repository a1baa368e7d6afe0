/* Built as a program, and as a plugin, against each runtime. */
#include "driver.h"

int cudaMalloc(void **, size_t), cudaFree(void *), cudaGetLastError(void);

/* With optimisation this is a jump, so its return address is in whoever called the plugin. */
int allocate_by_tail_call(void **pointer, size_t size) { return cudaMalloc(pointer, size); }

int last_error(void) { return cudaGetLastError(); }

int main(void) {
  void *kept, *freed;
  CHECK(!cudaMalloc(&kept, 4 * MIB)); /* kept */
  CHECK(!cudaMalloc(&freed, 2 * MIB) && !cudaFree(freed));
  CHECK(cudaMalloc(&freed, MIB << 20) == 2 && cudaGetLastError() == 2);
  return 0;
}
