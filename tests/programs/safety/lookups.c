/* Prints what dlsym answers, which must be the same with and without the shim. It is built as a
   program with no CUDA, and as a plugin that depends on the driver. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

static void *show(const char *how, void *handle, const char *name) {
  errno = 77;
  void *found = dlsym(handle, name);
  int kept = errno == 77;
  printf("%s %s: found %d, error %d, errno kept %d\n", how, name, found != NULL, dlerror() != NULL, kept);
  return found;
}

void look(void) {
  const char *names[] = {"cuInit", "cuMemAlloc_v2", "cuDeviceGet", "cudaMalloc", "cudnnCreate", "puts", "look"};
  for (unsigned index = 0; index < sizeof names / sizeof *names; index++) {
    show("default", RTLD_DEFAULT, names[index]);
    show("next", RTLD_NEXT, names[index]);
    show("program", dlopen(NULL, RTLD_NOW), names[index]);
  }
}

int main(int argc, char **argv) {
  (void)argc;
  look();
  void *plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  ((void (*)(void))show("plugin", plugin, "look"))();
  look();

  int (*init)(unsigned) = show("plugin", plugin, "cuInit");
  dlsym(plugin, "missing");
  errno = 77;
  int status = init(0), kept = errno == 77;
  printf("status %d, errno kept %d, error still pending %d\n", status, kept, dlerror() != NULL);
  return 0;
}
