/* Keeps 4 MiB, while other threads allocate and free. */
#include "common.h"

int main(void) {
  start();
  gather_crowd();
  allocate(4 * MIB);
  churn(500);
  dismiss_crowd();
  puts("done");
  return 0;
}
