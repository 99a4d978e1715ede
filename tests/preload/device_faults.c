/* A library for LD_PRELOAD that makes one of a worker's calls on /dev/fuse go wrong.
 *
 * A fault happens once, when a file of its name appears in the directory DEVICE_FAULTS:
 *
 *     read     the next read fails with ENOMEM
 *     replier  the thread with the next large reply sleeps for ever
 *     loop     before the next reply, its thread examines the path `target` in that directory
 *     backing  the next thread to close a backing id sleeps for ever
 *
 * A large reply also aborts a worker that has left FUSE_URING_ENABLE set. Few kernels and builds of
 * libfuse act on that variable, and those that do would take requests past the inflight table.
 */
#include "common/basics.h"

#include <errno.h>
#include <limits.h>
#include <linux/fuse.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static const char *path_of(const char *name, char *path)
{
    (void)snprintf(path, PATH_MAX, "%s/%s", getenv("DEVICE_FAULTS"), name);
    return path;
}

static bool is_due(const char *fault)
{
    char path[PATH_MAX];

    return unlink(path_of(fault, path)) == 0;
}

ssize_t read(int fd, void *buf, size_t nbytes)
{
    if (nbytes > 4 * RFS_MIB && is_due("read")) {
        errno = ENOMEM;
        return -1;
    }
    return syscall(SYS_read, fd, buf, nbytes);
}

ssize_t writev(int fd, const struct iovec *iovec, int count)
{
    bool is_large = count > 1 && iovec[1].iov_len >= 256 * RFS_KIB;
    char path[PATH_MAX];

    if (is_large && getenv("FUSE_URING_ENABLE"))
        abort();
    if (is_large && is_due("replier"))
        pause();
    if (gettid() == getpid() && is_due("loop"))
        (void)access(path_of("target", path), F_OK);
    return syscall(SYS_writev, fd, iovec, count);
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    void *argument;

    va_start(rest, request);
    argument = va_arg(rest, void *);
    va_end(rest);
    if (request == _IOW(FUSE_DEV_IOC_MAGIC, 2, uint32_t) && is_due("backing"))
        pause();
    return (int)syscall(SYS_ioctl, fd, request, argument);
}
