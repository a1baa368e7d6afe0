#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIXED (getenv("FIXED") && !strcmp(getenv("FIXED"), "1"))

int cudaMemGetInfo(size_t *, size_t *), cudaMalloc(void **, size_t), cudaFree(void *), cudaDeviceSynchronize(void);

#define TRY(call) do { if (call) { fprintf(stderr, "line %d\n", __LINE__); exit(1); } } while (0)

struct pricer { void *paths, *generators; size_t count; };

static void reseed(struct pricer *p) {
  if (FIXED) TRY(cudaFree(p->generators));
  TRY(cudaMalloc(&p->generators, p->count * 48));
}

static void price(struct pricer *p) {
  void *payoffs;
  TRY(cudaMalloc(&payoffs, p->count * 8));
  TRY(cudaDeviceSynchronize());
  TRY(cudaFree(payoffs));
}

int main(void) {
  size_t available, total;
  struct pricer p = {0};
  TRY(cudaMemGetInfo(&available, &total));
  p.count = total / 260 / 48;
  TRY(cudaMalloc(&p.paths, p.count * 1008));
  for (int day = 0; day < 75; day++) {
    reseed(&p);
    for (int strike = 0; strike < 4; strike++) price(&p);
  }
  TRY(cudaFree(p.generators));
  TRY(cudaFree(p.paths));
  puts("done");
  return 0;
}
