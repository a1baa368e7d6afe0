/* The simulated driver uses this function, which came in glibc 2.27. */
enum { MEMFD_CREATE = 319 };

long syscall(long, ...);

int memfd_create(const char *name, unsigned flags) { return syscall(MEMFD_CREATE, name, flags); }
