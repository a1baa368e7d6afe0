/* A second preload, placed before the shim. It prints each entry point that a runtime asks
   cuGetProcAddress for, with what the shim made of it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

const char *vramwhy_describe_thunk(void *pointer, void **target);

static int (*look_up[2])(const char *, void **, int, unsigned long long, void *);
static int spy_v1(const char *, void **, int, unsigned long long, void *);
static int spy_v2(const char *, void **, int, unsigned long long, void *);

static void *follow(void *real, int is_v2) {
  look_up[is_v2] = real;
  return is_v2 ? spy_v2 : spy_v1;
}

static int spy(int is_v2, const char *name, void **pointer, int version, unsigned long long flags, void *status) {
  int result = look_up[is_v2](name, pointer, version, flags, status);
  if (result || !*pointer) return result;
  void *target = *pointer;
  const char *assumed = vramwhy_describe_thunk(*pointer, &target);
  Dl_info found = {0};
  dladdr(target, &found);
  printf("%s %d %llu %s %s\n", name, version, flags, assumed ? assumed : "-", found.dli_sname ? found.dli_sname : "-");
  if (!strcmp(name, "cuGetProcAddress")) *pointer = follow(*pointer, version >= 12000);
  return result;
}

static int spy_v1(const char *a, void **b, int c, unsigned long long d, void *e) { return spy(0, a, b, c, d, e); }
static int spy_v2(const char *a, void **b, int c, unsigned long long d, void *e) { return spy(1, a, b, c, d, e); }

void *dlsym(void *handle, const char *name) {
  /* The shim's dlsym has no version, so it answers to any. */
  void *(*next)(void *, const char *) = dlvsym(dlopen("libc.so.6", RTLD_NOW), "dlsym", "GLIBC_2.2.5");
  next = next(RTLD_NEXT, "dlsym");
  void *found = next(handle, name);
  return found && !strncmp(name, "cuGetProcAddress", 16) ? follow(found, name[16] != 0) : found;
}
