/* Starts copies of itself in each way, from another directory and while threads allocate, and then
   execs one. A copy keeps 2 MiB. */
#define _GNU_SOURCE
#include <spawn.h>

#include "common.h"

int main(int argc, char **argv) {
  start();
  allocate(IS("copy") ? 2 * MIB : 4 * MIB);
  if IS("copy") return 5;

  char *copy[] = {argv[0], "copy", NULL};
  CHECK(!chdir("/"));
  start_busy_threads();
  pid_t child = vfork();
  if (child == 0) execv("no-such-program", copy), _exit(127);
  printf("failed vfork: %d\n", status_of(child));
  if ((child = vfork()) == 0) execv(copy[0], copy), _exit(127);
  printf("vfork: %d\n", status_of(child));
  CHECK(!posix_spawn(&child, copy[0], NULL, NULL, copy, environ));
  printf("posix_spawn: %d\n", status_of(child));
  printf("failed exec: %d\n", execv("no-such-program", copy));
  stop_busy_threads();
  allocate(4 * MIB);
  fflush(stdout);
  execv(copy[0], copy);
}
