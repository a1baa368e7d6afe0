#include <stdio.h>

int cudaGetDeviceCount(int *);

int main(void) {
  int count;
  fprintf(stderr, "status %d\n", cudaGetDeviceCount(&count));
  return 0;
}
