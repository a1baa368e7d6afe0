/* Looks at errno and dlerror only after it has made CUDA calls. */
#include "common.h"

int main(void) {
  void *unused;
  /* The simulated driver touches errno while it starts. */
  start();
  allocate(4 * MIB);
  CHECK(!dlopen("no-such-library.so", RTLD_NOW));
  errno = 77;
  churn(5000);
  int status = cuMemAlloc_v2(&unused, 0), error = errno;
  const char *message = dlerror();
  printf("status %d, errno %d, dlerror: %s\n", status, error, message ? message : "none");
  churn(1);
  CHECK(!dlerror());
  return 0;
}
