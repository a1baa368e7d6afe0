/* PyTorch compiles some kernels on first use. Each becomes one empty string. */
#include <stddef.h>

int nvrtcVersion(int *major, int *minor) {
  *major = 12;
  *minor = 0;
  return 0;
}

int nvrtcGetPTXSize(void *program, size_t *size) {
  *size = 1;
  return 0;
}

int nvrtcGetCUBINSize(void *program, size_t *size) { return nvrtcGetPTXSize(program, size); }

int nvrtcGetProgramLogSize(void *program, size_t *size) { return nvrtcGetPTXSize(program, size); }
