/* A library for LD_PRELOAD under which each large reply to the kernel takes a second longer. */
#include "common/basics.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

ssize_t writev(int fd, const struct iovec *iovec, int count)
{
    if (count > 1 && iovec[1].iov_len >= 256 * RFS_KIB)
        sleep(1);
    return syscall(SYS_writev, fd, iovec, count);
}
