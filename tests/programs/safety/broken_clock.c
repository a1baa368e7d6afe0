/* Makes the shim panic, on several threads at once: Rust's library takes for granted that the clock
   can be read, and this program's own clock_gettime stops working. */
#include <sys/syscall.h>

#include "common.h"

static volatile int is_broken;

int clock_gettime(clockid_t clock, struct timespec *now) {
  return is_broken ? (errno = EINVAL, -1) : syscall(SYS_clock_gettime, clock, now);
}

int main(int argc, char **argv) {
  is_broken = IS("from the start");
  start();
  void *kept = allocate(4 * MIB);
  start_busy_threads();
  is_broken = 1;
  churn(1000);
  stop_busy_threads();
  pid_t child = fork();
  if (child == 0) churn(1), _exit(0);
  printf("child %d, free %d\n", status_of(child), cuMemFree_v2(kept));
  return 3;
}
