/* argv[1] ranks, one after the other, each with argv[2] allocations of random sizes. In the middle, each
   holds 1 GiB and its rank in MiB for an instant. Rank 2 also uses a second GPU, and fills it. */
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

static void work(int rank, int allocations) {
  srand(rank + 1);
  start();
  for (int step = 0; step < allocations; step++) {
    if (step == allocations / 2) CHECK(!cuMemFree_v2(allocate((1024 + rank) * MIB)));
    CHECK(!cuMemFree_v2(allocate(1 + rand() % (64 * MIB))));
  }
  if (rank != 2) exit(0);
  void *context, *pointer;
  CHECK(!cuDevicePrimaryCtxRetain(&context, 1) && !cuCtxSetCurrent(context));
  while (!cuMemAlloc_v2(&pointer, 100 * MIB)) cuMemFree_v2(allocate(512)); /* leak */
  exit(1);
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  for (int rank = 0; rank < atoi(argv[1]); rank++) {
    char text[16];
    snprintf(text, sizeof text, "%d", rank);
    setenv("RANK", text, 1);
    if (fork() == 0) work(rank, atoi(argv[2]));
    wait(NULL);
  }
  return 0;
}
