/* Stops the process after each renameat and renameat2, so that a case sees every state in between.
 * With NO_EXCHANGE set, the filesystem seems unable to exchange two names, as NFS is. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
int renameat2(int from_directory, const char *from, int to_directory, const char *to,
              unsigned flags)
{
    if (flags && getenv("NO_EXCHANGE")) {
        errno = EINVAL;
        return -1;
    }
    if (syscall(SYS_renameat2, from_directory, from, to_directory, to, flags))
        return -1;
    return raise(SIGSTOP);
}

int renameat(int from_directory, const char *from, int to_directory, const char *to)
{
    return renameat2(from_directory, from, to_directory, to, 0);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
