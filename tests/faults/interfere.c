// Preloaded into a tool under test: its second write to a file in $FAULT_FOLDER meets $FAULT, "kill" or "full".
// The first write is cut short, so that even a small output is caught halfway.
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t faulty_write(int descriptor, const void *data, size_t bytes) __asm__("write");

static bool is_watched(int descriptor) {
    char link[64], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, getenv("FAULT_FOLDER"));
}

ssize_t faulty_write(int descriptor, const void *data, size_t bytes) {
    static int writes;
    if (!is_watched(descriptor)) return syscall(SYS_write, descriptor, data, bytes);
    if (!writes++) return syscall(SYS_write, descriptor, data, bytes / 2);
    if (!strcmp(getenv("FAULT"), "kill")) raise(SIGKILL);
    errno = ENOSPC;
    return -1;
}
