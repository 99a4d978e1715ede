#include "tools/ctl/copy/target.h"

#include "tools/ctl/copy/staging.h"
#include "tools/ctl/core/files.h"

#include <errno.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

bool rfs_names_descriptor(int directory, const char *path)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_MAGICLINKS };
    int fd = (int)syscall(SYS_openat2, directory, path, &how, sizeof(how));

    if (fd < 0)
        return errno == ELOOP;
    close(fd);
    return false;
}

static bool look(int directory, const char *name, struct statx *found)
{
    return statx(directory, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH,
                 STATX_TYPE | STATX_UID | STATX_MNT_ID, found) == 0;
}

static bool is_same(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static int check_same_mount(const struct rfs_target *target, int root, struct rfs_error *error)
{
    struct statx ours;
    struct statx theirs;

    if (!look(root, "", &ours) || !look(target->parent, "", &theirs))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot create %s", target->local);
    if (ours.stx_mnt_id == theirs.stx_mnt_id && ours.stx_dev_major == theirs.stx_dev_major &&
        ours.stx_dev_minor == theirs.stx_dev_minor)
        return 0;
    return rfs_fail(error, RFS_IO, EXDEV,
                    "%s would be on another mount than the destination; get the directory that is "
                    "a mount point by itself, or unmount it",
                    target->local);
}

static int examine_stream(struct rfs_target *target, const char *name, struct rfs_error *error)
{
    struct stat *found = &target->stream;
    struct stat output;

    if (fstatat(target->parent, name, found, 0))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot write through the symlink %s",
                              target->local);
    target->is_stream = true;
    target->is_standard_output =
        !S_ISCHR(found->st_mode) && fstat(STDOUT_FILENO, &output) == 0 && is_same(&output, found);
    if (target->is_standard_output)
        return 0;
    if (S_ISDIR(found->st_mode) || S_ISSOCK(found->st_mode))
        return rfs_fail(error, RFS_IO, EEXIST, "cannot write %s: a %s is in the way; remove it",
                        target->local, S_ISDIR(found->st_mode) ? "directory" : "socket");
    if (faccessat(target->parent, name, W_OK, AT_EACCESS))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot write %s", target->local);
    return 0;
}

/* Another user's link below the destination is not trusted: whoever may write in the tree could
 * otherwise have us overwrite any device of ours. */
static bool is_written_through(int parent, const char *name, uid_t owner, bool is_named)
{
    struct stat found;

    if (fstatat(parent, name, &found, 0))
        return is_named;
    if (is_named)
        return !S_ISREG(found.st_mode) || rfs_names_descriptor(parent, name);
    return (owner == geteuid() || owner == 0) &&
           (S_ISCHR(found.st_mode) || S_ISBLK(found.st_mode) || S_ISFIFO(found.st_mode));
}

static int examine(struct rfs_target *target, int root, bool is_named, struct rfs_error *error)
{
    const char *name = rfs_last_component(target->local);
    struct statx found;

    if (!look(target->parent, name, &found))
        return errno == ENOENT
                   ? check_same_mount(target, root, error)
                   : rfs_fail_errno(error, RFS_IO, errno, "cannot create %s", target->local);
    if (S_ISLNK(found.stx_mode) ? is_written_through(target->parent, name, found.stx_uid, is_named)
                                : !S_ISREG(found.stx_mode))
        return examine_stream(target, name, error);
    if (found.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return rfs_fail(error, RFS_IO, EBUSY,
                        "cannot replace %s, which is a mount point; unmount it, or get the file "
                        "under another name",
                        target->local);
    return check_same_mount(target, root, error);
}

int rfs_target_open(struct rfs_target *target, int root, const char *local, bool is_named,
                    struct rfs_error *error)
{
    *target = (struct rfs_target){ .parent = rfs_open_parent_below(root, local), .local = local };
    if (target->parent < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot create %s", local);
    if (examine(target, root, is_named, error) == 0)
        return 0;
    rfs_target_close(target);
    return -error->code;
}

void rfs_target_close(struct rfs_target *target)
{
    close(target->parent);
}

/* `code` is 0 or -errno, and is returned. */
static int check_written(const struct rfs_target *target, int code, struct rfs_error *error)
{
    return code ? rfs_fail_errno(error, RFS_IO, -code, "cannot write %s", target->local) : 0;
}

int rfs_target_fail_as_changed(const struct rfs_target *target, struct rfs_error *error)
{
    return rfs_fail(error, RFS_IO, EEXIST,
                    "something else has taken the place of %s meanwhile; run get again",
                    target->local);
}

/* Standard output is not opened again, since it may be a socket, or be appended to. */
static int start_writing(const struct rfs_target *target, struct rfs_error *error)
{
    int flags = O_WRONLY | O_NOCTTY | O_CLOEXEC | (S_ISREG(target->stream.st_mode) ? O_TRUNC : 0);
    int fd = target->is_standard_output
                 ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                 : openat(target->parent, rfs_last_component(target->local), flags);
    struct stat opened;

    if (fd < 0)
        return check_written(target, -errno, error);
    if (fstat(fd, &opened) == 0 && is_same(&opened, &target->stream))
        return fd;
    close(fd);
    return rfs_target_fail_as_changed(target, error);
}

/* Closes `fd`. Pipes and most character devices cannot be synced. */
static int finish_writing(const struct rfs_target *target, int fd, int result,
                          struct rfs_error *error)
{
    if (result == 0 && fsync(fd) && errno != EINVAL && errno != EROFS)
        result = check_written(target, -errno, error);
    if (close(fd) && result == 0)
        result = check_written(target, -errno, error);
    return result;
}

static int stream_file(const struct rfs_target *target, const struct rfs_download_job *job,
                       struct rdmafs_file *file, struct rfs_error *error)
{
    struct iovec bytes;
    int fd = start_writing(target, error);
    int result;

    if (fd < 0)
        return fd;
    result = rfs_copy_reader_start(job->reader, file, 0, false, error);
    job->progress->bytes += job->reader->size - job->attributes->size;
    while (result == 0 && (result = rfs_copy_reader_next(job->reader, &bytes, error)) == 0 &&
           bytes.iov_len) {
        result = check_written(target, rfs_write_all(fd, bytes.iov_base, bytes.iov_len), error);
        job->progress->done_bytes += bytes.iov_len;
        job->progress->fetched_bytes += bytes.iov_len;
        rfs_copy_progress_show(job->progress);
    }
    return finish_writing(target, fd, result, error);
}

int rfs_target_stream(const struct rfs_target *target, const struct rfs_download_job *job,
                      struct rfs_error *error)
{
    struct rdmafs_file *file;
    int result = rdmafs_open(job->reader->client, job->remote, 0, &file);

    if (rfs_copy_reader_check(result, error))
        return result;
    result = stream_file(target, job, file, error);
    rdmafs_close(file);
    return result;
}
