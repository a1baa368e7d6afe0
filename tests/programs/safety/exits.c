/* Keeps 4 MiB, and ends as argv[1] says. */
#include "common.h"

static void farewell(void) {
  churn(1);
  CHECK(write(1, "handler ran\n", 12) == 12);
}

static void *exit_from_here(void *unused) {
  start();
  exit(7);
  return unused;
}

static void leave(int signal) { _exit(signal); }

int main(int argc, char **argv) {
  start();
  allocate(4 * MIB);
  atexit(farewell);
  at_quick_exit(farewell);
  printf("buffered\n");
  if IS("exit") exit(3);
  if IS("_exit") _exit(4);
  if IS("_Exit") _Exit(5);
  if IS("quick_exit") quick_exit(6);
  if IS("pthread_exit") pthread_exit(NULL);
  if IS("thread") pthread_join(spawn(exit_from_here), NULL);
  if IS("busy_threads") start_busy_threads(), exit(8);
  if IS("handler") signal(SIGTERM, leave), raise(SIGTERM);
  if IS("abort") atexit(abort);
  if IS("segv") raise(SIGSEGV);
  if IS("kill") raise(SIGKILL);
  return 0;
}
