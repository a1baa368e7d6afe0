/* Loads libpython after CUDA is in use, runs argv[2], and goes on using CUDA once Python is gone. */
#include <dlfcn.h>

#include "driver.h"

int main(int argc, char **argv) {
  (void)argc;
  start();
  void *python = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  ((void (*)(void))dlsym(python, "Py_Initialize"))();
  int failed = ((int (*)(const char *))dlsym(python, "PyRun_SimpleString"))(argv[2]);
  ((void (*)(void))dlsym(python, "Py_Finalize"))();
  dlclose(python);
  allocate(MIB);
  return failed;
}
