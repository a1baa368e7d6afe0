/* The few driver calls that the test programs need. */
#include <stdio.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)
#define CHECK(condition) \
  do { \
    if (!(condition)) { \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
      abort(); \
    } \
  } while (0)

#ifdef __cplusplus
extern "C" {
#endif
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemAlloc_v2(void **, size_t), cuMemFree_v2(void *);
#ifdef __cplusplus
}
#endif

static inline void start(void) {
  void *context;
  CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
}

static inline void *allocate(size_t size) {
  void *pointer;
  CHECK(!cuMemAlloc_v2(&pointer, size));
  return pointer;
}
