#include <string.h>

enum { RESULT_BYTES = 96 };

/* One algorithm, which needs no workspace. */
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found) {
  memset(results, 0, RESULT_BYTES);
  *found = 1;
  return 0;
}
