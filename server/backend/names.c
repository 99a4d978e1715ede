#include "server/backend/names.h"

#include "common/access.h"
#include "common/reserved.h"
#include "common/text.h"
#include "server/backend/directory_reader.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

/* So many entries fit in a page, unless their names or targets are long. */
#define FEW_ENTRIES 1024

/* FUSE and overlayfs may show the files of several filesystems as their own. The answer is
 * remembered, because statfs is a round trip on a network filesystem. */
static bool may_be_stacked(int fd, dev_t device)
{
    static _Thread_local dev_t known_device;
    static _Thread_local bool stacked;
    struct statfs filesystem;

    if (device == known_device)
        return stacked;
    known_device = fstatfs(fd, &filesystem) ? 0 : device;
    stacked = !known_device || filesystem.f_type == FUSE_SUPER_MAGIC ||
              filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
    return stacked;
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

/* A directory's time of birth counts, because one that is removed and made again often gets its old
 * number. A stacked filesystem may give it another whenever the kernel has forgotten it. */
static struct rfs_hash inode_of(int fd, const struct stat *status)
{
    struct statx more = { 0 };

    if (!S_ISDIR(status->st_mode))
        return inode_of_file(status);
    if (may_be_stacked(fd, status->st_dev) ||
        statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &more) ||
        more.stx_ino != status->st_ino)
        return (struct rfs_hash){ 0 };
    return hash_inode(more.stx_ino, &more.stx_btime);
}

static struct rfs_attributes attributes_of(const struct stat *status, struct rfs_hash inode)
{
    return (struct rfs_attributes){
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
}

struct rfs_attributes rfs_file_attributes(const struct stat *status)
{
    return attributes_of(status, inode_of_file(status));
}

static void put_status(struct rfs_encoder *encoder, const struct stat *status, const char *target,
                       struct rfs_hash inode)
{
    const struct rfs_attributes attributes = attributes_of(status, inode);

    rfs_put_attributes(encoder, &attributes, target);
}

/* `fd` is an O_PATH descriptor. */
static int put_found(struct rfs_encoder *reply, int fd, const struct stat *status)
{
    char target[PATH_MAX];
    ssize_t length = S_ISLNK(status->st_mode) ? readlinkat(fd, "", target, PATH_MAX - 1) : 0;

    if (length < 0)
        return -errno;
    target[length] = '\0';
    put_status(reply, status, target, inode_of(fd, status));
    return 0;
}

static int describe(const struct rfs_root *root, const char *path, struct rfs_encoder *reply,
                    struct rfs_error *error)
{
    struct stat status;
    int fd = rfs_root_find(root, path, &status, error);
    int result;

    if (fd < 0)
        return fd;
    result = rfs_root_narrow(root, path, fd, &status);
    if (result == 0)
        result = put_found(reply, fd, &status);
    close(fd);
    return result ? rfs_fail_errno(error, RFS_IO, -result, "cannot examine %s/%s",
                                   root->export->name, path)
                  : 0;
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
    inode = inode_of(fd, &status);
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
    int fd; /* O_PATH */
    dev_t device;
    struct rfs_encoder *reply;
    unsigned unsupported_acls;
};

/* A link that leads nowhere, in a circle or out of the export is as good as absent. */
static int put_followed(const struct listing *listing, const char *name)
{
    char path[PATH_MAX];
    struct rfs_error error;
    int result;

    if (!rfs_text_format(path, sizeof(path), "%s%s%s", listing->path, listing->path[0] ? "/" : "",
                         name))
        return -ENOENT;
    rfs_disk_begin_detour();
    result = describe(listing->root, path, listing->reply, &error);
    rfs_disk_end_detour();
    if (result == -ENOTDIR || result == -ELOOP || result == -ENAMETOOLONG ||
        (result && error.category == RFS_SECURITY))
        return -ENOENT;
    return result;
}

/* The common case, which needs no descriptor: a regular file without an ACL. On a stacked
 * filesystem each call by name may be a round trip, and its parts may differ in their ACLs. */
static bool put_plain_file(struct listing *listing, const struct rfs_directory_entry *entry)
{
    struct stat status;

    if (entry->type != DT_REG || may_be_stacked(listing->fd, listing->device) ||
        fstatat(listing->fd, entry->name, &status, AT_SYMLINK_NOFOLLOW) ||
        !S_ISREG(status.st_mode) || status.st_dev != listing->device ||
        !rfs_access_entry_has_no_acl(listing->fd, entry->name, &status, &listing->unsupported_acls))
        return false;
    put_status(listing->reply, &status, "", inode_of_file(&status));
    return true;
}

/* Gives -EXDEV for a directory that has a filesystem mounted on it. */
static int put_examined(const struct listing *listing, const struct rfs_directory_entry *entry)
{
    bool may_be_directory = entry->type == DT_DIR || entry->type == DT_UNKNOWN;
    struct open_how how = { .flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                            .resolve = may_be_directory ? RESOLVE_NO_XDEV : 0 };
    int fd = (int)syscall(SYS_openat2, listing->fd, entry->name, &how, sizeof(how));
    struct stat status;
    int result;

    if (fd < 0)
        return -errno;
    if (fstat(fd, &status))
        result = -errno;
    else if (!rfs_kind_is_served(status.st_mode))
        result = -ENOENT;
    /* Below a link that leads above the root, a plain directory may be on its own path too. */
    else if (listing->root->follows_symlinks && !S_ISREG(status.st_mode))
        result = put_followed(listing, entry->name);
    else if ((result = rfs_access_apply_acl(fd, &status)) == 0)
        result = put_found(listing->reply, fd, &status);
    close(fd);
    return result;
}

/* An older client ignores the mark. It gets what the kernel remembers of a mounted directory, and
 * otherwise something that it cannot read without asking: no permission, and no empty file. */
static void put_unexamined(const struct listing *listing, const struct rfs_directory_entry *entry,
                           bool is_mount_point)
{
    struct rfs_attributes attributes = { .mode = entry->type == DT_DIR ? S_IFDIR : S_IFREG,
                                         .size = 1,
                                         .unexamined = true };
    struct statx cached;

    if (is_mount_point &&
        statx(listing->fd, entry->name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
              STATX_BASIC_STATS, &cached) == 0 &&
        S_ISDIR(cached.stx_mode)) {
        attributes.mode = cached.stx_mode;
        attributes.links = cached.stx_nlink;
        attributes.uid = cached.stx_uid;
        attributes.gid = cached.stx_gid;
        attributes.size = rfs_min(cached.stx_size, RFS_LARGEST_FILE);
        attributes.modified =
            (struct timespec){ cached.stx_mtime.tv_sec, cached.stx_mtime.tv_nsec };
        attributes.changed = (struct timespec){ cached.stx_ctime.tv_sec, cached.stx_ctime.tv_nsec };
    }
    rfs_put_attributes(listing->reply, &attributes, "");
}

/* Returns -ENOSPC if the page is full. Only the server's own lack of resources is a failure. */
static int put_entry(struct listing *listing, const struct rfs_directory_entry *entry)
{
    struct rfs_encoder *reply = listing->reply;
    size_t start = reply->used;
    int result;

    if (!rfs_name_valid(entry->name) || rfs_name_is_work_in_progress(entry->name))
        return 0;
    if (reply->size - reply->used < RFS_LONGEST_ENTRY)
        return -ENOSPC;
    rfs_put_text(reply, entry->name);
    result = put_plain_file(listing, entry) ? 0 : put_examined(listing, entry);
    rfs_disk_note_progress();
    if (result == -EMFILE || result == -ENFILE || result == -ENOMEM)
        return result;
    if (result == -ENOENT)
        reply->used = start;
    else if (result)
        put_unexamined(listing, entry, result == -EXDEV);
    return 0;
}

static bool put_in_turn(void *listing, const struct rfs_directory_entry *entry)
{
    return put_entry(listing, entry) == 0;
}

/* Sets *cookie if more entries follow. Those that share a position go in one page. */
static int put_entries(struct listing *listing, struct rfs_directory_reader *reader,
                       uint64_t *cookie)
{
    const struct rfs_directory_entry *entry;
    struct rfs_encoder *reply = listing->reply;
    uint64_t position = 0;
    size_t start = reply->used;
    int result;

    /* Some loaders take shards in the directory's order, so a small one keeps its own. */
    if (rfs_directory_reader_visit_all(reader, FEW_ENTRIES, put_in_turn, listing))
        return 0;
    reply->used = start;
    while ((result = rfs_directory_reader_next(reader, &entry)) > 0) {
        if (entry->position != position)
            start = reply->used;
        position = entry->position;
        result = put_entry(listing, entry);
        if (result == -ENOSPC) {
            reply->used = start;
            *cookie = rfs_directory_reader_pause(reader, position);
            return 0;
        }
        if (result)
            break;
    }
    return result;
}

static int put_page(struct listing *listing, const struct stat *status, uint64_t cookie)
{
    const struct rfs_hash inode = inode_of(listing->fd, status);
    struct rfs_directory_reader reader;
    uint64_t next_cookie = 0;
    int result = rfs_directory_reader_start(&reader, listing->fd, status, cookie);

    if (result == 0)
        result = put_entries(listing, &reader, &next_cookie);
    rfs_directory_reader_finish(&reader);
    rfs_put_text(listing->reply, "");
    rfs_put_u8(listing->reply, next_cookie != 0);
    rfs_put_u64(listing->reply, next_cookie);
    rfs_put_hash(listing->reply, &inode);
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
    result =
        put_page(&(struct listing){ root, path, fd, status.st_dev, reply, 0 }, &status, cookie);
    close(fd);
    return result ? rfs_fail_errno(error, RFS_IO, -result, "cannot list %s/%s", root->export->name,
                                   path)
                  : 0;
}

int rfs_names_measure_space(const struct rfs_root *root, struct rfs_encoder *reply,
                            struct rfs_error *error)
{
    struct statvfs space = { 0 };
    int fd = rfs_export_reach_on_own_mount(root->export, ".", 0);
    int result = fd;

    if (fd >= 0) {
        result = fstatvfs(fd, &space) ? -errno : 0;
        close(fd);
    }
    if (result)
        return rfs_fail_errno(error, RFS_IO, -result, "cannot measure the space of %s",
                              root->export->name);
    rfs_put_space(reply, &(struct rfs_space){ space.f_blocks * space.f_frsize,
                                              space.f_bfree * space.f_frsize, space.f_files,
                                              space.f_ffree });
    return 0;
}
