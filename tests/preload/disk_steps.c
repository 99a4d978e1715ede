/* Prints "step CALL PATH" on standard error before each call that changes or flushes a directory
 * or writes a copy. Before the Nth, DISK_STEP_KILL=N kills the process, DISK_STEP_STOP=N stops it,
 * and DISK_STEP_FULL=N makes the call fail with ENOSPC. With DISK_STEP_UNREADABLE=NAME, lstat of
 * that name fails with EIO. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static bool is_chosen(const char *variable, long step)
{
    const char *value = getenv(variable);

    return value && strtol(value, NULL, 10) == step;
}

static bool fails(const char *call, const char *path)
{
    static long step;

    (void)fprintf(stderr, "step %s %s\n", call, path);
    if (is_chosen("DISK_STEP_KILL", ++step))
        (void)raise(SIGKILL);
    if (is_chosen("DISK_STEP_STOP", step))
        (void)raise(SIGSTOP);
    if (!is_chosen("DISK_STEP_FULL", step))
        return false;
    errno = ENOSPC;
    return true;
}

static bool fails_on(const char *call, int fd)
{
    char link[64];
    char path[PATH_MAX] = "";

    (void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof(path) - 1) > 0 && path[0] == '/' && fails(call, path);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
int lstat(const char *path, struct stat *status)
{
    const char *unreadable = getenv("DISK_STEP_UNREADABLE");

    if (!unreadable || strcmp(basename(path), unreadable) != 0)
        return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
    errno = EIO;
    return -1;
}

int mkdir(const char *path, mode_t mode)
{
    return fails("mkdir", path) ? -1 : NEXT(mkdir)(path, mode);
}

int link(const char *from, const char *to)
{
    return fails("link", to) ? -1 : NEXT(link)(from, to);
}

int symlink(const char *target, const char *path)
{
    return fails("symlink", path) ? -1 : NEXT(symlink)(target, path);
}

int rename(const char *from, const char *to)
{
    return fails("rename", to) ? -1 : NEXT(rename)(from, to);
}

int renameat2(int from_directory, const char *from, int to_directory, const char *to,
              unsigned flags)
{
    return fails("rename", to) ? -1
                               : NEXT(renameat2)(from_directory, from, to_directory, to, flags);
}

int unlinkat(int directory, const char *name, int flags)
{
    return fails("remove", name) ? -1 : NEXT(unlinkat)(directory, name, flags);
}

ssize_t write(int fd, const void *bytes, size_t length)
{
    if (fd == STDERR_FILENO)
        return NEXT(write)(fd, bytes, length);
    return fails_on("write", fd) ? -1 : NEXT(write)(fd, bytes, length);
}

/* Nothing is flushed: only the order of the calls is under test. */
int fsync(int fd)
{
    return fails_on("fsync", fd) ? -1 : 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
