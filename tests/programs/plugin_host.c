/* Loads plugins that each bring a runtime. An error must land in the runtime of the plugin that
   caused it. argv[1] is "tail" to go through tail calls too. */
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

int main(int argc, char **argv) {
  for (int round = 0; round < 2; round++) {
    void *plugins[4], *pointer;
    for (int index = 2; index < argc; index++) CHECK((plugins[index - 2] = dlopen(argv[index], RTLD_LAZY | RTLD_LOCAL)));
    for (int index = 0; index < argc - 2; index++) {
      CHECK(((int (*)(void))dlsym(plugins[index], "main"))() == 0);
      if (strcmp(argv[1], "tail")) continue;
      CHECK(((int (*)(void **, size_t))dlsym(plugins[index], "allocate_by_tail_call"))(&pointer, MIB << 20) == 2);
      CHECK(((int (*)(void))dlsym(plugins[index], "last_error"))() == 2);
    }
    for (int index = 0; index < argc - 2; index++) dlclose(plugins[index]);
    /* So that the second round's libraries land elsewhere. */
    mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
  return 0;
}
