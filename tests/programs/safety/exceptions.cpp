// Catches what `fault_injector.cpp` throws through the hooks, and goes on from deeper in its stack.
#include <stdexcept>

#include "common.h"

extern "C" void report(void *, long, size_t, size_t, short) __asm__(
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

static void keep_from_a_deep_frame() {
  volatile char room[1024] = {};
  allocate(4 * MIB + room[0]);
}

int main() {
  start();
  void *pointer;
  try {
    cuMemAlloc_v2(&pointer, THROWS);
  } catch (const std::exception &error) {
    puts(error.what());
  }
  keep_from_a_deep_frame();
  try {
    report(&pointer, 512, 512, 512, 0);
  } catch (const std::exception &error) {
    puts(error.what());
  }
}
