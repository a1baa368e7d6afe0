// Lets a program advance the clock that vramwhy sees, and no other, so that hours pass in a test.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long skipped;

void skip_seconds(long seconds) { skipped += seconds; }

int clock_gettime(clockid_t clock, struct timespec *time) {
    static void *ours, *theirs;
    void *caller = __builtin_return_address(0);
    Dl_info about;
    if (caller != ours && caller != theirs)
        *(dladdr(caller, &about) && strstr(about.dli_fname, "libvramwhy") ? &ours : &theirs) = caller;
    int result = syscall(SYS_clock_gettime, clock, time);
    if (caller == ours && clock == CLOCK_MONOTONIC) time->tv_sec += skipped;
    return result;
}
