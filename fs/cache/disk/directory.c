#include "fs/cache/disk/directory.h"

#include "common/clock.h"
#include "common/event/thread.h"
#include "common/process.h"
#include "common/text.h"
#include "fs/cache/disk/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define CATALOG_PREFIX "catalog-"
#define FORMAT_VERSION "1"
#define CHECK_TIMEOUT_US RFS_SECOND

struct check {
    atomic_bool left; /* by the caller or the thread; the second to leave frees it */
    int result;
    struct rfs_error error;
    char path[];
};

static int open_folder(int parent, const char *name)
{
    if (mkdirat(parent, name, 0700) && errno != EEXIST)
        return -1;
    return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Checksums stop accidents, not somebody who may write both the data and its sums. */
static int check_private(int top, const char *path, struct rfs_error *error)
{
    struct stat status;

    if (fstat(top, &status))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot examine %s", path);
    if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)))
        return rfs_fail(error, RFS_SECURITY, EACCES,
                        "another user may write to %s: make it this user's with mode 0700, or "
                        "choose another cache_dir",
                        path);
    return 0;
}

static int lock(int top, const char *path, struct rfs_error *error)
{
    if (flock(top, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno != EWOULDBLOCK)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot lock %s", path);
    return rfs_fail(error, RFS_REQUEST, EBUSY,
                    "%s is in use by another mount, or by a worker that has not yet ended: give "
                    "each mount its own cache_dir",
                    path);
}

static int check_format(const char *path, struct rfs_error *error)
{
    DIR *listing = opendir(path);
    const struct dirent *item;
    int result = 0;

    if (!listing)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot list %s", path);
    while (result == 0 && (item = readdir(listing))) {
        const char *version;

        if (strncmp(item->d_name, CATALOG_PREFIX, strlen(CATALOG_PREFIX)) != 0)
            continue;
        version = item->d_name + strlen(CATALOG_PREFIX);
        if (*version && !version[strspn(version, "0123456789")] &&
            strcmp(version, FORMAT_VERSION) != 0)
            result = rfs_fail(error, RFS_REQUEST, EPROTO,
                              "%s has cache format %s, and this rdmafs knows format " FORMAT_VERSION
                              ": upgrade rdmafs, or remove that directory",
                              path, version);
    }
    closedir(listing);
    return result;
}

static int open_parts(struct rfs_cache_directory *directory, const char *path,
                      struct rfs_error *error)
{
    struct statfs disk;

    directory->on_fuse = fstatfs(directory->top, &disk) == 0 && disk.f_type == FUSE_SUPER_MAGIC;
    directory->catalog = openat(directory->top, CATALOG_PREFIX FORMAT_VERSION,
                                O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    directory->read_only = directory->catalog < 0 && errno == EROFS;
    if (directory->read_only)
        directory->catalog = openat(directory->top, CATALOG_PREFIX FORMAT_VERSION,
                                    O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (directory->catalog < 0)
        return rfs_fail_errno(error, RFS_IO, directory->read_only ? EROFS : errno,
                              "cannot open the catalog in %s", path);
    directory->direct = rfs_cache_files_bypass_page_cache(directory->catalog);
    fcntl(directory->catalog, F_SETFL, 0);
    posix_fadvise(directory->catalog, 0, 0, POSIX_FADV_NORMAL);
    directory->contents = open_folder(directory->top, "contents");
    if (directory->contents < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot open %s/contents", path);
    return 0;
}

/* `top` has PATH_MAX bytes. */
static int open_top(struct rfs_cache_directory *directory, const char *path, char *top,
                    struct rfs_error *error)
{
    int result = rfs_text_format(top, PATH_MAX, "%s/rdmafs-cache", path)
                     ? rfs_make_directories(path)
                     : -ENAMETOOLONG;

    *directory = (struct rfs_cache_directory){ .top = -1, .catalog = -1, .contents = -1 };
    if (result)
        return rfs_fail_errno(error, RFS_IO, -result, "cannot make cache_dir %s", path);
    directory->top = open_folder(AT_FDCWD, top);
    if (directory->top < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot open %s", top);
    return check_private(directory->top, top, error);
}

static void leave_check(struct check *check)
{
    if (atomic_exchange(&check->left, true))
        free(check);
}

static void *run_check(void *argument)
{
    struct check *check = argument;
    struct rfs_cache_directory directory;
    char top[PATH_MAX];

    check->result = open_top(&directory, check->path, top, &check->error);
    if (check->result == 0)
        check->result = check_format(top, &check->error);
    if (check->result == 0)
        check->result = lock(directory.top, top, &check->error);
    rfs_cache_directory_close(&directory);
    leave_check(check);
    return NULL;
}

int rfs_cache_directory_check(const char *path, struct rfs_error *error)
{
    struct check *check = calloc(1, sizeof(*check) + strlen(path) + 1);
    pthread_t thread;
    int result;

    if (!check)
        return rfs_fail_memory(error);
    memcpy(check->path, path, strlen(path) + 1);
    result = rfs_thread_start(&thread, "cache-check", run_check, check);
    if (result) {
        free(check);
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot check cache_dir %s", path);
    }
    if (!rfs_thread_join_within(thread, CHECK_TIMEOUT_US)) {
        leave_check(check);
        return rfs_fail(error, RFS_IO, EINPROGRESS, "the disk of cache_dir %s has not answered",
                        path);
    }
    result = check->result;
    if (result)
        *error = check->error;
    free(check);
    return result;
}

int rfs_cache_directory_open(struct rfs_cache_directory *directory, const char *path,
                             struct rfs_error *error)
{
    char top[PATH_MAX];

    if (open_top(directory, path, top, error) || lock(directory->top, top, error) ||
        check_format(top, error) || open_parts(directory, top, error)) {
        rfs_cache_directory_close(directory);
        return -error->code;
    }
    return 0;
}

void rfs_cache_directory_close(struct rfs_cache_directory *directory)
{
    int *descriptors[] = { &directory->contents, &directory->catalog, &directory->top };

    for (size_t i = 0; i < RFS_COUNT_OF(descriptors); i++) {
        if (*descriptors[i] >= 0)
            close(*descriptors[i]);
        *descriptors[i] = -1;
    }
}

struct rfs_disk_space rfs_cache_directory_space(const struct rfs_cache_directory *directory)
{
    struct rfs_disk_space space = { .folders = 2 * (uint64_t)RFS_DISK_BLOCK };
    struct statvfs disk;
    struct stat status;

    if (fstatvfs(directory->top, &disk) == 0) {
        space.total = disk.f_blocks * disk.f_frsize;
        space.available = disk.f_bavail * disk.f_frsize;
    }
    if (fstat(directory->contents, &status) == 0)
        space.folders += (uint64_t)status.st_blocks * S_BLKSIZE;
    return space;
}
