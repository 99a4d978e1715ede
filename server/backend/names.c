#include "server/backend/names.h"

#include "common/reserved.h"
#include "common/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

/* The longest entry, and the end of a page. */
#define ROOM_FOR_AN_ENTRY (NAME_MAX + PATH_MAX + 512)

/* FUSE and overlayfs may give a directory another inode number whenever the kernel has forgotten
 * it. The answer is remembered, because statfs is a round trip on a network filesystem. */
static bool keeps_inode_numbers(int directory_fd, const char *name, dev_t device)
{
    static _Thread_local dev_t known_device;
    static _Thread_local bool keeps;
    struct statfs filesystem;
    int fd;

    if (device == known_device)
        return keeps;
    fd = openat(directory_fd, name, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return false;
    known_device = fstatfs(fd, &filesystem) ? 0 : device;
    keeps = known_device && filesystem.f_type != FUSE_SUPER_MAGIC &&
            filesystem.f_type != OVERLAYFS_SUPER_MAGIC;
    close(fd);
    return keeps;
}

/* The device is left out, since its number may change at a reboot. */
static struct rfs_hash hash_inode(uint64_t number, const struct statx_timestamp *birth)
{
    const uint64_t fields[] = { number, (uint64_t)birth->tv_sec, birth->tv_nsec };

    return rfs_hash_of(fields, sizeof(fields));
}

static struct rfs_hash inode_of_file(const struct stat *status)
{
    return hash_inode(status->st_ino, &(struct statx_timestamp){ 0 });
}

/* `status` is that of `name`, which is "." for the descriptor itself. A directory's time of birth
 * counts, because one that is removed and made again often gets its old number. */
static struct rfs_hash inode_of(int directory_fd, const char *name, const struct stat *status)
{
    bool itself = strcmp(name, ".") == 0;
    struct statx more = { 0 };

    if (!S_ISDIR(status->st_mode))
        return inode_of_file(status);
    if (!keeps_inode_numbers(directory_fd, name, status->st_dev) ||
        statx(directory_fd, itself ? "" : name, AT_EMPTY_PATH | AT_NO_AUTOMOUNT,
              STATX_INO | STATX_BTIME, &more) ||
        more.stx_ino != status->st_ino)
        return (struct rfs_hash){ 0 };
    return hash_inode(more.stx_ino, &more.stx_btime);
}

static void put_status(struct rfs_encoder *encoder, const struct stat *status, const char *target,
                       struct rfs_hash inode)
{
    const struct rfs_attributes attributes = {
        .mode = status->st_mode,
        .links = (uint32_t)status->st_nlink,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .size = rfs_min((uint64_t)status->st_size, RFS_LARGEST_FILE),
        .modified = status->st_mtim,
        .changed = status->st_ctim,
        .version = rfs_version_of(status),
        .inode = inode,
    };

    rfs_put_attributes(encoder, &attributes, target);
}

void rfs_put_file_status(struct rfs_encoder *encoder, const struct stat *status)
{
    put_status(encoder, status, "", inode_of_file(status));
}

static int read_target(int directory_fd, const char *name, const struct stat *status, char *target)
{
    ssize_t length =
        S_ISLNK(status->st_mode) ? readlinkat(directory_fd, name, target, PATH_MAX - 1) : 0;

    if (length < 0)
        return -errno;
    target[length] = '\0';
    return 0;
}

static int describe(const struct rfs_root *root, const char *path, struct rfs_encoder *reply,
                    struct rfs_error *error)
{
    char target[PATH_MAX];
    struct stat status;
    int fd = rfs_root_find(root, path, &status, error);
    int result;

    if (fd < 0)
        return fd;
    result = read_target(fd, "", &status, target);
    if (result == 0)
        put_status(reply, &status, target, inode_of(fd, ".", &status));
    close(fd);
    return result ? rfs_fail_errno(error, RFS_IO, -result, "cannot read the symlink %s", path) : 0;
}

static int check_parent(const struct rfs_root *root, const char *path,
                        const struct rfs_hash *expected, struct rfs_error *error)
{
    const char *slash = strrchr(path, '/');
    char parent[PATH_MAX];
    struct rfs_hash inode;
    struct stat status;
    int fd;

    rfs_text_format(parent, sizeof(parent), "%.*s", slash ? (int)(slash - path) : 0, path);
    fd = rfs_root_find(root, parent, &status, error);
    if (fd == -ENOENT || fd == -ENOTDIR)
        return rfs_fail(error, RFS_IO, ENXIO, "%s/%s is no longer there", root->export->name,
                        parent);
    if (fd < 0)
        return fd;
    inode = inode_of(fd, ".", &status);
    close(fd);
    if (rfs_hash_known(&inode) && !rfs_hash_equal(&inode, expected))
        return rfs_fail(error, RFS_IO, ESTALE, "%s/%s has been replaced", root->export->name,
                        parent);
    return 0;
}

/* The parent is checked last, so that a swap during the look-up is noticed too. */
int rfs_names_look_up(const struct rfs_root *root, const char *path, const struct rfs_hash *parent,
                      struct rfs_encoder *reply, struct rfs_error *error)
{
    int result = describe(root, path, reply, error);
    struct rfs_error parent_error;

    if (!rfs_hash_known(parent) || check_parent(root, path, parent, &parent_error) == 0)
        return result;
    *error = parent_error;
    return -error->code;
}

/* A directory that is being listed. */
struct listing {
    const struct rfs_root *root;
    const char *path;
    DIR *directory;
};

/* A link that leads nowhere, in a circle or out of the export is as good as absent. */
static int follow_entry(const struct listing *listing, const char *name, struct stat *status)
{
    char path[PATH_MAX];
    struct rfs_error error;
    int fd;

    if (!rfs_text_format(path, sizeof(path), "%s%s%s", listing->path, listing->path[0] ? "/" : "",
                         name))
        return -ENOENT;
    fd = rfs_root_find(listing->root, path, status, &error);
    if (fd == -ENOTDIR || fd == -ELOOP || fd == -EACCES || fd == -ENAMETOOLONG)
        return -ENOENT;
    if (fd < 0)
        return fd;
    close(fd);
    return 0;
}

static int put_entry(const struct listing *listing, const char *name, struct rfs_encoder *reply)
{
    int directory_fd = dirfd(listing->directory);
    char target[PATH_MAX];
    struct stat status;
    int result;

    if (!rfs_name_valid(name) || rfs_name_is_work_in_progress(name))
        return 0;
    result = fstatat(directory_fd, name, &status, AT_SYMLINK_NOFOLLOW) ? -errno : 0;
    /* Below a link that leads above the root, a plain directory may be on its own path too. */
    if (result == 0 && listing->root->follows_symlinks &&
        (S_ISLNK(status.st_mode) || S_ISDIR(status.st_mode)))
        result = follow_entry(listing, name, &status);
    if (result == 0)
        result = read_target(directory_fd, name, &status, target);
    /* These two mean that it was removed or replaced just now. */
    if (result == -ENOENT || result == -EINVAL)
        return 0;
    if (result == 0 && rfs_kind_is_served(status.st_mode)) {
        rfs_put_text(reply, name);
        put_status(reply, &status, target, inode_of(directory_fd, name, &status));
    }
    return result;
}

static int put_page(const struct listing *listing, struct rfs_encoder *reply)
{
    bool more = true;

    while (more && reply->size - reply->used >= ROOM_FOR_AN_ENTRY) {
        const struct dirent *entry;
        int result;

        errno = 0;
        entry = readdir(listing->directory);
        result = entry ? put_entry(listing, entry->d_name, reply) : -errno;
        if (result)
            return result;
        more = entry != NULL;
    }
    rfs_put_text(reply, "");
    rfs_put_u8(reply, more);
    rfs_put_u64(reply, (uint64_t)telldir(listing->directory));
    return 0;
}

static int list_directory(const struct rfs_root *root, const char *path, int path_fd,
                          uint64_t cookie, struct rfs_encoder *reply)
{
    int fd = openat(path_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *directory = fd >= 0 ? fdopendir(fd) : NULL;
    int result;

    if (!directory) {
        result = -errno;
        if (fd >= 0)
            close(fd);
        return result;
    }
    if (cookie)
        seekdir(directory, (long)cookie);
    result = put_page(&(struct listing){ root, path, directory }, reply);
    closedir(directory);
    return result;
}

int rfs_names_list(const struct rfs_root *root, const char *path, uint64_t cookie,
                   struct rfs_encoder *reply, struct rfs_error *error)
{
    struct stat status;
    int fd = rfs_root_find(root, path, &status, error);
    int result;

    if (fd < 0)
        return fd;
    result = list_directory(root, path, fd, cookie, reply);
    if (result == 0) {
        const struct rfs_hash inode = inode_of(fd, ".", &status);

        rfs_put_hash(reply, &inode);
    }
    close(fd);
    return result ? rfs_fail_errno(error, RFS_IO, -result, "cannot list %s/%s", root->export->name,
                                   path)
                  : 0;
}

int rfs_names_measure_space(const struct rfs_root *root, struct rfs_encoder *reply,
                            struct rfs_error *error)
{
    struct statvfs space;

    if (fstatvfs(root->export->fd, &space))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot measure the space of %s",
                              root->export->name);
    rfs_put_space(reply, &(struct rfs_space){ space.f_blocks * space.f_frsize,
                                              space.f_bfree * space.f_frsize, space.f_files,
                                              space.f_ffree });
    return 0;
}
