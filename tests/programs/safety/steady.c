/* Keeps 4 MiB, and allocates 20,000 times more. In between it runs argv[1], if any, in a shell. */
#include "common.h"

int main(int argc, char **argv) {
  start();
  allocate(4 * MIB);
  if (argc > 1) CHECK(!system(argv[1]));
  churn(20000);
  puts("done");
  return 3;
}
