/* Allocates 4 MiB, and then lives and ends as argv[1] says. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

static void churn(long times) {
  while (times--) CHECK(!cuMemFree_v2(allocate(512)));
}

static void wait_for_children(void) {
  int status;
  while (wait(&status) > 0) CHECK(status == 0);
}

static void *last;
static void free_late(void) {
  churn(5000);
  cuMemFree_v2(last);
}

int main(int argc, char **argv) {
  (void)argc;
#define IS(scenario) (!strcmp(argv[1], scenario))
  if IS("late") atexit(free_late);
  if IS("abort") atexit(abort);
  start();
  last = allocate(4 * MIB);
  if IS("exit") exit(3);
  if IS("_exit") _exit(4);
  if IS("segv") raise(SIGSEGV);
  if IS("kill") raise(SIGKILL);
  if IS("exec") execl(argv[0], argv[0], "exit", NULL);
  if IS("children") {
    if (fork() == 0) _exit(0);
    if (vfork() == 0) _exit(0);
    if (fork() == 0) allocate(2 * MIB), exit(0);
    if (fork() == 0) CHECK(!chdir("/") && execl(argv[0], argv[0], "return", NULL));
    wait_for_children();
    allocate(8 * MIB);
  }
  if IS("descriptors") {
    closefrom(3);
    int own = open("own", O_CREAT | O_RDWR, 0600);
    CHECK(!chdir("/"));
    churn(20000);
    CHECK(lseek(own, 0, SEEK_END) == 0);
  }
  if IS("long") {
    for (int round = 0; round < 100; round++) {
      if (round == 40) cuMemFree_v2(allocate(1024 * MIB));
      allocate(2 * MIB);
      churn(1000);
    }
  }
  return 0;
}
