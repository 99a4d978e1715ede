#include "server/backend/root.h"

#include "common/access.h"
#include "common/process.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* As many symlinks as the kernel follows. */
enum { MAX_LINKS = 40 };

/* A path that is being resolved one component at a time. */
struct walk {
    struct rfs_export *export;
    char done[PATH_MAX]; /* begins with ".", and has no symlink or ".." in it */
    char rest[PATH_MAX];
    unsigned links;
    bool keeps_last_link;
    dev_t device; /* of the last component that is done; 0 at the start */
};

int rfs_reopen(int path_fd)
{
    int fd = open(rfs_descriptor_link(path_fd).path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    return fd >= 0 ? fd : -errno;
}

bool rfs_kind_is_served(mode_t mode)
{
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
}

/* Takes a descriptor or -errno, and returns the same. */
static int with_status(int fd, struct stat *status)
{
    int result;

    if (fd < 0 || fstat(fd, status) == 0)
        return fd;
    result = -errno;
    close(fd);
    return result;
}

static int reach(struct rfs_export *export, const char *path, int flags, struct stat *status)
{
    return with_status(rfs_export_reach(export, path, flags), status);
}

static int go_up(struct walk *walk)
{
    char *slash = strrchr(walk->done, '/');

    if (!slash)
        return -EXDEV;
    *slash = '\0';
    return 0;
}

/* The link is the last component that is done. Its target goes in front of the rest. */
static int follow_link(struct walk *walk, int fd)
{
    char target[PATH_MAX];
    char rest[PATH_MAX];
    ssize_t length = readlinkat(fd, "", target, sizeof(target) - 1);
    const char *relative = target;

    if (length < 0)
        return -errno;
    target[length] = '\0';
    if (++walk->links > MAX_LINKS)
        return -ELOOP;
    go_up(walk);
    if (target[0] == '/') {
        relative = rfs_path_below(walk->export->directory, target);
        relative = relative ? relative : rfs_path_below(walk->export->typed, target);
        walk->done[1] = '\0';
    }
    if (!relative)
        return -EXDEV;
    memcpy(rest, walk->rest, sizeof(rest));
    return rfs_text_format(walk->rest, sizeof(walk->rest), "%s%s", relative, rest) ? 0
                                                                                   : -ENAMETOOLONG;
}

/* `fd` is the last component that is done. If that is a mount point, neither opening it nor this
 * statx asks the mounted filesystem anything. Returns its type, or -errno. */
static int enter_disk(struct walk *walk, int fd)
{
    dev_t before = walk->device ? walk->device : walk->export->device;
    char path[PATH_MAX];
    struct statx cached;
    int result = 0;

    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &cached))
        return -errno;
    walk->device = makedev(cached.stx_dev_major, cached.stx_dev_minor);
    if (walk->device != before) {
        rfs_text_format(path, sizeof(path), "%s%s", walk->export->directory, walk->done + 1);
        result = rfs_disk_enter(walk->device, path);
    }
    return result ? result : cached.stx_mode & S_IFMT;
}

static int step(struct walk *walk)
{
    const char *name = walk->rest + strspn(walk->rest, "/");
    size_t length = strcspn(name, "/");
    size_t used = strlen(walk->done);
    bool only_dots = length <= 2 && strspn(name, ".") == length;
    int result = 0;
    int type;
    int fd;

    if (!only_dots &&
        !rfs_text_format(walk->done + used, sizeof(walk->done) - used, "/%.*s", (int)length, name))
        return -ENAMETOOLONG;
    memmove(walk->rest, name + length, strlen(name + length) + 1);
    if (only_dots)
        return length == 2 ? go_up(walk) : 0;
    fd = rfs_export_reach(walk->export, walk->done, O_NOFOLLOW);
    if (fd < 0)
        return fd;
    type = enter_disk(walk, fd);
    if (type < 0)
        result = type;
    else if (type == S_IFLNK && (walk->rest[0] || !walk->keeps_last_link))
        result = follow_link(walk, fd);
    else if (type != S_IFDIR && walk->rest[0])
        result = -ENOTDIR;
    close(fd);
    return result;
}

/* `flags` is O_NOFOLLOW, or 0 to follow every link inside the export.
 *
 * A path is walked if it enters another mount, to find the disks that it needs. It also is because
 * the kernel refuses every absolute link, and any ".." while files are being renamed elsewhere on
 * the machine. The walk only rewrites the path: what it opens, the kernel still confines. */
static int resolve(struct rfs_export *export, const char *path, int flags, struct stat *status)
{
    int result = with_status(rfs_export_reach_on_own_mount(export, path, flags), status);
    struct walk walk;

    if (result != -EXDEV && result != -EAGAIN)
        return result;
    walk = (struct walk){ .export = export, .done = ".", .keeps_last_link = flags & O_NOFOLLOW };
    rfs_text_format(walk.rest, sizeof(walk.rest), "%s", path);
    for (result = 0; result == 0 && walk.rest[0];)
        result = step(&walk);
    return result ? result : reach(export, flags & O_NOFOLLOW ? path : walk.done, flags, status);
}

/* Whether the directory is also one of those that `whole` passes, from the root on. */
static bool is_on_its_own_path(const struct rfs_root *root, const char *whole,
                               const struct stat *directory)
{
    for (const char *slash = whole + strlen(root->below); slash; slash = strchr(slash + 1, '/')) {
        char above[PATH_MAX];
        struct stat status;
        int fd;

        rfs_text_format(above, sizeof(above), "%.*s", (int)(slash - whole), whole);
        fd = resolve(root->export, above, 0, &status);
        if (fd < 0)
            continue;
        close(fd);
        if (status.st_dev == directory->st_dev && status.st_ino == directory->st_ino)
            return true;
    }
    return false;
}

/* Shown as a directory, a link to one above it would make the tree endless. */
static int follow(const struct rfs_root *root, const char *whole, bool is_root, struct stat *status)
{
    int fd = resolve(root->export, whole, 0, status);
    const struct rfs_disk *disk = rfs_disk_current();
    int result;

    if (fd < 0 || is_root || !S_ISDIR(status->st_mode))
        return fd;
    result = is_on_its_own_path(root, whole, status) ? -ELOOP : 0;
    /* That check may have taken the job to the disks above. */
    if (result == 0 && disk)
        result = rfs_disk_enter(disk->device, disk->path);
    if (result)
        close(fd);
    return result ? result : fd;
}

int rfs_root_find(const struct rfs_root *root, const char *path, struct stat *status,
                  struct rfs_error *error)
{
    char whole[PATH_MAX];
    const char *shown = whole + (strcmp(root->below, ".") == 0 ? 2 : 0);
    int result;

    /* For the root itself the final slash follows a symlink, and insists on a directory. */
    if (!rfs_text_format(whole, sizeof(whole), "%s/%s", root->below, path))
        return rfs_fail(error, RFS_REQUEST, ENAMETOOLONG,
                        "a path inside an export may have at most %d bytes", PATH_MAX - 3);
    result = root->follows_symlinks ? follow(root, whole, !path[0], status)
                                    : resolve(root->export, whole, O_NOFOLLOW, status);
    if (result >= 0 && rfs_kind_is_served(status->st_mode))
        return result;
    if (result >= 0) {
        close(result);
        result = -ENOENT;
    }
    if (result == -EXDEV)
        return rfs_fail(error, RFS_SECURITY, EACCES, "%s/%s leads outside the export",
                        root->export->name, shown);
    return rfs_fail_errno(error, RFS_IO, -result, "%s/%s", root->export->name, shown);
}

static int confine(struct rfs_export *export, const char *directory, struct stat *status)
{
    struct stat above;
    int fd = reach(export, directory, O_NOFOLLOW, &above);
    int result;

    if (fd < 0)
        return fd;
    result = rfs_access_apply_acl(fd, &above);
    close(fd);
    if (result == 0)
        rfs_access_confine(status, &above);
    return result;
}

/* Walks to `directory`, and then confines `status` to each directory that is searched on the way
 * from there to `rest`. Whoever is in `directory` has passed it and those above it already, unless
 * it is NULL, which is the start of the export. */
static int confine_to_path(struct rfs_export *export, const char *directory, const char *rest,
                           struct stat *status)
{
    struct walk walk = { .export = export, .done = "." };
    char passed[PATH_MAX];
    int result = 0;

    rfs_text_format(walk.rest, sizeof(walk.rest), "%s", directory ? directory : "");
    while (result == 0 && walk.rest[0])
        result = step(&walk);
    memcpy(passed, walk.done, sizeof(passed));
    rfs_text_format(walk.rest, sizeof(walk.rest), "%s", rest);
    while (result == 0 && walk.rest[strspn(walk.rest, "/")]) {
        if (!directory || !rfs_path_below(walk.done, passed))
            result = confine(export, walk.done, status);
        if (result == 0)
            result = step(&walk);
    }
    return result;
}

int rfs_root_narrow(const struct rfs_root *root, const char *path, int fd, struct stat *status)
{
    char whole[PATH_MAX];
    struct stat own;
    char *slash;
    int result = rfs_access_apply_acl(fd, status);

    if (result == 0 && !path[0] && strcmp(root->below, ".") != 0)
        return confine_to_path(root->export, NULL, root->below, status);
    if (result || !path[0] || !root->follows_symlinks)
        return result;
    rfs_text_format(whole, sizeof(whole), "%s/%s", root->below, path);
    fd = reach(root->export, whole, O_NOFOLLOW, &own);
    if (fd >= 0)
        close(fd);
    if (fd >= 0 && own.st_dev == status->st_dev && own.st_ino == status->st_ino)
        return 0;
    slash = strrchr(whole, '/');
    *slash = '\0';
    return confine_to_path(root->export, whole, slash + 1, status);
}

void rfs_put_size_and_times(struct rfs_encoder *encoder, const struct stat *status)
{
    rfs_put_u64(encoder, (uint64_t)status->st_size);
    rfs_put_u64(encoder, (uint64_t)status->st_mtim.tv_sec);
    rfs_put_u64(encoder, (uint64_t)status->st_mtim.tv_nsec);
    rfs_put_u64(encoder, (uint64_t)status->st_ctim.tv_sec);
    rfs_put_u64(encoder, (uint64_t)status->st_ctim.tv_nsec);
}

struct rfs_hash rfs_version_of(const struct stat *status)
{
    uint8_t bytes[7 * sizeof(uint64_t)];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);

    rfs_put_u64(&encoder, status->st_dev);
    rfs_put_u64(&encoder, status->st_ino);
    rfs_put_size_and_times(&encoder, status);
    return rfs_hash_of(bytes, sizeof(bytes));
}
