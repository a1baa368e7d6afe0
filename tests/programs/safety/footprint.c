/* Prints what a program can see of its own process, once it has used CUDA. */
#define _GNU_SOURCE
#include <dirent.h>
#include <link.h>

#include "common.h"

int cuDriverGetVersion(int *), cuDeviceGetCount(int *);

static int show_library(struct dl_phdr_info *library, size_t size, void *unused) {
  (void)size, (void)unused;
  /* The loader lists itself where it is first needed, and a wheel names the parts of an old glibc. */
  const char *ours[] = {"/libvramwhy.so", "/ld-linux", "/libdl.so.2", "/libpthread.so.0"};
  for (int each = 0; each < 4; each++)
    if (strstr(library->dlpi_name, ours[each])) return 0;
  puts(library->dlpi_name);
  return 0;
}

int main(void) {
  int number;
  cuDriverGetVersion(&number);
  printf("before cuInit: %d\n", cuDeviceGetCount(&number));
  start();
  allocate(4 * MIB);
  churn(5000);

  char line[256];
  FILE *status = fopen("/proc/self/status", "r");
  const char *fields[] = {"Threads", "SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt", "Umask", "Seccomp"};
  while (fgets(line, sizeof line, status))
    for (int field = 0; field < 8; field++)
      if (!strncmp(line, fields[field], strlen(fields[field]))) fputs(line, stdout);
  DIR *descriptors = opendir("/proc/self/fd");
  for (struct dirent *entry; (entry = readdir(descriptors));) puts(entry->d_name);
  for (char **variable = environ; *variable; variable++)
    if (strncmp(*variable, "LD_PRELOAD=", 11) && strncmp(*variable, "VRAMWHY_DIR=", 12)) puts(*variable);
  printf("children: %d\n", waitpid(-1, NULL, WNOHANG | __WALL));
  return dl_iterate_phdr(show_library, NULL);
}
