#include "server/exports.h"

#include "common/log.h"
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

int rfs_export_reach(const struct rfs_export *export, const char *path, int flags)
{
    struct open_how how = { .flags = (unsigned)(flags | O_PATH | O_CLOEXEC),
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS };

    for (int i = 0; i < RACE_RETRIES; i++) {
        int fd = (int)syscall(SYS_openat2, export->fd, path, &how, sizeof(how));

        if (fd >= 0 || errno != EAGAIN)
            return fd >= 0 ? fd : -errno;
    }
    return -EAGAIN;
}

static void destroy(struct rfs_timer *end)
{
    struct rfs_export *export = RFS_OWNER(end, struct rfs_export, end);

    if (export->ring)
        rfs_ring_destroy(export->ring);
    if (export->crew)
        rfs_crew_destroy(export->crew);
    if (export->fd >= 0)
        close(export->fd);
    free(export->directory);
    free(export->typed);
    free(export);
}

struct rfs_export *rfs_export_get(struct rfs_export *export)
{
    export->references++;
    return export;
}

void rfs_export_put(struct rfs_export *export)
{
    if (--export->references)
        return;
    /* The caller may be a callback of its ring or crew. By the timer's turn both are idle. */
    if (export->loop)
        rfs_timer_soon(export->loop, &export->end);
    else
        destroy(&export->end);
}

struct rfs_export *rfs_exports_find(const struct rfs_exports *exports, const char *name,
                                    size_t length)
{
    for (size_t i = 0; i < exports->count; i++) {
        if (strlen(exports->each[i]->name) == length &&
            strncmp(exports->each[i]->name, name, length) == 0)
            return exports->each[i];
    }
    return NULL;
}

static int open_directory(struct rfs_export *export, const char *directory, struct rfs_error *error)
{
    struct stat status;
    int probe;

    export->typed = strdup(directory);
    export->directory = export->typed ? realpath(directory, NULL) : NULL;
    if (export->directory)
        export->fd = open(export->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (export->fd < 0 || fstat(export->fd, &status))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot export %s", directory);
    export->device = status.st_dev;
    export->inode = status.st_ino;
    probe = rfs_export_reach(export, ".", 0);
    if (probe < 0)
        return rfs_fail_errno(error, RFS_SECURITY, -probe,
                              "cannot confine paths to %s with openat2, which needs Linux 5.6",
                              directory);
    close(probe);
    return 0;
}

/* The last component as it was typed, so that a symlink keeps its own name. */
static void name_after_directory(struct rfs_export *export)
{
    const char *directory = export->typed;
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

static int open_export(struct rfs_export *export, const char *specification,
                       struct rfs_error *error)
{
    size_t name_length = strcspn(specification, "=/");
    bool named = specification[name_length] == '=';

    if (open_directory(export, named ? specification + name_length + 1 : specification, error))
        return -error->code;
    if (named)
        rfs_text_format(export->name, sizeof(export->name), "%.*s", (int)name_length,
                        specification);
    else
        name_after_directory(export);
    if (!rfs_name_valid(export->name) || name_length > NAME_MAX)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "the export '%s' has no usable name; write NAME=DIR", specification);
    return 0;
}

/* `hiding` are the exports that win over this one. */
static int add_export(struct rfs_exports *exports, const struct rfs_exports *hiding,
                      const char *specification, struct rfs_error *error)
{
    size_t name_length = strcspn(specification, "=/");
    struct rfs_export *export;
    int result;

    if (specification[name_length] == '=' && rfs_exports_find(hiding, specification, name_length))
        return 0;
    export = malloc(sizeof(*export));
    if (!export)
        return rfs_fail_memory(error);
    *export = (struct rfs_export){ .fd = -1, .references = 1, .end.fire = destroy };
    result = open_export(export, specification, error);
    name_length = strlen(export->name);
    if (result == 0 && !rfs_exports_find(exports, export->name, name_length))
        exports->each[exports->count++] = rfs_export_get(export);
    else if (result == 0 && !rfs_exports_find(hiding, export->name, name_length))
        result =
            rfs_fail(error, RFS_REQUEST, EEXIST,
                     "two exports are named '%s'; tell them apart with NAME=DIR", export->name);
    rfs_export_put(export);
    return result;
}

int rfs_exports_open(struct rfs_exports *exports, char *const *specifications, size_t count,
                     size_t preferred, struct rfs_error *error)
{
    *exports = (struct rfs_exports){ .each = calloc(count, sizeof(struct rfs_export *)) };
    if (!exports->each)
        return rfs_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        const struct rfs_exports hiding = { exports->each, i < preferred ? 0 : preferred };

        if (add_export(exports, &hiding, specifications[i], error))
            return -error->code;
    }
    return 0;
}

static int start_threads(struct rfs_export *export, struct rfs_loop *loop, struct rfs_error *error)
{
    int result = rfs_ring_create(loop, &export->ring);

    export->loop = loop;
    if (result == 0)
        result = rfs_crew_create(loop, "disk", THREADS_EACH, &export->crew);
    return result ? rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the disk threads")
                  : 0;
}

static struct rfs_export *namesake(const struct rfs_exports *exports,
                                   const struct rfs_export *export)
{
    return exports ? rfs_exports_find(exports, export->name, strlen(export->name)) : NULL;
}

static bool are_same(const struct rfs_export *a, const struct rfs_export *b)
{
    return a->device == b->device && a->inode == b->inode && strcmp(a->typed, b->typed) == 0 &&
           strcmp(a->directory, b->directory) == 0;
}

int rfs_exports_start(struct rfs_exports *exports, const struct rfs_exports *running,
                      struct rfs_loop *loop, struct rfs_error *error)
{
    for (size_t i = 0; i < exports->count; i++) {
        struct rfs_export *known = namesake(running, exports->each[i]);

        if (known && are_same(known, exports->each[i])) {
            rfs_export_put(exports->each[i]);
            exports->each[i] = rfs_export_get(known);
        } else if (start_threads(exports->each[i], loop, error)) {
            return -error->code;
        }
    }
    return 0;
}

void rfs_exports_replace(struct rfs_exports *running, struct rfs_exports *next)
{
    const struct rfs_exports before = *running;

    for (size_t i = 0; i < before.count; i++) {
        if (!namesake(next, before.each[i]))
            rfs_log("no longer exporting /%s", before.each[i]->name);
    }
    for (size_t i = 0; i < next->count; i++) {
        if (namesake(&before, next->each[i]) != next->each[i])
            rfs_log("exporting %s as /%s", next->each[i]->directory, next->each[i]->name);
    }
    *running = *next;
    *next = before;
}

void rfs_exports_free(struct rfs_exports *exports)
{
    for (size_t i = 0; i < exports->count; i++)
        rfs_export_put(exports->each[i]);
    free(exports->each);
    *exports = (struct rfs_exports){ 0 };
}

struct rfs_export *rfs_exports_holding(const struct rfs_exports *exports, const char *path)
{
    for (size_t i = 0; i < exports->count; i++) {
        if (rfs_path_below(exports->each[i]->directory, path))
            return exports->each[i];
    }
    return NULL;
}

int rfs_exports_check_apart(const struct rfs_exports *exports, const char *state_dir,
                            const char *resolved, struct rfs_error *error)
{
    const struct rfs_export *around = rfs_exports_holding(exports, resolved);

    if (!around)
        return 0;
    return rfs_fail(error, RFS_REQUEST, EINVAL,
                    "the state directory %s is inside the export %s, which is never written to; "
                    "give another --state-dir",
                    state_dir, around->name);
}
