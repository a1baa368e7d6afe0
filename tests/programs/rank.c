/* One task of a job, on the GPU that its local rank names. It keeps 64 MiB more than the rank
   before; or, with argv[1], all keep the same, and that rank also leaks until the card is full. */
#include "driver.h"

int main(int argc, char **argv) {
  int rank = atoi(getenv("OMPI_COMM_WORLD_RANK"));
  void *context, *pointer;
  CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, atoi(getenv("OMPI_COMM_WORLD_LOCAL_RANK"))));
  CHECK(!cuCtxSetCurrent(context));
  allocate(64 * MIB * (argc > 1 ? 16 : rank + 1));
  for (int step = 0; step < 200; step++) {
    cuMemFree_v2(allocate(2 * MIB));
    if (argc > 1 && rank == atoi(argv[1]) && cuMemAlloc_v2(&pointer, 100 * MIB)) return 1; /* leak */
  }
  return 0;
}
