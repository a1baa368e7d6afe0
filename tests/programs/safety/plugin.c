/* Keeps 4 MiB each time that it is run. */
#include "common.h"

void run(void) {
  start();
  allocate(4 * MIB);
}
