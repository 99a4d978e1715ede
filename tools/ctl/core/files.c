#include "tools/ctl/core/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int rfs_write_all(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t written = write(fd, (const char *)bytes + done, length - done);

        if (written <= 0)
            return written ? -errno : -EIO;
        done += (size_t)written;
    }
    return 0;
}

void rfs_allow_writing(int directory, const char *name)
{
    struct stat status;

    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode) &&
        (status.st_mode & S_IRWXU) != S_IRWXU)
        fchmodat(directory, name, (status.st_mode & 07777) | S_IRWXU, AT_SYMLINK_NOFOLLOW);
}

/* `shown` is the path of `name`, for errors. */
static int remove_name(int directory, const char *name, const char *shown, struct rfs_error *error);

static int empty_directory(int parent, const char *name, const char *shown, struct rfs_error *error)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    int result = entries ? 0 : rfs_fail_errno(error, RFS_IO, errno, "cannot remove %s", shown);

    for (const struct dirent *entry; entries && result == 0 && (entry = readdir(entries));) {
        char *path;

        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        if (asprintf(&path, "%s/%s", shown, entry->d_name) < 0) {
            result = rfs_fail_memory(error);
            break;
        }
        result = remove_name(fd, entry->d_name, path, error);
        free(path);
    }
    if (entries)
        closedir(entries);
    else if (fd >= 0)
        close(fd);
    return result;
}

static int remove_name(int directory, const char *name, const char *shown, struct rfs_error *error)
{
    /* A mount point gives EBUSY before it could give ENOTEMPTY, and so is not entered. */
    if (unlinkat(directory, name, 0) == 0 ||
        (errno == EISDIR && unlinkat(directory, name, AT_REMOVEDIR) == 0) || errno == ENOENT)
        return 0;
    if (errno == EBUSY)
        return rfs_fail(error, RFS_IO, EBUSY, "%s is a mount point: unmount it", shown);
    if (errno == ENOTEMPTY || errno == EEXIST) {
        rfs_allow_writing(directory, name);
        if (empty_directory(directory, name, shown, error))
            return -error->code;
        if (unlinkat(directory, name, AT_REMOVEDIR) == 0)
            return 0;
    }
    return rfs_fail_errno(error, RFS_IO, errno, "cannot remove %s", shown);
}

int rfs_remove_tree(int directory, const char *name, struct rfs_error *error)
{
    return remove_name(directory, name, name, error);
}
