/* Asks PyTorch for far too much, on a thread that Python knows nothing about. */
#include <pthread.h>
#include <stdint.h>

typedef int (*make_tensor)(int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t, void **);
enum { FLOAT32 = 6, CUDA = 1 };

static void *overflow(void *make) {
  int64_t length = 1LL << 36, stride = 1;
  void *tensor;
  return (void *)(long)((make_tensor)make)(1, &length, &stride, FLOAT32, CUDA, 0, &tensor);
}

int overflow_on_worker(void *make) {
  pthread_t thread;
  void *status;
  pthread_create(&thread, NULL, overflow, make);
  pthread_join(thread, &status);
  return (long)status;
}
