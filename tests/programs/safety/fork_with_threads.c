/* Forks while other threads allocate. Each child loads a library, and keeps 2 MiB. */
#include "common.h"

int main(void) {
  start();
  allocate(4 * MIB);
  start_busy_threads();
  for (int turn = 0; turn < 20; turn++) {
    pid_t child = fork();
    if (child == 0) {
      CHECK(dlopen("libm.so.6", RTLD_NOW));
      allocate(2 * MIB);
      exit(0);
    }
    CHECK(status_of(child) == 0);
  }
  stop_busy_threads();
  puts("done");
  return 0;
}
