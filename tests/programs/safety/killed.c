/* Eight threads allocate and free until the process is killed. Half ask the driver, and half act as
   PyTorch's allocator; in each half, one thread's freed address is the next that another is given.

   Even steps allocate and odd ones free, and a size names its thread and step. So the sizes that are
   live in a recording say exactly how far it has followed each thread. The file argv[1] gets the
   number of steps that have returned. argv[2] allocations are made first, to lengthen the ledger.

   A random kill would seldom land in a change of chunk. So if argv[3] is not 0, the process kills
   itself in the shim's argv[3]th file call. A long write is cut at a page, as a real kill cuts it. */
#define _GNU_SOURCE
#include <sys/syscall.h>

#include "common.h"

enum { THREADS = 8, KEPT = 4, UNIT = 512, SIZES = 200 };

void report(size_t address, long size, size_t allocated, size_t reserved, short device) __asm__(
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE") __attribute__((weak));

static long *returned;
static struct {
  pthread_mutex_t lock;
  size_t free[THREADS * KEPT], count, allocated;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int file_calls_left;

static int is_fatal(void) { return file_calls_left && !--file_calls_left; }

ssize_t pwrite64(int file, const void *bytes, size_t count, off_t offset) {
  if (is_fatal()) syscall(SYS_pwrite64, file, bytes, count / 2 / 4096 * 4096, offset), raise(SIGKILL);
  return syscall(SYS_pwrite64, file, bytes, count, offset);
}

int ftruncate64(int file, off_t size) { return is_fatal() ? raise(SIGKILL) : syscall(SYS_ftruncate, file, size); }

int unlink(const char *path) { return is_fatal() ? raise(SIGKILL) : syscall(SYS_unlink, path); }

int posix_fallocate(int file, off_t offset, off_t size) {
  return is_fatal() ? raise(SIGKILL) : syscall(SYS_fallocate, file, 0, offset, size) ? errno : 0;
}

static size_t tensor(size_t address, long size) {
  pthread_mutex_lock(&cache.lock);
  if (size > 0) address = cache.free[--cache.count];
  else cache.free[cache.count++] = address;
  report(address, size, cache.allocated += size, THREADS * KEPT * MIB, 1);
  pthread_mutex_unlock(&cache.lock);
  return address;
}

static void *work(void *unused) {
  static int started;
  int thread = __atomic_fetch_add(&started, 1, __ATOMIC_SEQ_CST);
  size_t addresses[KEPT] = {0};
  long sizes[KEPT];
  start();
  for (long step = 0;; step++) {
    int slot = (step + 1) / 2 % KEPT;
    if (step % 2 == 0) {
      sizes[slot] = UNIT * (2 + thread + THREADS * (step / 2 % SIZES));
      addresses[slot] = thread % 2 ? tensor(0, sizes[slot]) : (size_t)allocate(sizes[slot]);
    } else if (addresses[slot]) {
      if (thread % 2) tensor(addresses[slot], -sizes[slot]);
      else CHECK(!cuMemFree_v2((void *)addresses[slot]));
    }
    __atomic_store_n(&returned[thread], step + 1, __ATOMIC_SEQ_CST);
  }
  return unused;
}

int main(int argc, char **argv) {
  CHECK(argc == 4);
  returned = mmap(NULL, THREADS * sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
  start();
  size_t segment = (size_t)allocate(THREADS * KEPT * MIB);
  for (; cache.count < THREADS * KEPT; cache.count++) cache.free[cache.count] = segment + cache.count * MIB;
  tensor(tensor(0, UNIT), -UNIT);
  for (int count = atoi(argv[2]); count--;) allocate(UNIT);
  file_calls_left = atoi(argv[3]);
  CHECK(write(1, "\n", 1) == 1);
  for (int thread = 0; thread < THREADS; thread++) spawn(work);
  pause();
}
