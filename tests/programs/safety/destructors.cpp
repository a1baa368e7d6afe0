// Keeps 2 MiB in each of five destructors: of thread-locals, of a thread's key, and of a static.
#include "common.h"

static void keep(void * = nullptr) {
  start();
  allocate(2 * MIB);
  puts("kept");
}

struct Keeper {
  ~Keeper() { keep(); }
  void touch() {}
};

static Keeper at_exit;
static thread_local Keeper at_thread_exit;
static pthread_key_t key;

static void *work(void *unused) {
  at_thread_exit.touch();
  pthread_setspecific(key, &key);
  return unused;
}

int main() {
  // The key's destructor asks for a second round, after every other has had its turn.
  pthread_key_create(&key, [](void *value) {
    keep();
    if (value == &key) pthread_setspecific(key, &at_exit);
  });
  pthread_join(spawn(work), nullptr);
  at_thread_exit.touch();
}
