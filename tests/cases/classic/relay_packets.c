#include <stdio.h>
#include <stdlib.h>

int cudaMemGetInfo(size_t *, size_t *), cudaMalloc(void **, size_t), cudaFree(void *), cudaMemset(void *, int, size_t);

enum { SLOTS = 40 };
static void *ring[SLOTS];
static size_t slot_bytes;

static void need(int status) {
  if (status) exit(1);
}

static void *slot_for(int burst) {
  void **slot = &ring[burst % SLOTS];
  if (!*slot) need(cudaMalloc(slot, slot_bytes));
  return *slot;
}

int main(void) {
  size_t available, total;
  need(cudaMemGetInfo(&available, &total));
  slot_bytes = total / 48;
  for (int burst = 0; burst < 130; burst++) {
    void *digest;
    need(cudaMemset(slot_for(burst), burst, slot_bytes));
    need(cudaMalloc(&digest, slot_bytes / 8 * (1 + burst % 3)));
    need(cudaMemset(digest, 0, 4096));
    need(cudaFree(digest));
  }
  puts("130 bursts");
  return 0;
}
