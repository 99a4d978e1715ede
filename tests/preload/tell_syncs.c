/* Prints "renamed" for each renameat and "synced PATH" for each fsync, on standard error. */
#include <limits.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
int renameat(int from_directory, const char *from, int to_directory, const char *to)
{
    (void)fputs("renamed\n", stderr);
    return (int)syscall(SYS_renameat2, from_directory, from, to_directory, to, 0);
}

int fsync(int fd)
{
    char link[64];
    char path[PATH_MAX] = "";

    (void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof(path) - 1) > 0)
        (void)fprintf(stderr, "synced %s\n", path);
    return (int)syscall(SYS_fsync, fd);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
