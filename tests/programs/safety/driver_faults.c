/* Calls that `fault_injector.cpp` holds up, fails with rubbish in their output, or answers after shutdown. */
#include "common.h"

void wait_until_a_call_is_inside(void);
int cuMemCreate(void *, size_t, void *, long);

static void *held_up(void *unused) {
  start();
  CHECK(!cuMemFree_v2(allocate(WAITS)));
  return unused;
}

int main(void) {
  start();
  pthread_t thread = spawn(held_up);
  wait_until_a_call_is_inside();
  CHECK(!cuMemFree_v2(allocate(RELEASES)));
  pthread_join(thread, NULL);

  void *pointer, *unreadable = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  printf("scribbled %d\n", cuMemAlloc_v2(&pointer, SCRIBBLES));
  printf("bad pointers %d %d\n", cuMemAlloc_v2(NULL, MIB), cuMemCreate(unreadable, MIB, NULL, 0));
  allocate(4 * MIB);
  printf("late free %d\n", cuMemFree_v2(allocate(DEINITIALIZES)));
  return 0;
}
