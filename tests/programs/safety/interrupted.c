/* Allocates during frequent signals whose handler does not restart calls. The last one ends it. */
#include <sys/time.h>

#include "common.h"

static void on_alarm(int signal) {
  static int count;
  if (++count == 300) _exit(signal);
}

int main(void) {
  start();
  allocate(4 * MIB);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
  for (;;) churn(1);
}
