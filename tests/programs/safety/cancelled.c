/* Allocates with a cancellation pending. No call of its own is a cancellation point. */
#include "common.h"

int main(void) {
  start();
  allocate(4 * MIB);
  pthread_cancel(pthread_self());
  churn(20000);
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
  puts("done");
  return 0;
}
