#include "server/backend/names.h"

#include "common/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* The longest entry, and the end of a page. */
#define ROOM_FOR_AN_ENTRY (NAME_MAX + PATH_MAX + 256)

void rfs_put_status(struct rfs_encoder *encoder, const struct stat *status, const char *target)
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
    };

    rfs_put_attributes(encoder, &attributes, target);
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

int rfs_names_look_up(const struct rfs_root *root, const char *path, struct rfs_encoder *reply,
                      struct rfs_error *error)
{
    char target[PATH_MAX];
    struct stat status;
    int fd = rfs_root_find(root, path, &status, error);
    int result;

    if (fd < 0)
        return fd;
    result = read_target(fd, "", &status, target);
    close(fd);
    if (result)
        return rfs_fail_errno(error, RFS_IO, -result, "cannot read the symlink %s", path);
    rfs_put_status(reply, &status, target);
    return 0;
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

    if (!rfs_name_valid(name))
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
        rfs_put_status(reply, &status, target);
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
