/* Asks "is CUDA here?" in each of the usual ways, on a machine that has none. */
#include "common.h"

int main(void) {
  printf("driver: %s\n", dlopen("libcuda.so.1", RTLD_NOW) ? "found" : dlerror());
  const char *names[] = {"cuInit", "cuGetProcAddress_v2", "cudaMalloc", "cudaGetDeviceCount"};
  void *handles[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_NOW)};
  for (int name = 0; name < 4; name++) {
    for (int handle = 0; handle < 3; handle++) CHECK(!dlsym(handles[handle], names[name]) && dlerror());
    CHECK(!dlsym(dlopen("libc.so.6", RTLD_NOW), names[name]));
    puts(dlerror());
  }
  return 0;
}
