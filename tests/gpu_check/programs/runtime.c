/* Uses the CUDA runtime in the way that its argument names. The check knows each allocation by its size.
   The prototypes are declared here so that a plain C compiler, with no CUDA headers, can build it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cudaSetDevice(int), cudaDeviceSynchronize(void), cudaDeviceReset(void), cudaGetLastError(void);
int cudaMalloc(void **, size_t), cudaMallocAsync(void **, size_t, void *), cudaMallocHost(void **, size_t);
int cudaMallocManaged(void **, size_t, unsigned), cudaFree(void *);

#define MIB ((size_t)1 << 20)
#define ATTACH_GLOBAL 1
#define OUT_OF_MEMORY 2
#define EXPECT(call, expected) expect(#call, call, expected)

static void expect(const char *call, int status, int expected) {
  if (status != expected) {
    fprintf(stderr, "%s returned %d\n", call, status);
    exit(1);
  }
}

static void allocate(void) {
  void *kept, *freed;
  EXPECT(cudaMalloc(&freed, 50 * MIB), 0);
  EXPECT(cudaMalloc(&kept, 64 * MIB), 0);
  EXPECT(cudaFree(freed), 0);
  EXPECT(cudaMallocAsync(&kept, 24 * MIB, NULL), 0);
  EXPECT(cudaMallocHost(&kept, 6 * MIB), 0);
  EXPECT(cudaMallocManaged(&kept, 10 * MIB, ATTACH_GLOBAL), 0);
  EXPECT(cudaMalloc(&kept, MIB * MIB), OUT_OF_MEMORY);
  EXPECT(cudaGetLastError(), OUT_OF_MEMORY);
}

static void reset(void) {
  void *lost, *kept;
  EXPECT(cudaMalloc(&lost, 64 * MIB), 0);
  EXPECT(cudaDeviceReset(), 0);
  /* Pinned, so that it cannot take the lost allocation's address and displace it from the ledger. */
  EXPECT(cudaMallocHost(&kept, 6 * MIB), 0);
}

int main(int count, char **arguments) {
  const char *mode = count > 1 ? arguments[1] : "";
  EXPECT(cudaSetDevice(0), 0);
  if (strcmp(mode, "allocate") == 0) allocate();
  if (strcmp(mode, "reset") == 0) reset();
  EXPECT(cudaDeviceSynchronize(), 0);
  printf("gpu-check evidence: {\"pid\": %d}\n", (int)getpid());
  return 0;
}
