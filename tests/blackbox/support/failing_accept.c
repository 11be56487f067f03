/* A library for LD_PRELOAD. Before each real accept4, one call fails: with ECONNABORTED and ENOBUFS
 * in turn.
 */

#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

int accept4(int listener, void *address, void *length, int flags) {
    static unsigned call_count;
    if (call_count++ % 2 == 0) {
        errno = call_count % 4 == 1 ? ECONNABORTED : ENOBUFS;
        return -1;
    }
    return syscall(SYS_accept4, listener, address, length, flags);
}
