/* A plugin that loads the driver itself, into global variables that have the functions' names, as
   loaders such as GLEW and cuew do. */
#include <dlfcn.h>
#include <stdio.h>

int (*cuInit)(unsigned), (*cuDevicePrimaryCtxRetain)(void **, int), (*cuCtxSetCurrent)(void *);
int (*cuMemAlloc_v2)(void **, size_t);

static const struct {
  const char *name;
  void *variable;
} WANTED[] = {
    {"cuDevicePrimaryCtxRetain", &cuDevicePrimaryCtxRetain},
    {"cuCtxSetCurrent", &cuCtxSetCurrent},
    {"cuMemAlloc_v2", &cuMemAlloc_v2},
};

void run(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *pointer;
  cuInit = dlsym(driver, "cuInit");
  for (int index = 0; index < 3; index++) *(void **)WANTED[index].variable = dlsym(driver, WANTED[index].name);
  int status = cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context);
  printf("status %d\n", status || cuMemAlloc_v2(&pointer, 4 << 20));
}
