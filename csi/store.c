#include "csi/store.h"

#include "common/admin/stats.h"
#include "common/process.h"
#include "common/text.h"
#include "csi/path.h"
#include "fs/mount/setup/attributes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#define SNAPSHOTS "/snapshots"

enum { MAX_LINKS = 40, LONGEST_LOCATION = 32768 };

struct root {
    int fd;
    bool follows_blobs;
    bool is_offline;
};

static bool means_dead(int code)
{
    return code == ENOTCONN || code == ECONNABORTED;
}

static int fail_mount(const struct rfs_csi_volume *volume, int code, struct rfs_error *error)
{
    if (code == ENOENT || code == ENODATA || code == ENOTSUP)
        return rfs_fail(error, RFS_IO, ENOTCONN,
                        "store '%s' is not mounted on this node yet, at %s: it may be waiting for "
                        "a server; see the log of the node's rdmafs pod",
                        volume->store, volume->mount);
    if (means_dead(code))
        return rfs_fail(error, RFS_IO, ENOTCONN,
                        "the node's mount of store '%s' is dead, and has to be mounted again; see "
                        "the log of the node's rdmafs pod",
                        volume->store);
    return rfs_fail_errno(error, RFS_IO, code, "cannot use store '%s' at %s", volume->store,
                          volume->mount);
}

/* Only rdmafs has this attribute, so the bare mount point never passes. */
static int check_root(const struct rfs_csi_volume *volume, struct root *root,
                      struct rfs_error *error)
{
    char text[LONGEST_LOCATION];
    ssize_t length =
        getxattr(rfs_descriptor_link(root->fd).path, RFS_ATTRIBUTE_LOCATION, text, sizeof(text));
    json_t *location;
    const char *path;
    int result = 0;

    if (length < 0)
        return fail_mount(volume, errno, error);
    location = json_loadb(text, (size_t)length, 0, NULL);
    if (!location)
        return rfs_fail_memory(error);
    path = rfs_stats_text(location, "path");
    root->follows_blobs = rfs_stats_flag(location, "follow_blobs");
    root->is_offline = rfs_stats_flag(location, "offline");
    if (path[strspn(path, "/")])
        result = rfs_fail(error, RFS_REQUEST, ENOTSUP,
                          "store '%s': %s is inside a mount; the config must give the mount point",
                          volume->store, volume->mount);
    else if (rfs_stats_flag(location, "options.follow_symlinks"))
        result = rfs_fail(error, RFS_REQUEST, ENOTSUP,
                          "store '%s' is mounted with follow_symlinks, which hides where links "
                          "lead: mount it with follow_blobs instead",
                          volume->store);
    json_decref(location);
    return result;
}

/* A real open, unlike one with O_PATH, has the mount ask whether the directory was swapped. */
static int open_without_links(const struct root *root, const char *path)
{
    struct open_how how = { .flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
    long fd = syscall(SYS_openat2, root->fd, path[1] ? path + 1 : ".", &how, sizeof(how));

    return fd < 0 ? -errno : (int)fd;
}

/* Replaces the path's first symlink by its target. Returns 0, also if it has none by now. */
static int follow_link(const struct root *root, char *path)
{
    char link[PATH_MAX];
    char target[PATH_MAX];
    char next[PATH_MAX];
    size_t length = 0;
    ssize_t target_length;

    do {
        if (!path[length])
            return 0;
        length += 1 + strcspn(path + length + 1, "/");
        rfs_text_format(link, sizeof(link), "%.*s", (int)length, path);
        target_length = readlinkat(root->fd, link + 1, target, sizeof(target) - 1);
    } while (target_length < 0 && errno == EINVAL);
    if (target_length < 0)
        return -errno;
    target[target_length] = '\0';
    if (!rfs_csi_path_follow(path, length, target, next))
        return -EXDEV;
    memcpy(path, next, sizeof(next));
    return 0;
}

static int fail_path(const struct rfs_csi_volume *volume, const char *path, int code,
                     struct rfs_error *error)
{
    if (means_dead(code))
        return fail_mount(volume, code, error);
    if (code == ENOENT)
        return rfs_fail(error, RFS_REQUEST, ENOENT, "store '%s' has no %s", volume->store, path);
    if (code == ENOTDIR)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "%s of store '%s' is not a directory; for one file, give its directory as "
                        "the path and its name as the subPath",
                        path, volume->store);
    if (code == EXDEV)
        return rfs_fail(error, RFS_SECURITY, EACCES,
                        "%s of store '%s' has a symlink that is absolute, leaves the store, or has "
                        "'..' after a name",
                        path, volume->store);
    return rfs_fail_errno(error, RFS_IO, code, "cannot open %s of store '%s'", path, volume->store);
}

static int resolve(const struct rfs_csi_volume *volume, const struct root *root, char *path,
                   struct rfs_error *error)
{
    for (unsigned links = 0; links <= MAX_LINKS; links++) {
        int result;

        if (rfs_csi_volume_check_allowed(volume, path, error))
            return -error->code;
        result = open_without_links(root, path);
        if (result >= 0)
            return result;
        if (result == -ELOOP)
            result = follow_link(root, path);
        if (result)
            return fail_path(volume, path, -result, error);
    }
    return fail_path(volume, volume->path, ELOOP, error);
}

/* Whether the path is among the snapshots of a hub repository, whose blobs a bind would leave out.
 */
static bool needs_blobs(const struct root *root, const char *path)
{
    char blobs[PATH_MAX];

    for (const char *at = path; (at = strstr(at, SNAPSHOTS)); at++) {
        if (rfs_path_below(SNAPSHOTS, at) &&
            rfs_text_format(blobs, sizeof(blobs), ".%.*s/blobs", (int)(at - path), path) &&
            faccessat(root->fd, blobs, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
            return true;
    }
    return false;
}

int rfs_csi_store_open(const struct rfs_csi_volume *volume, char *path, bool *is_down,
                       struct rfs_error *error)
{
    struct root root = { .fd = open(volume->mount, O_PATH | O_DIRECTORY | O_CLOEXEC) };
    int result;

    if (root.fd < 0)
        return fail_mount(volume, errno, error);
    result = check_root(volume, &root, error);
    if (result == 0)
        result = resolve(volume, &root, path, error);
    if (result >= 0 && !root.follows_blobs && needs_blobs(&root, path)) {
        close(result);
        result = rfs_fail(error, RFS_REQUEST, ENOTSUP,
                          "the links of the hub snapshot %s would dangle: mount store '%s' with "
                          "follow_blobs",
                          path, volume->store);
    }
    close(root.fd);
    *is_down = root.is_offline;
    return result;
}

static int fail_bind(const char *target, int code, struct rfs_error *error)
{
    if (means_dead(code))
        return rfs_fail(error, RFS_IO, ENOTCONN,
                        "the node's mount under the volume has died: restart the pod");
    if (code == ESTALE || code == ENOENT)
        return rfs_fail(error, RFS_IO, ESTALE,
                        "the volume's directory has been replaced or removed on the store: restart "
                        "the pod");
    return rfs_fail_errno(error, RFS_IO, code, "cannot use the volume at %s", target);
}

/* A directory that has been removed still opens, and only its listing fails. */
int rfs_csi_store_probe_bind(const char *target, struct statvfs *space, struct rfs_error *error)
{
    int fd = open(target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct dirent64 entry;
    int result = 0;

    if (fd < 0)
        return fail_bind(target, errno, error);
    if (space && (getdents64(fd, &entry, sizeof(entry)) < 0 || fstatvfs(fd, space)))
        result = fail_bind(target, errno, error);
    close(fd);
    return result;
}
