/* Closes every descriptor but its output, gives the numbers to a file of its own, and changes directory. */
#include "common.h"

int main(void) {
  start();
  allocate(4 * MIB);
  close(0);
  closefrom(2);
  int own = open("own", O_CREAT | O_TRUNC | O_RDWR, 0600);
  for (int count = 0; count < 8; count++) CHECK(dup(own) > 0);
  CHECK(!chdir("/"));
  churn(20000);
  printf("own file: %ld bytes\n", (long)lseek(own, 0, SEEK_END));
  return 0;
}
