/* Has no CUDA of its own. Twice, it loads the plugin argv[1] locally, runs it, and unloads it. */
#include "common.h"

int main(int argc, char **argv) {
  int flags = RTLD_NOW | RTLD_LOCAL | (argc > 2 && !strcmp(argv[2], "deepbind") ? RTLD_DEEPBIND : 0);
  for (int turn = 0; turn < 2; turn++) {
    void *plugin = dlopen(argv[1], flags);
    CHECK(plugin);
    ((void (*)(void))dlsym(plugin, "run"))();
    printf("closed: %d\n", dlclose(plugin));
  }
  return 0;
}
