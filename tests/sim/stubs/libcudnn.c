/* Enough of cuDNN's older interface for convolutions and batch norm: one algorithm, with no workspace. */
#include <stddef.h>
#include <string.h>

enum { RESULT_BYTES = 48 };

/* Stands for any argument that is ignored: a handle, a descriptor, an address or an enum. */
typedef size_t any;

/* PyTorch refuses a cuDNN that is older than the one it was built with. */
size_t cudnnGetVersion(void) { return 99900; }

static int one_algorithm(int *found, void *results) {
  memset(results, 0, RESULT_BYTES);
  *found = 1;
  return 0;
}

static int no_bytes(size_t *bytes) {
  *bytes = 0;
  return 0;
}

#define CONVOLUTION(PASS)                                                                                    \
  int cudnnGetConvolution##PASS##Algorithm_v7(any a, any b, any c, any d, any e, any f, int *found,          \
                                              void *results) {                                               \
    return one_algorithm(found, results);                                                                    \
  }                                                                                                          \
  int cudnnFindConvolution##PASS##AlgorithmEx(any a, any b, any c, any d, any e, any f, any g, any h, any i, \
                                              int *found, void *results) {                                   \
    return one_algorithm(found, results);                                                                    \
  }                                                                                                          \
  int cudnnGetConvolution##PASS##WorkspaceSize(any a, any b, any c, any d, any e, any f, size_t *bytes) {    \
    return no_bytes(bytes);                                                                                  \
  }

CONVOLUTION(Forward)
CONVOLUTION(BackwardData)
CONVOLUTION(BackwardFilter)

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(any a, any b, any c, any d, any e, size_t *bytes) {
  return no_bytes(bytes);
}

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(any a, any b, any c, any d, any e, any f, any g,
                                                             any h, size_t *bytes) {
  return no_bytes(bytes);
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(any a, any b, any c, any d, any e, any f, any g, any h,
                                                      any i, any j, size_t *bytes) {
  return no_bytes(bytes);
}
