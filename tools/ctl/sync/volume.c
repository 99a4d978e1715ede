/* The staging directory of each mount in the destination. */
#include "tools/ctl/sync/sync.h"

#include "tools/ctl/copy/staging.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WORK_NAME "work"

typedef bool name_filter(int directory, const char *name);

static bool remove_tree(int directory, const char *name);

/* Removes those names in the directory that `spares`, unless it is NULL, does not want kept. */
static bool empty_directory(int parent, const char *name, name_filter *spares)
{
    int fd = openat(parent, name, RFS_DIRECTORY_FLAGS | O_NOFOLLOW);
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    bool removed = entries != NULL;
    int code;

    for (const struct dirent *entry; removed && (entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            !(spares && spares(fd, entry->d_name)))
            removed = remove_tree(fd, entry->d_name);
    }
    code = errno;
    if (entries)
        closedir(entries);
    else if (fd >= 0)
        close(fd);
    errno = code;
    return removed;
}

static bool remove_tree(int directory, const char *name)
{
    if (unlinkat(directory, name, 0) == 0 || errno == ENOENT)
        return true;
    if (errno != EISDIR)
        return false;
    /* A mount point gives EBUSY here, and so is not entered. */
    if (unlinkat(directory, name, AT_REMOVEDIR) == 0)
        return true;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return false;
    rfs_sync_allow_writing(directory, name);
    return empty_directory(directory, name, NULL) && unlinkat(directory, name, AT_REMOVEDIR) == 0;
}

static bool is_known_digests(int directory, const char *name)
{
    (void)directory;
    return strcmp(name, RFS_KNOWN_NAME) == 0;
}

static bool can_be_resumed(int directory, const char *name)
{
    struct stat status;

    return is_known_digests(directory, name) ||
           (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(status.st_mode) && status.st_nlink == 1);
}

int rfs_sync_clear_staging(int staging, bool all, struct rfs_error *error)
{
    if (remove_tree(staging, WORK_NAME) &&
        empty_directory(staging, ".", all ? is_known_digests : can_be_resumed))
        return 0;
    return rfs_fail_errno(error, RFS_IO, errno, "cannot clear %s", RFS_SYNC_STAGING);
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
