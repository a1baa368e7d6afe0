/* Linked into the shim of a wheel, which is built on a new glibc and may run on an old one.

   The build machine's unwinder finds a frame's tables with _dl_find_object, which came in glibc 2.35.
   It is used wherever it exists, because it takes no lock. The search that stands in for it waits for
   any thread that is listing libraries. A hook that holds the GIL would then deadlock with a Python
   callback, such as threadpoolctl's, so each library is searched for only once. */

#define _GNU_SOURCE
#include <link.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* The first fields of glibc's struct dl_find_object. The unwinder reads only the last. */
struct found_object {
  unsigned long long flags;
  void *map_start, *map_end, *link_map, *eh_frame;
};

/* A loaded segment of a library, and that library's unwinding tables. */
struct segment {
  uint64_t start, size, eh_frame;
};

struct search {
  uint64_t address;
  struct segment found;
};

/* Parts from different writers, or from before a library was unloaded, fail the check. So no lock is needed. */
struct slot {
  _Atomic uint64_t start, size, eh_frame, check;
};

enum { SLOTS = 64 };
static struct slot slots[SLOTS];
static atomic_uint next_slot;

int __real__dl_find_object(void *address, struct found_object *found) __attribute__((weak));
uint64_t vramwhy_private_generation(void);

static uint64_t check_of(struct segment segment, uint64_t generation) {
  uint64_t check = 0, words[] = {generation, segment.start, segment.size, segment.eh_frame};
  for (size_t index = 0; index < sizeof words / sizeof *words; index++) {
    check = (check ^ words[index]) * 0x9e3779b97f4a7c15;
    check ^= check >> 32;
  }
  return check;
}

static int recall(struct search *search, uint64_t generation) {
  for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
    struct segment segment = {slot->start, slot->size, slot->eh_frame};
    if (search->address - segment.start < segment.size && slot->check == check_of(segment, generation)) {
      search->found = segment;
      return 1;
    }
  }
  return 0;
}

static void remember(struct segment segment, uint64_t generation) {
  struct slot *slot = &slots[next_slot++ % SLOTS];
  slot->start = segment.start;
  slot->size = segment.size;
  slot->eh_frame = segment.eh_frame;
  slot->check = check_of(segment, generation);
}

static int visit(struct dl_phdr_info *object, size_t size, void *state) {
  struct search *search = state;
  struct segment segment = {0};
  (void)size;
  for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
    uint64_t start = object->dlpi_addr + part->p_vaddr;
    if (part->p_type == PT_LOAD && search->address - start < part->p_memsz) {
      segment.start = start;
      segment.size = part->p_memsz;
    }
    if (part->p_type == PT_GNU_EH_FRAME) segment.eh_frame = start;
  }
  search->found = segment;
  return segment.size != 0;
}

__attribute__((visibility("hidden"))) int __wrap__dl_find_object(void *address, struct found_object *found) {
  if (__real__dl_find_object) return __real__dl_find_object(address, found);
  struct search search = {.address = (uint64_t)address};
  uint64_t generation = vramwhy_private_generation();
  if (!recall(&search, generation)) {
    if (!dl_iterate_phdr(visit, &search)) return -1;
    remember(search.found, generation);
  }
  *found = (struct found_object){.eh_frame = (void *)search.found.eh_frame};
  return 0;
}
