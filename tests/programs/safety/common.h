/* Shared by the safety programs. Each must print and end the same with and without the shim. */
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
#define BUSY_THREADS 3
static struct {
  pthread_t threads[BUSY_THREADS];
  int started, stopping;
} busy;

static inline void *busy_thread(void *unused) {
  start();
  churn(1);
  __atomic_fetch_add(&busy.started, 1, __ATOMIC_SEQ_CST);
  while (!__atomic_load_n(&busy.stopping, __ATOMIC_SEQ_CST)) churn(1);
  return unused;
}

static inline void start_busy_threads(void) {
  for (int index = 0; index < BUSY_THREADS; index++) busy.threads[index] = spawn(busy_thread);
  while (__atomic_load_n(&busy.started, __ATOMIC_SEQ_CST) < BUSY_THREADS) usleep(100);
}

static inline void stop_busy_threads(void) {
  __atomic_store_n(&busy.stopping, 1, __ATOMIC_SEQ_CST);
  for (int index = 0; index < BUSY_THREADS; index++) pthread_join(busy.threads[index], NULL);
}
