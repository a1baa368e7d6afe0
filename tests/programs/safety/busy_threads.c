/* Keeps 4 MiB, while other threads allocate and free. */
#include "common.h"

int main(void) {
  start();
  start_busy_threads();
  allocate(4 * MIB);
  churn(500);
  stop_busy_threads();
  puts("done");
  return 0;
}
