/* A libcuda.so.1 or libnvidia-ml.so.1 that starts by doing START, and has no other function. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static inline int hang(void) {
  FILE *note = fopen("hanging.part", "w");
  fprintf(note, "%d", getpid());
  fclose(note);
  rename("hanging.part", "hanging");
  for (;;) pause();
}

int cuDriverGetVersion(int *version) { return *version = 12020, 0; }
int cuGetErrorString(int code, const char **text) { return *text = "a reason", code == 9999; }
int cuInit(unsigned flags) { return START; }
int nvmlInit_v2(void) { return START; }
