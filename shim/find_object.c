/* Linked into the shim of a wheel, which is built on a new glibc and may run on an old one.

   The build machine's unwinder finds a frame's tables with _dl_find_object, which came in glibc 2.35.
   It is used wherever it exists, because it takes no lock. The search that stands in for it waits for
   any thread that is listing libraries, as every unwinder on such a system does. */

#define _GNU_SOURCE
#include <link.h>
#include <stddef.h>

/* The first fields of glibc's struct dl_find_object. The unwinder reads only the last. */
struct found_object {
  unsigned long long flags;
  void *map_start, *map_end, *link_map, *eh_frame;
};

struct search {
  ElfW(Addr) address;
  void *eh_frame;
};

int __real__dl_find_object(void *address, struct found_object *found) __attribute__((weak));

static int visit(struct dl_phdr_info *object, size_t size, void *state) {
  struct search *search = state;
  int holds_address = 0;
  void *eh_frame = NULL;
  (void)size;
  for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
    ElfW(Addr) start = object->dlpi_addr + part->p_vaddr;
    if (part->p_type == PT_LOAD && search->address - start < part->p_memsz) holds_address = 1;
    if (part->p_type == PT_GNU_EH_FRAME) eh_frame = (void *)start;
  }
  if (holds_address) search->eh_frame = eh_frame;
  return holds_address;
}

__attribute__((visibility("hidden"))) int __wrap__dl_find_object(void *address, struct found_object *found) {
  if (__real__dl_find_object) return __real__dl_find_object(address, found);
  struct search search = {(ElfW(Addr))address, NULL};
  if (!dl_iterate_phdr(visit, &search)) return -1;
  *found = (struct found_object){.eh_frame = search.eh_frame};
  return 0;
}
