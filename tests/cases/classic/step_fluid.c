#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIXED (getenv("FIXED") && !strcmp(getenv("FIXED"), "1"))

int cudaMemGetInfo(size_t *, size_t *), cudaMalloc(void **, size_t), cudaFree(void *);
int cudaMemset(void *, int, size_t), cudaMemcpy(void *, const void *, size_t, int);

static void check(int status, int line) {
  if (!status) return;
  fprintf(stderr, "CUDA error %d at line %d\n", status, line);
  exit(1);
}

static void advance(float *velocity, size_t bytes) {
  float *pressure, *divergence;
  check(cudaMalloc((void **)&pressure, bytes), __LINE__);
  check(cudaMalloc((void **)&divergence, bytes), __LINE__);
  cudaMemset(pressure, 0, bytes);
  cudaMemcpy(divergence, velocity, bytes, 3);
  cudaMemcpy(velocity, pressure, bytes, 3);
  cudaFree(pressure);
  cudaFree(FIXED ? (void *)divergence : &divergence);
}

int main(void) {
  size_t available, total;
  float *velocity;
  check(cudaMemGetInfo(&available, &total), __LINE__);
  size_t bytes = total / 150;
  check(cudaMalloc((void **)&velocity, 3 * bytes), __LINE__);
  for (int tick = 0; tick < 500; tick++) advance(velocity, bytes);
  cudaFree(velocity);
  puts("500 ticks");
  return 0;
}
