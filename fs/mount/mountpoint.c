#include "fs/mount/mountpoint.h"

#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "common/units.h"
#include "fs/mount/attributes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* The type of the topmost mount on `path`; empty if there is none. */
static void find_mount_type(const char *path, char *type, size_t size)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    const struct mntent *entry;

    type[0] = '\0';
    while (table && (entry = getmntent(table))) {
        if (strcmp(entry->mnt_dir, path) == 0)
            rfs_text_format(type, size, "%s", entry->mnt_type);
    }
    if (table)
        endmntent(table);
}

/* Unlike realpath, this asks nothing of the filesystem at the end, which may be dead. */
static int make_absolute(const char *given, char *path)
{
    int fd = open(given, O_PATH | O_DIRECTORY | O_CLOEXEC);
    ssize_t length;
    int result;

    if (fd < 0)
        return -errno;
    length = readlink(rfs_descriptor_link(fd).path, path, PATH_MAX - 1);
    result = length < 0 ? -errno : 0;
    path[length < 0 ? 0 : length] = '\0';
    close(fd);
    return result;
}

static int check_unused(const char *path, struct rfs_error *error)
{
    struct statfs status;
    char type[64];

    find_mount_type(path, type, sizeof(type));
    if (strncmp(type, "fuse", 4) != 0)
        return 0;
    if (strcmp(type, RFS_FILESYSTEM_TYPE) != 0 || statfs(path, &status) == 0 || errno != ENOTCONN)
        return rfs_fail(error, RFS_REQUEST, EBUSY,
                        "the mount point %s is busy: a %s filesystem is mounted there", path, type);
    if (umount2(path, MNT_DETACH))
        return rfs_fail(
            error, RFS_REQUEST, EBUSY,
            "the mount point %s is busy with a dead mount; clear it with 'fusermount3 -uz'", path);
    rfs_log("cleared a dead mount from %s", path);
    return 0;
}

int rfs_mountpoint_prepare(const char *given, char *path, struct rfs_error *error)
{
    int result = make_absolute(given, path);
    int fd;

    if (result)
        return rfs_fail_errno(error, RFS_REQUEST, -result, "cannot use the mount point %s", given);
    fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return rfs_fail_errno(
            error, RFS_RESOURCE, errno,
            "cannot open /dev/fuse (run 'modprobe fuse', or give the container that device)");
    close(fd);
    return check_unused(path, error);
}

uint64_t rfs_mountpoint_set_read_ahead(const char *path, uint64_t bytes)
{
    struct statx status;
    char setting[80];
    char text[32];
    uint64_t now_bytes;
    int fd;

    /* With no fields asked for and no sync, the kernel sends us no request. */
    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status))
        return 0;
    rfs_text_format(setting, sizeof(setting), "/sys/class/bdi/%u:%u/read_ahead_kb",
                    status.stx_dev_major, status.stx_dev_minor);
    fd = open(setting, O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        dprintf(fd, "%" PRIu64 "\n", bytes / RFS_KIB);
        close(fd);
    }
    now_bytes = rfs_read_small_file(setting, text, sizeof(text)) > 0
                    ? strtoull(text, NULL, 10) * RFS_KIB
                    : 0;
    if (now_bytes != bytes)
        rfs_log("cannot raise the kernel's read-ahead to %s, so reads will be slower; as root, "
                "write %" PRIu64 " to %s",
                rfs_size_text(bytes).text, bytes / RFS_KIB, setting);
    return now_bytes;
}
