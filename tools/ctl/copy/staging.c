#include "tools/ctl/copy/staging.h"

#include "common/text.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

int rfs_staging_open(int directory, const char *shown, const char *name, const char *command,
                     struct rfs_error *error)
{
    bool is_new = mkdirat(directory, name, 0700) == 0;
    int fd =
        is_new || errno == EEXIST ? openat(directory, name, RFS_DIRECTORY_FLAGS | O_NOFOLLOW) : -1;
    struct stat found;

    if (fd < 0 || fstat(fd, &found))
        rfs_fail_errno(error, RFS_IO, errno, "cannot write into %s", shown);
    else if (!is_new && found.st_uid != geteuid())
        rfs_fail(error, RFS_IO, EPERM, "%s/%s is another user's; remove it", shown, name);
    /* A get that finishes removes the staging directory, which this one may just have opened. */
    else if ((flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) ||
             (fstat(fd, &found) == 0 && found.st_nlink == 0))
        rfs_fail(error, RFS_IO, EBUSY, "another %s is writing to the same destination", command);
    else
        return fd;
    if (fd >= 0)
        close(fd);
    return -error->code;
}

static int open_up_to(int root, const char *path, const char *end)
{
    int fd = openat(root, ".", RFS_DIRECTORY_FLAGS);

    while (fd >= 0 && path < end) {
        size_t length = strcspn(path, "/");
        char name[NAME_MAX + 1];
        int outer = fd;

        rfs_text_format(name, sizeof(name), "%.*s", (int)length, path);
        fd = openat(outer, name, RFS_DIRECTORY_FLAGS | O_NOFOLLOW);
        close(outer);
        path += length + 1;
    }
    return fd;
}

int rfs_open_directory_below(int root, const char *path)
{
    return open_up_to(root, path, path + strlen(path));
}

int rfs_open_parent_below(int root, const char *path)
{
    return open_up_to(root, path, rfs_last_component(path));
}

const char *rfs_last_component(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}
