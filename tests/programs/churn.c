/* churn STEPS [fail]: keeps 8 MiB, and allocates and frees STEPS times.
   With `fail` it then says so, waits for a line of input, asks for 20 GiB, says how that went, and waits
   for the input to end. So any number of them can fail while all are on the card. */
#include <unistd.h>

#include "driver.h"

static void say_and_wait(const char *word) {
  char byte;
  puts(word);
  fflush(stdout);
  CHECK(read(STDIN_FILENO, &byte, 1) >= 0);
}

int main(int argc, char **argv) {
  start();
  allocate(8 * MIB);
  for (long step = 0, steps = atol(argv[1]); step < steps; step++)
    CHECK(!cuMemFree_v2(allocate(4096 + step % 7 * 512)));
  if (argc < 3) return 0;

  void *pointer;
  say_and_wait("ready");
  int status = cuMemAlloc_v2(&pointer, 20 * 1024 * MIB);
  say_and_wait(status ? "refused" : "granted");
  return status != 0;
}
