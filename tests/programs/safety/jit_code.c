/* Allocates from a coroutine, and from code made at run time, while it registers frames as a JIT does. */
#include <ucontext.h>

#include "common.h"

void __register_frame(void *), __deregister_frame(void *);

static void keep(void) { allocate(2 * MIB); }

int main(void) {
  start();
  static char stack[1 << 16];
  ucontext_t caller, coroutine;
  getcontext(&coroutine);
  coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  coroutine.uc_link = &caller;
  makecontext(&coroutine, keep, 0);
  swapcontext(&caller, &coroutine);

  /* push rax; call rdi; pop rax; ret */
  static const unsigned char CALL[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
  void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(code, CALL, sizeof CALL);
  /* One common entry, with no function under it. */
  static unsigned frames[] = {12, 0, 0x78010001, 16, 0};
  start_busy_threads();
  for (int turn = 0; turn < 2000; turn++) __register_frame(frames), __deregister_frame(frames);
  ((void (*)(void (*)(void)))code)(keep);
  stop_busy_threads();
  puts("done");
  return 0;
}
