#include "server/exports.h"

#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* openat2 gives up with EAGAIN when a rename races with it. */
enum { RACE_RETRIES = 16 };
enum { THREADS_EACH = 128 };

static int open_beneath(int directory_fd, const char *path, int flags)
{
    struct open_how how = { .flags = (unsigned)(flags | O_PATH | O_CLOEXEC),
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS };

    for (int i = 0; i < RACE_RETRIES; i++) {
        int fd = (int)syscall(SYS_openat2, directory_fd, path, &how, sizeof(how));

        if (fd >= 0 || errno != EAGAIN)
            return fd >= 0 ? fd : -errno;
    }
    return -EAGAIN;
}

int rfs_reopen(int path_fd)
{
    char path[40];
    int fd;

    rfs_text_format(path, sizeof(path), "/proc/self/fd/%d", path_fd);
    fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    return fd >= 0 ? fd : -errno;
}

static struct rfs_export *find_export(const struct rfs_exports *exports, const char *name,
                                      size_t length)
{
    for (size_t i = 0; i < exports->count; i++) {
        if (strlen(exports->each[i].name) == length &&
            strncmp(exports->each[i].name, name, length) == 0)
            return &exports->each[i];
    }
    return NULL;
}

static int open_export(struct rfs_export *export, const char *directory, struct rfs_error *error)
{
    int probe;

    export->directory = realpath(directory, NULL);
    export->fd =
        export->directory ? open(export->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (export->fd < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot export %s", directory);
    probe = open_beneath(export->fd, ".", 0);
    if (probe < 0)
        return rfs_fail_errno(error, RFS_SECURITY, -probe,
                              "cannot confine paths to %s with openat2, which needs Linux 5.6",
                              directory);
    close(probe);
    return 0;
}

/* The last component as it was typed, so that a symlink keeps its own name. */
static void name_after_directory(struct rfs_export *export, const char *directory)
{
    size_t end = strlen(directory);
    size_t start;

    while (end > 0 && directory[end - 1] == '/')
        end--;
    for (start = end; start > 0 && directory[start - 1] != '/';)
        start--;
    rfs_text_format(export->name, sizeof(export->name), "%.*s", (int)(end - start),
                    directory + start);
    if (!rfs_name_valid(export->name))
        rfs_text_format(export->name, sizeof(export->name), "%s",
                        strrchr(export->directory, '/') + 1);
}

static int add_export(struct rfs_exports *exports, const char *specification,
                      struct rfs_error *error)
{
    struct rfs_export *export = &exports->each[exports->count];
    size_t name_length = strcspn(specification, "=/");
    bool named = specification[name_length] == '=';

    if (open_export(export, named ? specification + name_length + 1 : specification, error))
        return -error->code;
    if (named)
        rfs_text_format(export->name, sizeof(export->name), "%.*s", (int)name_length,
                        specification);
    else
        name_after_directory(export, specification);
    if (!rfs_name_valid(export->name) || name_length > NAME_MAX)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "the export '%s' has no usable name; write NAME=DIR", specification);
    if (find_export(exports, export->name, strlen(export->name)))
        return rfs_fail(error, RFS_REQUEST, EEXIST,
                        "two exports are named '%s'; tell them apart with NAME=DIR", export->name);
    exports->count++;
    return 0;
}

static int start_threads(struct rfs_export *export, struct rfs_loop *loop, struct rfs_error *error)
{
    int result = rfs_ring_create(loop, &export->ring);

    if (result == 0)
        result = rfs_crew_create(loop, "disk", THREADS_EACH, &export->crew);
    return result ? rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the disk threads")
                  : 0;
}

int rfs_exports_load(struct rfs_exports *exports, struct rfs_loop *loop,
                     char *const *specifications, size_t count, struct rfs_error *error)
{
    exports->count = 0;
    exports->each = calloc(count, sizeof(*exports->each));
    if (!exports->each)
        return rfs_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        if (add_export(exports, specifications[i], error) ||
            start_threads(&exports->each[i], loop, error))
            return -error->code;
    }
    return 0;
}

struct rfs_export *rfs_exports_holding(const struct rfs_exports *exports, const char *path)
{
    for (size_t i = 0; i < exports->count; i++) {
        const char *directory = exports->each[i].directory;
        size_t length = directory[1] ? strlen(directory) : 0;

        if (strncmp(path, directory, length) == 0 && (path[length] == '/' || path[length] == '\0'))
            return &exports->each[i];
    }
    return NULL;
}

static int refuse_unknown_export(const struct rfs_exports *exports, const char *name, size_t length,
                                 struct rfs_error *error)
{
    char known[200] = "";

    for (size_t i = 0, used = 0; i < exports->count; i++, used = strlen(known))
        rfs_text_format(known + used, sizeof(known) - used, "%s%s", i ? ", " : "",
                        exports->each[i].name);
    return rfs_fail(error, RFS_REQUEST, ENOENT, "there is no export '%.*s'; this server has: %s",
                    (int)length, name, known);
}

int rfs_root_parse(const struct rfs_exports *exports, const char *text, struct rfs_root *root,
                   struct rfs_error *error)
{
    size_t name_length = strcspn(text, "/");
    const char *below = text + name_length + strspn(text + name_length, "/");

    root->export = find_export(exports, text, name_length);
    if (!root->export)
        return refuse_unknown_export(exports, text, name_length, error);
    root->below = strdup(*below ? below : ".");
    return root->below ? 0 : rfs_fail_memory(error);
}

bool rfs_kind_is_served(mode_t mode)
{
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
}

int rfs_root_find(const struct rfs_root *root, const char *path, struct stat *status,
                  struct rfs_error *error)
{
    char whole[PATH_MAX];
    int result = -ENAMETOOLONG;

    /* For the root itself the final slash follows a symlink, and insists on a directory. */
    if (rfs_text_format(whole, sizeof(whole), "%s/%s", root->below, path))
        result = open_beneath(root->export->fd, whole, O_NOFOLLOW);
    if (result >= 0) {
        int fd = result;

        result = fstat(fd, status) ? -errno : -ENOENT;
        if (result == -ENOENT && rfs_kind_is_served(status->st_mode))
            return fd;
        close(fd);
    }
    if (result == -EXDEV)
        return rfs_fail(error, RFS_SECURITY, EACCES, "%s/%s leads outside the export",
                        root->export->name, whole);
    return rfs_fail_errno(error, RFS_IO, -result, "%s/%s", root->export->name,
                          strncmp(whole, "./", 2) == 0 ? whole + 2 : whole);
}

struct rfs_hash rfs_version_of(const struct stat *status)
{
    uint8_t bytes[7 * sizeof(uint64_t)];
    struct rfs_writer writer = RFS_WRITER(bytes);

    rfs_put_u64(&writer, status->st_dev);
    rfs_put_u64(&writer, status->st_ino);
    rfs_put_u64(&writer, (uint64_t)status->st_size);
    rfs_put_u64(&writer, (uint64_t)status->st_mtim.tv_sec);
    rfs_put_u64(&writer, (uint64_t)status->st_mtim.tv_nsec);
    rfs_put_u64(&writer, (uint64_t)status->st_ctim.tv_sec);
    rfs_put_u64(&writer, (uint64_t)status->st_ctim.tv_nsec);
    return rfs_hash_of(bytes, sizeof(bytes));
}
