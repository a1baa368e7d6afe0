// A pool of blocks, as an extension would write it. grow() holds the pool's lock and not the GIL,
// and size() waits for that lock with the GIL held.
#include <c10/core/Allocator.h>
#include <pybind11/pybind11.h>

#include <mutex>

static std::mutex lock;
static auto& blocks = *new std::vector<c10::DataPtr>;

static void grow(size_t bytes) {
  std::lock_guard<std::mutex> guard(lock);
  blocks.push_back(c10::GetAllocator(c10::kCUDA)->allocate(bytes));
}

static size_t size() {
  std::lock_guard<std::mutex> guard(lock);
  return blocks.size();
}

PYBIND11_MODULE(pool_ext, module) {
  module.def("grow", grow, pybind11::call_guard<pybind11::gil_scoped_release>());
  module.def("size", size);
}
