/* Opens local files, and gives them the source's attributes. */
#include "tools/ctl/sync/sync.h"

#include "common/access.h"
#include "common/clock.h"
#include "tools/ctl/copy/staging.h"
#include "tools/ctl/core/files.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

int rfs_sync_open_local(int root, const struct rfs_entry *entry, struct rfs_error *error)
{
    int parent = rfs_open_parent_below(root, entry->path);
    int fd = parent < 0 ? -1
                        : openat(parent, entry->name,
                                 O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    int code = fd < 0 ? errno : 0;
    struct stat status;

    if (parent >= 0)
        close(parent);
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_ino == entry->inode && (uint64_t)status.st_size == entry->size)
        return fd;
    if (fd >= 0)
        close(fd);
    if (code == 0 || code == ENOENT || code == ENOTDIR || code == ELOOP)
        return rfs_fail(error, RFS_IO, EAGAIN, "%s changed in the destination", entry->path);
    return rfs_fail_errno(error, RFS_IO, code, "cannot read %s in the destination", entry->path);
}

static bool is_root(void)
{
    static _Thread_local uid_t user = (uid_t)-1;

    if (user == (uid_t)-1)
        user = geteuid();
    return user == 0;
}

/* A program must not come to run as whoever copied it, nor another group get the source's rights.
 * `group` is the copy's. */
static mode_t mode_of(const struct rfs_entry *wanted, gid_t group)
{
    mode_t mode = wanted->mode & (is_root() || S_ISDIR(wanted->mode) ? 07777 : 01777);

    return group == wanted->gid ? mode : rfs_access_for_another_group(mode);
}

/* Other users set the group only where it matters, and can only if they are in it. */
static bool set_mode(int directory, const char *name, const struct rfs_entry *wanted)
{
    gid_t group = wanted->gid;

    if (!is_root() && rfs_access_for_another_group(wanted->mode) != wanted->mode &&
        fchownat(directory, name, (uid_t)-1, group, AT_SYMLINK_NOFOLLOW))
        group = (gid_t)-1;
    return fchmodat(directory, name, mode_of(wanted, group), AT_SYMLINK_NOFOLLOW) == 0;
}

bool rfs_sync_has_attributes(const struct rfs_entry *local, const struct rfs_entry *wanted)
{
    return (S_ISLNK(wanted->mode) || (local->mode & 07777) == mode_of(wanted, local->gid)) &&
           rfs_same_time(&local->modified, &wanted->modified) &&
           (!is_root() || (local->uid == wanted->uid && local->gid == wanted->gid));
}

/* The owner comes first, since a change of it clears the set-user-ID bit. */
bool rfs_sync_set_attributes(int directory, const char *name, const struct rfs_entry *wanted)
{
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, wanted->modified };

    if (is_root() && fchownat(directory, name, wanted->uid, wanted->gid, AT_SYMLINK_NOFOLLOW))
        return false;
    if (!S_ISLNK(wanted->mode) && !set_mode(directory, name, wanted))
        return false;
    return utimensat(directory, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

void rfs_sync_allow_writing(int directory, const char *name)
{
    if (!is_root())
        rfs_allow_writing(directory, name);
}
