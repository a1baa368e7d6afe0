/* A preloaded allocator that finds the real one by dlsym at its first call, before any constructor,
   and cannot be entered again until it has. An RTLD_NEXT from the wrong origin would find itself. */
#include "common.h"

static void *real(void **known, const char *name) {
  static int is_looking;
  if (*known) return *known;
  CHECK(!is_looking++);
  *known = dlsym(RTLD_NEXT, name);
  is_looking--;
  return *known;
}

void *malloc(size_t size) {
  static void *known;
  return ((void *(*)(size_t))real(&known, "malloc"))(size);
}

void *calloc(size_t count, size_t size) {
  static void *known;
  return ((void *(*)(size_t, size_t))real(&known, "calloc"))(count, size);
}

__attribute__((constructor)) static void early(void) { free(malloc(1)); }
