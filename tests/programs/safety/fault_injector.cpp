// Sits between the shim and the driver, and makes requests of certain sizes throw, block or fail.
#include <semaphore.h>

#include <stdexcept>

#include "common.h"

static sem_t inside, released;
static bool is_shut_down;

extern "C" void wait_until_a_call_is_inside() { sem_wait(&inside); }

extern "C" int cuMemAlloc_v2(void **pointer, size_t size) {
  if (size == THROWS) throw std::runtime_error("refused");
  if (size == WAITS) sem_post(&inside), sem_wait(&released);
  if (size == RELEASES) sem_post(&released);
  if (size == SCRIBBLES) return *pointer = (void *)0x1234000, 2;
  if (size == DEINITIALIZES) is_shut_down = true;
  static auto real = (decltype(&cuMemAlloc_v2))dlsym(RTLD_NEXT, "cuMemAlloc_v2");
  return real(pointer, size);
}

extern "C" int cuMemFree_v2(void *pointer) {
  static auto real = (decltype(&cuMemFree_v2))dlsym(RTLD_NEXT, "cuMemFree_v2");
  return is_shut_down ? 4 : real(pointer);
}

// PyTorch's report of a new tensor. The shim tail-calls this one, but wraps the two above.
namespace c10 {
struct Device {
  char type, index;
};
void reportMemoryUsageToProfiler(void *, long, size_t, size_t, Device) { throw std::runtime_error("profiler"); }
}  // namespace c10
