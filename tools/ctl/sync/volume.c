/* The staging directory of each mount in the destination. */
#include "tools/ctl/sync/sync.h"

#include "tools/ctl/copy/staging.h"
#include "tools/ctl/core/files.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WORK_NAME "work"

static bool can_be_resumed(int staging, const char *name)
{
    struct stat status;

    return fstatat(staging, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode) &&
           status.st_nlink == 1;
}

/* The work directory goes first, since its links make staged files look as if they were in use. */
int rfs_sync_clear_staging(int staging, bool all, struct rfs_error *error)
{
    DIR *entries = fdopendir(openat(staging, ".", RFS_DIRECTORY_FLAGS));
    int result;

    if (!entries)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot list %s", RFS_SYNC_STAGING);
    result = rfs_remove_tree(staging, WORK_NAME, error);
    for (const struct dirent *entry; result == 0 && (entry = readdir(entries));) {
        const char *name = entry->d_name;

        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
            strcmp(name, RFS_KNOWN_NAME) != 0 && (all || !can_be_resumed(staging, name)))
            result = rfs_remove_tree(staging, name, error);
    }
    closedir(entries);
    return result ? rfs_error_prefix(error, "cannot clear %s", RFS_SYNC_STAGING) : 0;
}

static int open_staging(const struct rfs_sync_attempt *attempt,
                        const struct rfs_sync_volume *volume, struct rfs_error *error)
{
    struct rfs_joined_path shown = rfs_join_path(attempt->destination, volume->path);
    int fd = volume->path[0] ? rfs_open_directory_below(attempt->root, volume->path)
                             : fcntl(attempt->root_staging, F_DUPFD_CLOEXEC, 0);
    int staging;

    if (fd < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot write into %s", shown.text);
    if (!volume->path[0])
        return fd;
    staging = rfs_staging_open(fd, shown.text, RFS_SYNC_STAGING, "sync", error);
    close(fd);
    return staging;
}

/* NFS, for one, cannot. */
static bool can_exchange(int work)
{
    return mkdirat(work, "a", 0700) == 0 && mkdirat(work, "b", 0700) == 0 &&
           renameat2(work, "a", work, "b", RENAME_EXCHANGE) == 0;
}

int rfs_sync_volume_open(const struct rfs_sync_attempt *attempt, struct rfs_sync_volume *volume,
                         struct rfs_error *error)
{
    if (volume->staging >= 0)
        return 0;
    volume->staging = open_staging(attempt, volume, error);
    if (volume->staging < 0 || rfs_sync_clear_staging(volume->staging, false, error))
        return -error->code;
    if (mkdirat(volume->staging, WORK_NAME, 0700) == 0)
        volume->work = openat(volume->staging, WORK_NAME, RFS_DIRECTORY_FLAGS | O_NOFOLLOW);
    if (volume->work < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot write into %s",
                              rfs_join_path(attempt->destination, volume->path).text);
    volume->can_exchange = can_exchange(volume->work);
    return 0;
}

void rfs_sync_volume_close(struct rfs_sync_volume *volume)
{
    if (volume->work >= 0)
        close(volume->work);
    if (volume->staging >= 0)
        close(volume->staging);
}
