/* Allocates 4 MiB, and then lives and ends as argv[1] says. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

static void churn(long times) {
  while (times--) CHECK(!cuMemFree_v2(allocate(512)));
}

/* Counts each allocation that has returned, where the test can read it after a kill. */
static void *churn_and_count(void *counter) {
  start();
  for (;;) {
    void *pointer = allocate(512);
    __atomic_fetch_add((long *)counter, 1, __ATOMIC_SEQ_CST);
    CHECK(!cuMemFree_v2(pointer));
  }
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
#define IS(habit) (!strcmp(argv[1], habit))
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
  if IS("cancel") {
    /* The request stays pending, since no call of the program's is a cancellation point. */
    pthread_cancel(pthread_self());
    churn(20000);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
  }
  if IS("threads") {
    int file = open("count", O_CREAT | O_RDWR, 0600);
    CHECK(!ftruncate(file, sizeof(long)));
    void *counter = mmap(NULL, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pthread_t thread;
    for (int index = 0; index < 8; index++) pthread_create(&thread, NULL, churn_and_count, counter);
    usleep(atoi(argv[2]));
    raise(SIGKILL);
  }
  return 0;
}
