/* A disk that can be made slow, or to hang: a FUSE filesystem that shows a directory, and delays
 * every call. The kernel caches nothing of it.
 *
 *     delayed-disk DIRECTORY MOUNTPOINT KNOB
 *
 * KNOB is a file with two native 32-bit integers: the milliseconds by which calls about names are
 * delayed, and the same for reads, writes and flushes. With -1 those calls are held until it
 * changes. As with a real disk that hangs, their callers cannot be killed meanwhile. With -2 for
 * data, reads fail with EIO. */
#define FUSE_USE_VERSION 312

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <limits.h>
#include <pthread.h>
#include <search.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum call_kind { NAMES, DATA, CALL_KINDS };
enum { HANG = -1, FAIL = -2 };
enum { STEP_MS = 5, MAX_THREADS = 2048 };

/* The kernel knows an inode by its O_PATH descriptor, plus FUSE_ROOT_ID; the root's is 0. */
struct inode {
    ino_t number;
    int fd;
    uint64_t lookups;
};

struct fd_path {
    char text[32];
};

static atomic_int *delays_ms;
static pthread_mutex_t inodes_lock = PTHREAD_MUTEX_INITIALIZER;
static void *inodes;

static void delay(enum call_kind kind)
{
    for (int waited_ms = 0; delays_ms[kind] == HANG || waited_ms < delays_ms[kind];
         waited_ms += STEP_MS)
        usleep(STEP_MS * 1000);
}

static int fd_of(fuse_ino_t id)
{
    return (int)(id - FUSE_ROOT_ID);
}

static int delayed_inode(fuse_ino_t id)
{
    delay(NAMES);
    return fd_of(id);
}

static int delayed_file(const struct fuse_file_info *file)
{
    delay(DATA);
    return (int)file->fh;
}

static struct fd_path path_of(int fd)
{
    struct fd_path path;

    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

static void reply_result(fuse_req_t request, int result)
{
    fuse_reply_err(request, result < 0 ? errno : 0);
}

static int by_number(const void *left, const void *right)
{
    ino_t first = ((const struct inode *)left)->number;
    ino_t second = ((const struct inode *)right)->number;

    return (first > second) - (first < second);
}

static int look_up(int directory, const char *name, struct fuse_entry_param *entry)
{
    int fd = openat(directory, name, O_PATH | O_NOFOLLOW);
    struct inode *fresh;
    struct inode *inode;

    *entry = (struct fuse_entry_param){ 0 };
    if (fd < 0)
        return -1;
    fresh = malloc(sizeof(*fresh));
    if (!fresh || fstat(fd, &entry->attr))
        abort();
    *fresh = (struct inode){ .number = entry->attr.st_ino, .fd = fd };
    pthread_mutex_lock(&inodes_lock);
    inode = *(struct inode **)tsearch(fresh, &inodes, by_number);
    inode->lookups++;
    entry->ino = (fuse_ino_t)inode->fd + FUSE_ROOT_ID;
    pthread_mutex_unlock(&inodes_lock);
    if (inode != fresh) {
        close(fd);
        free(fresh);
    }
    return 0;
}

static void reply_entry(fuse_req_t request, int directory, const char *name)
{
    struct fuse_entry_param entry;

    if (look_up(directory, name, &entry))
        fuse_reply_err(request, errno);
    else
        fuse_reply_entry(request, &entry);
}

static void disk_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_entry(request, delayed_inode(parent), name);
}

static void disk_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups)
{
    struct stat status;
    struct inode *inode;

    if (id != FUSE_ROOT_ID && !fstat(fd_of(id), &status)) {
        pthread_mutex_lock(&inodes_lock);
        inode =
            *(struct inode **)tfind(&(struct inode){ .number = status.st_ino }, &inodes, by_number);
        inode->lookups -= lookups;
        if (!inode->lookups) {
            tdelete(inode, &inodes, by_number);
            close(inode->fd);
            free(inode);
        }
        pthread_mutex_unlock(&inodes_lock);
    }
    fuse_reply_none(request);
}

static void disk_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    struct stat status;

    (void)file;
    if (fstat(delayed_inode(id), &status))
        fuse_reply_err(request, errno);
    else
        fuse_reply_attr(request, &status, 0);
}

static struct timespec time_to_set(struct timespec time, int changes, int given, int now)
{
    if (changes & now)
        return (struct timespec){ .tv_nsec = UTIME_NOW };
    return changes & given ? time : (struct timespec){ .tv_nsec = UTIME_OMIT };
}

static void disk_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int changes,
                         struct fuse_file_info *file)
{
    struct fd_path path = path_of(delayed_inode(id));
    struct timespec times[] = {
        time_to_set(wanted->st_atim, changes, FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW),
        time_to_set(wanted->st_mtim, changes, FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW),
    };

    if ((changes & FUSE_SET_ATTR_MODE && chmod(path.text, wanted->st_mode)) ||
        (changes & FUSE_SET_ATTR_SIZE && truncate(path.text, wanted->st_size)) ||
        utimensat(AT_FDCWD, path.text, times, 0))
        fuse_reply_err(request, errno);
    else
        disk_getattr(request, id, file);
}

static void disk_readlink(fuse_req_t request, fuse_ino_t id)
{
    char target[PATH_MAX] = "";

    if (readlinkat(delayed_inode(id), "", target, sizeof(target) - 1) < 0)
        fuse_reply_err(request, errno);
    else
        fuse_reply_readlink(request, target);
}

static void disk_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
    if (mkdirat(delayed_inode(parent), name, mode))
        fuse_reply_err(request, errno);
    else
        reply_entry(request, fd_of(parent), name);
}

static void disk_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_result(request, unlinkat(delayed_inode(parent), name, 0));
}

static void disk_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_result(request, unlinkat(delayed_inode(parent), name, AT_REMOVEDIR));
}

static void disk_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
                        fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
    reply_result(request,
                 renameat2(delayed_inode(parent), name, fd_of(new_parent), new_name, flags));
}

/* The buffers of libfuse are not aligned for O_DIRECT. Returns -1 with errno set, or 0. */
static int open_file(int directory, const char *name, mode_t mode, struct fuse_file_info *file)
{
    int fd = openat(directory, name, file->flags & ~(O_DIRECT | O_NOFOLLOW), mode);

    file->fh = (uint64_t)fd;
    file->direct_io = 1;
    return fd < 0 ? -1 : 0;
}

static void disk_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    if (open_file(AT_FDCWD, path_of(delayed_inode(id)).text, 0, file))
        fuse_reply_err(request, errno);
    else
        fuse_reply_open(request, file);
}

static void disk_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                        struct fuse_file_info *file)
{
    struct fuse_entry_param entry;

    if (open_file(delayed_inode(parent), name, mode, file) || look_up(fd_of(parent), name, &entry))
        fuse_reply_err(request, errno);
    else
        fuse_reply_create(request, &entry, file);
}

static void disk_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    reply_result(request, close((int)file->fh));
}

static void disk_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                      struct fuse_file_info *file)
{
    struct fuse_bufvec data = FUSE_BUFVEC_INIT(size);

    (void)id;
    data.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK;
    data.buf[0].fd = delayed_file(file);
    data.buf[0].pos = offset;
    if (delays_ms[DATA] == FAIL)
        fuse_reply_err(request, EIO);
    else
        fuse_reply_data(request, &data, FUSE_BUF_NO_SPLICE);
}

static void disk_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size,
                       off_t offset, struct fuse_file_info *file)
{
    ssize_t written = pwrite(delayed_file(file), data, size, offset);

    (void)id;
    if (written < 0)
        fuse_reply_err(request, errno);
    else
        fuse_reply_write(request, (size_t)written);
}

static void disk_fsync(fuse_req_t request, fuse_ino_t id, int only_data,
                       struct fuse_file_info *file)
{
    (void)id;
    (void)only_data;
    (void)file;
    delay(DATA);
    fuse_reply_err(request, 0);
}

static void disk_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
                           struct fuse_file_info *file)
{
    (void)id;
    reply_result(request, fallocate(delayed_file(file), mode, offset, length));
}

static void disk_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence,
                       struct fuse_file_info *file)
{
    off_t found = lseek(delayed_file(file), offset, whence);

    (void)id;
    if (found < 0)
        fuse_reply_err(request, errno);
    else
        fuse_reply_lseek(request, found);
}

static void disk_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                         struct fuse_file_info *file)
{
    DIR *directory = opendir(path_of(delayed_inode(id)).text);
    char page[4096];
    size_t used = 0;

    (void)file;
    if (!directory) {
        fuse_reply_err(request, errno);
        return;
    }
    size = size < sizeof(page) ? size : sizeof(page);
    seekdir(directory, offset);
    for (struct dirent *entry; (entry = readdir(directory));) {
        struct stat status = { .st_ino = entry->d_ino, .st_mode = (mode_t)DTTOIF(entry->d_type) };
        size_t length = fuse_add_direntry(request, page + used, size - used, entry->d_name, &status,
                                          entry->d_off);

        if (length > size - used)
            break;
        used += length;
    }
    closedir(directory);
    fuse_reply_buf(request, page, used);
}

static void disk_statfs(fuse_req_t request, fuse_ino_t id)
{
    struct statvfs status;

    if (fstatvfs(delayed_inode(id), &status))
        fuse_reply_err(request, errno);
    else
        fuse_reply_statfs(request, &status);
}

static void disk_init(void *unused, struct fuse_conn_info *connection)
{
    (void)unused;
    connection->want |= connection->capable & FUSE_CAP_PARALLEL_DIROPS;
}

/* Calls that are held would keep an orderly end from ever coming. */
static void end(int signal_number)
{
    (void)signal_number;
    _exit(0);
}

static const struct fuse_lowlevel_ops operations = {
    .init = disk_init,
    .lookup = disk_lookup,
    .forget = disk_forget,
    .getattr = disk_getattr,
    .setattr = disk_setattr,
    .readlink = disk_readlink,
    .mkdir = disk_mkdir,
    .unlink = disk_unlink,
    .rmdir = disk_rmdir,
    .rename = disk_rename,
    .open = disk_open,
    .create = disk_create,
    .release = disk_release,
    .read = disk_read,
    .write = disk_write,
    .fsync = disk_fsync,
    .fallocate = disk_fallocate,
    .lseek = disk_lseek,
    .readdir = disk_readdir,
    .statfs = disk_statfs,
};

int main(int count, char **arguments)
{
    struct fuse_args no_options = FUSE_ARGS_INIT(1, arguments);
    struct fuse_loop_config *threads;
    struct fuse_session *session;
    struct rlimit files;

    if (count != 4) {
        fputs("usage: delayed-disk DIRECTORY MOUNTPOINT KNOB\n", stderr);
        return 2;
    }
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    signal(SIGTERM, end);
    umask(0);
    delays_ms = mmap(NULL, CALL_KINDS * sizeof(*delays_ms), PROT_READ, MAP_SHARED,
                     open(arguments[3], O_RDONLY), 0);
    if (delays_ms == MAP_FAILED || dup2(open(arguments[1], O_PATH), fd_of(FUSE_ROOT_ID)) < 0) {
        perror("delayed-disk");
        return 1;
    }
    session = fuse_session_new(&no_options, &operations, sizeof(operations), NULL);
    if (!session || fuse_session_mount(session, arguments[2]))
        return 1;
    threads = fuse_loop_cfg_create();
    fuse_loop_cfg_set_max_threads(threads, MAX_THREADS);
    return fuse_session_loop_mt(session, threads) ? 1 : 0;
}
