/* Has a child keep 2 MiB before the shim's fork handler has run: after a raw system call, which runs
   none, or in a handler that was registered earlier. */
#include <sys/syscall.h>

#include "common.h"

/* The simulated driver is locked until its own handler has run, so this is PyTorch's report of a tensor. */
__attribute__((weak)) void report(size_t, long, size_t, size_t, short) __asm__(
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

static void keep(void) {
  if (report) report(64 * MIB, 2 * MIB, 2 * MIB, 2 * MIB, 1);
}

static void before_any_constructor(int argc, char **argv) {
  if IS("handler") pthread_atfork(NULL, NULL, keep);
}
__attribute__((section(".preinit_array"), used)) static void (*early)(int, char **) = before_any_constructor;

int main(int argc, char **argv) {
  start();
  allocate(4 * MIB);
  pid_t child = IS("raw") ? syscall(SYS_fork) : fork();
  if (child == 0) {
    if IS("raw") keep();
    _exit(0);
  }
  printf("child: %d\n", status_of(child));
  /* So that the parent's own records do not cover up whatever the child wrote over them. */
  fflush(stdout);
  raise(SIGKILL);
}
