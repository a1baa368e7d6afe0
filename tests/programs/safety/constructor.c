/* A plugin that uses CUDA while the loader's lock is held: itself, and on a thread that it waits
   for. Then it loads a sibling that only its own RUNPATH leads to. */
#include "common.h"

static void *keep(void *unused) {
  start();
  allocate(2 * MIB);
  return unused;
}

__attribute__((constructor)) static void loading(void) {
  keep(NULL);
  pthread_join(spawn(keep), NULL);
}

__attribute__((destructor)) static void unloading(void) { churn(1); }

void run(void) { printf("sibling found: %d\n", dlopen("sibling.so", RTLD_NOW) != NULL); }
