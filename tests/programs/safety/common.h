/* What the habits share. Each prints the same, and ends the same way, with and without the shim. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../driver.h"

#define IS(word) (argc > 1 && !strcmp(argv[1], word))

/* What `fault_injector.cpp` does to a request of each of these sizes. */
enum { THROWS = 1001, WAITS, RELEASES, SCRIBBLES, DEINITIALIZES };

static inline void churn(long times) {
  while (times--) CHECK(!cuMemFree_v2(allocate(512)));
}

static inline pthread_t spawn(void *(*work)(void *)) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, work, NULL));
  return thread;
}

static inline int status_of(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}

/* Threads that allocate and free for as long as the main thread does something else. */
#define CROWD 3
static struct {
  pthread_t threads[CROWD];
  int started, dismissed;
} crowd;

static inline void *crowd_member(void *unused) {
  start();
  churn(1);
  __atomic_fetch_add(&crowd.started, 1, __ATOMIC_SEQ_CST);
  while (!__atomic_load_n(&crowd.dismissed, __ATOMIC_SEQ_CST)) churn(1);
  return unused;
}

static inline void gather_crowd(void) {
  for (int index = 0; index < CROWD; index++) crowd.threads[index] = spawn(crowd_member);
  while (__atomic_load_n(&crowd.started, __ATOMIC_SEQ_CST) < CROWD) usleep(100);
}

static inline void dismiss_crowd(void) {
  __atomic_store_n(&crowd.dismissed, 1, __ATOMIC_SEQ_CST);
  for (int index = 0; index < CROWD; index++) pthread_join(crowd.threads[index], NULL);
}
