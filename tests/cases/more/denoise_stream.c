#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIXED (getenv("FIXED") && !strcmp(getenv("FIXED"), "1"))

int cudaMemGetInfo(size_t *, size_t *), cudaMalloc(void **, size_t), cudaFree(void *);
int cudaMallocPitch(void **, size_t *, size_t, size_t), cudaDeviceSynchronize(void);

static void must(int status, const char *what) {
  if (status) {
    fprintf(stderr, "%s failed with %d\n", what, status);
    exit(2);
  }
}

static int is_repeat(int frame) { return frame % 5 == 3; }

static int filter_frame(int frame, size_t rows) {
  void *luma, *weights;
  size_t pitch;
  must(cudaMallocPitch(&luma, &pitch, 7680, rows), "luma");
  if (FIXED && is_repeat(frame)) must(cudaFree(luma), "luma");
  if (is_repeat(frame)) return 0;
  must(cudaMalloc(&weights, 2 * pitch * rows), "weights");
  must(cudaDeviceSynchronize(), "filter");
  must(cudaFree(weights), "weights");
  must(cudaFree(luma), "luma");
  return 1;
}

int main(void) {
  size_t available, total;
  void *history;
  int written = 0;
  must(cudaMemGetInfo(&available, &total), "device");
  must(cudaMalloc(&history, total / 6), "history");
  for (int frame = 0; frame < 900; frame++) written += filter_frame(frame, total / 110 / 7680);
  printf("%d frames\n", written);
  return cudaFree(history);
}
