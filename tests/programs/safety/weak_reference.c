/* Uses the GPU if the driver is linked in and works. */
#include <stdio.h>

__attribute__((weak)) int cuInit(unsigned);

int main(void) {
  puts(cuInit && cuInit(0) == 0 ? "GPU" : "CPU");
  return 0;
}
