// A plugin with its own copy of libstdc++ and of the unwinder, in a program that has neither.
#include <stdexcept>

#include "common.h"

struct Buffer {
  void *pointer = allocate(8 * MIB);
  ~Buffer() { cuMemFree_v2(pointer); }
};

extern "C" void run() {
  start();
  try {
    Buffer freed_while_unwinding;
    throw std::runtime_error("caught");
  } catch (const std::exception &error) {
    puts(error.what());
  }
  allocate(4 * MIB);
}
