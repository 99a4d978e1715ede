#include "server/backend/exports.h"

#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "server/backend/local.h"
#include "server/backend/local_file.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* openat2 gives up with EAGAIN when a rename races with it. */
enum { RACE_RETRIES = 16 };
enum { MAX_COMMANDS_RUNNING = 16, MAX_COMMANDS = 1024 };

static int open_confined(int directory, const char *path, int flags, uint64_t resolve)
{
    struct open_how how = { .flags = (unsigned)(flags | O_CLOEXEC), .resolve = resolve };

    for (int i = 0; i < RACE_RETRIES; i++) {
        int fd = (int)syscall(SYS_openat2, directory, path, &how, sizeof(how));

        if (fd >= 0 || errno != EAGAIN)
            return fd >= 0 ? fd : -errno;
    }
    return -EAGAIN;
}

/* A symlink that has appeared in the path since the export was opened could lead anywhere. */
static int open_top(const struct rfs_export *export, int flags, struct statx *status)
{
    int fd = open_confined(AT_FDCWD, export->directory, flags | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    int result;

    if (fd < 0 || statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, status) == 0)
        return fd;
    result = -errno;
    close(fd);
    return result;
}

/* The device counts too, since the kernel reuses a mount's id at once. */
static uint64_t mount_of(const struct statx *status)
{
    return rfs_mix(makedev(status->stx_dev_major, status->stx_dev_minor)) ^ status->stx_mnt_id;
}

/* Returns 0, -ENOMEDIUM if the directory is empty, or another -errno. */
static int check_occupied(int path_fd)
{
    DIR *directory = opendir(rfs_descriptor_link(path_fd).path);
    const struct dirent *entry;
    int result;

    if (!directory)
        return -errno;
    errno = 0;
    while ((entry = readdir(directory)) && !rfs_name_valid(entry->d_name))
        continue;
    result = errno ? -errno : -ENOMEDIUM;
    closedir(directory);
    return entry ? 0 : result;
}

static int become_vacant(struct rfs_export *export, enum rfs_vacancy vacancy)
{
    const char *why = vacancy == RFS_EXPORT_REMOVED
                          ? "is no longer a directory; make it again, or change the export"
                          : "is now an empty directory on another filesystem; mount its disk, "
                            "or put something in it";
    struct rfs_error error;

    rfs_fail(&error, RFS_IO, ENOMEDIUM, "the export %s waits for %s, which %s", export->name,
             export->directory, why);
    if (atomic_exchange(&export->vacancy, vacancy) == RFS_EXPORT_OCCUPIED)
        rfs_error_report(&error);
    return -ENOMEDIUM;
}

static int reach_top(struct rfs_export *export, bool enters_disk)
{
    struct statx status = { 0 };
    int fd = open_top(export, O_PATH, &status);
    int result = 0;

    if (fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP)
        return become_vacant(export, RFS_EXPORT_REMOVED);
    if (fd < 0)
        return fd;
    if (enters_disk)
        result =
            rfs_disk_enter(makedev(status.stx_dev_major, status.stx_dev_minor), export->directory);
    if (result == 0 && mount_of(&status) != export->mount)
        result = check_occupied(fd);
    if (result == -ENOMEDIUM)
        become_vacant(export, RFS_EXPORT_UNMOUNTED);
    if (result) {
        close(fd);
        return result;
    }
    export->mount = mount_of(&status);
    if (atomic_exchange(&export->vacancy, RFS_EXPORT_OCCUPIED) != RFS_EXPORT_OCCUPIED)
        rfs_log("exporting %s as /%s again", export->directory, export->name);
    return fd;
}

static int reach(struct rfs_export *export, const char *path, int flags, uint64_t resolve)
{
    int top = reach_top(export, resolve & RESOLVE_NO_XDEV);
    int fd;

    if (top < 0)
        return top;
    fd =
        open_confined(top, path, flags | O_PATH, RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS | resolve);
    close(top);
    return fd;
}

int rfs_export_reach(struct rfs_export *export, const char *path, int flags)
{
    return reach(export, path, flags, 0);
}

int rfs_export_reach_on_own_mount(struct rfs_export *export, const char *path, int flags)
{
    return reach(export, path, flags, RESOLVE_NO_XDEV);
}

static void destroy(struct rfs_timer *end)
{
    struct rfs_export *export = container_of(end, struct rfs_export, end);

    if (export->disk)
        rfs_disk_queue_close(&export->queue);
    free(export->directory);
    free(export->typed);
    free(export);
}

static struct rfs_export *create(void)
{
    struct rfs_export *export = malloc(sizeof(*export));

    if (export)
        *export = (struct rfs_export){ .backend = &rfs_local_backend,
                                       .references = 1,
                                       .end.fire = destroy };
    return export;
}

struct rfs_export *rfs_export_get(struct rfs_export *export)
{
    assert(export->references > 0);
    export->references++;
    return export;
}

void rfs_export_put(struct rfs_export *export)
{
    assert(export->references > 0);
    if (--export->references)
        return;
    /* The caller may be a callback of a job that still uses it. */
    if (export->loop)
        rfs_timer_soon(export->loop, &export->end);
    else
        export->end.fire(&export->end);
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

static int refuse_unknown_export(const struct rfs_exports *exports, const char *name, size_t length,
                                 struct rfs_error *error)
{
    char known[200] = "";

    for (size_t i = 0, used = 0; i < exports->count; i++, used = strlen(known))
        rfs_text_format(known + used, sizeof(known) - used, "%s%s", i ? ", " : "",
                        exports->each[i]->name);
    return rfs_fail(error, RFS_REQUEST, ENOENT, "there is no export '%.*s'; this server has: %s",
                    (int)length, name, known);
}

int rfs_root_parse(const struct rfs_exports *exports, const char *text, struct rfs_root *root,
                   struct rfs_error *error)
{
    size_t name_length = strcspn(text, "/");
    const char *below = text + name_length + strspn(text + name_length, "/");

    root->export = rfs_exports_find(exports, text, name_length);
    /* For a client that only wants to try its rails. */
    if (!*text && exports->count)
        root->export = exports->each[0];
    if (!root->export)
        return refuse_unknown_export(exports, text, name_length, error);
    root->below = strdup(*below ? below : ".");
    return root->below ? 0 : rfs_fail_memory(error);
}

static int open_directory(struct rfs_export *export, const char *directory, struct rfs_error *error)
{
    struct statx status = { 0 };
    struct stat fresh;
    int result;
    int fd;

    export->typed = strdup(directory);
    export->directory = export->typed ? realpath(directory, NULL) : NULL;
    if (!export->directory)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot export %s", directory);
    fd = open_top(export, O_RDONLY, &status);
    if (fd == -ENOSYS || fd == -EPERM)
        return rfs_fail_errno(error, RFS_SECURITY, -fd,
                              "cannot confine paths to %s with openat2, which needs Linux 5.6",
                              directory);
    if (fd < 0)
        return rfs_fail_errno(error, RFS_IO, -fd, "cannot export %s", directory);
    result = fstatat(fd, ".", &fresh, 0) ? errno : 0;
    close(fd);
    if (result)
        return rfs_fail_errno(error, RFS_IO, result, "cannot export %s", directory);
    export->device = fresh.st_dev;
    export->mount = mount_of(&status);
    return 0;
}

int rfs_export_try_again(const struct rfs_export *export, struct rfs_error *error)
{
    struct rfs_export *trial = create();
    int result;

    if (!trial)
        return rfs_fail_memory(error);
    result = open_directory(trial, export->typed, error);
    destroy(&trial->end);
    return result;
}

static const char *directory_in(const char *specification)
{
    size_t name_length = strcspn(specification, "=/");

    return specification[name_length] == '=' ? specification + name_length + 1 : specification;
}

/* By default the last component as it was typed, so that a symlink keeps its own name. */
static bool choose_name(const char *specification, const char *resolved, char name[NAME_MAX + 1])
{
    const char *typed = directory_in(specification);
    size_t end = strlen(typed);
    size_t start;

    if (typed != specification)
        return rfs_text_format(name, NAME_MAX + 1, "%.*s", (int)(typed - specification - 1),
                               specification) &&
               rfs_name_valid(name);
    while (end > 0 && typed[end - 1] == '/')
        end--;
    for (start = end; start > 0 && typed[start - 1] != '/';)
        start--;
    rfs_text_format(name, NAME_MAX + 1, "%.*s", (int)(end - start), typed + start);
    if (rfs_name_valid(name))
        return true;
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): an open export has a directory. */
    rfs_text_format(name, NAME_MAX + 1, "%s", strrchr(resolved, '/') + 1);
    return rfs_name_valid(name);
}

/* These two give a reference, or NULL. */
static struct rfs_export *get_specified(const struct rfs_exports *exports,
                                        const char *specification)
{
    for (size_t i = 0; exports && i < exports->count; i++) {
        struct rfs_export *export = exports->each[i];
        char name[NAME_MAX + 1];

        if (strcmp(export->typed, directory_in(specification)) == 0 &&
            choose_name(specification, export->directory, name) && strcmp(export->name, name) == 0)
            return rfs_export_get(export);
    }
    return NULL;
}

static struct rfs_export *open_export(const char *specification, struct rfs_error *error)
{
    struct rfs_export *export = create();

    if (!export) {
        rfs_fail_memory(error);
        return NULL;
    }
    if (open_directory(export, directory_in(specification), error) == 0) {
        if (choose_name(specification, export->directory, export->name))
            return export;
        rfs_fail(error, RFS_REQUEST, EINVAL, "the export '%s' has no usable name; write NAME=DIR",
                 specification);
    }
    destroy(&export->end);
    return NULL;
}

static struct rfs_export *find_same_name(const struct rfs_exports *exports,
                                         const struct rfs_export *export)
{
    return exports ? rfs_exports_find(exports, export->name, strlen(export->name)) : NULL;
}

int rfs_exports_add(struct rfs_exports *exports, struct rfs_export *export, struct rfs_error *error)
{
    struct rfs_export **each;

    if (find_same_name(exports, export))
        return rfs_fail(error, RFS_REQUEST, EEXIST,
                        "two exports are named '%s'; tell them apart with NAME=%s", export->name,
                        export->origin ? "SERVER:/EXPORT" : "DIR");
    each = reallocarray(exports->each, exports->count + 1, sizeof(struct rfs_export *));
    if (!each)
        return rfs_fail_memory(error);
    each[exports->count++] = rfs_export_get(export);
    exports->each = each;
    return 0;
}

/* `hiding` are the exports that win over this one. */
static int add_export(struct rfs_exports *exports, const struct rfs_exports *hiding,
                      const struct rfs_exports *kept, const char *specification,
                      struct rfs_error *error)
{
    size_t name_length = strcspn(specification, "=/");
    struct rfs_export *export;
    int result = 0;

    if (specification[name_length] == '=' && rfs_exports_find(hiding, specification, name_length))
        return 0;
    export = get_specified(kept, specification);
    if (!export)
        export = open_export(specification, error);
    if (!export)
        return -error->code;
    if (!find_same_name(hiding, export))
        result = rfs_exports_add(exports, export, error);
    rfs_export_put(export);
    return result;
}

int rfs_exports_open(struct rfs_exports *exports, char *const *specifications, size_t count,
                     size_t preferred, const struct rfs_exports *kept, struct rfs_error *error)
{
    *exports = (struct rfs_exports){ 0 };
    for (size_t i = 0; i < count; i++) {
        const struct rfs_exports hiding = { exports->each, i < preferred ? 0 : preferred };

        if (add_export(exports, &hiding, kept, specifications[i], error))
            return -error->code;
    }
    return 0;
}

static int start(struct rfs_export *export, struct rfs_local_files *files, struct rfs_error *error)
{
    export->loop = files->disks->loop;
    export->files = files;
    export->disk = rfs_disk_get(files->disks, export->device, export->directory);
    if (!export->disk)
        return rfs_fail_memory(error);
    export->queue =
        (struct rfs_disk_queue){ .max_running = MAX_COMMANDS_RUNNING, .max_jobs = MAX_COMMANDS };
    rfs_disk_queue_open(&export->queue, export->disk, RFS_LANE_NAMES);
    rfs_disk_put(export->disk);
    return 0;
}

static bool are_same(const struct rfs_export *a, const struct rfs_export *b)
{
    return a->backend == b->backend && strcmp(a->typed, b->typed) == 0 &&
           strcmp(rfs_export_source(a), rfs_export_source(b)) == 0;
}

int rfs_exports_start(struct rfs_exports *exports, const struct rfs_exports *running,
                      struct rfs_local_files *files, struct rfs_error *error)
{
    for (size_t i = 0; i < exports->count; i++) {
        struct rfs_export *known = find_same_name(running, exports->each[i]);

        if (known && are_same(known, exports->each[i])) {
            rfs_export_get(known);
            rfs_export_put(exports->each[i]);
            exports->each[i] = known;
        } else if (exports->each[i]->directory && !exports->each[i]->loop &&
                   start(exports->each[i], files, error)) {
            return -error->code;
        }
    }
    return 0;
}

void rfs_exports_replace(struct rfs_exports *running, struct rfs_exports *next)
{
    const struct rfs_exports before = *running;

    for (size_t i = 0; i < before.count; i++) {
        before.each[i]->retired = true;
        if (!find_same_name(next, before.each[i]))
            rfs_log("no longer exporting /%s", before.each[i]->name);
    }
    for (size_t i = 0; i < next->count; i++) {
        next->each[i]->retired = false;
        if (find_same_name(&before, next->each[i]) != next->each[i])
            rfs_log("exporting %s as /%s", rfs_export_source(next->each[i]), next->each[i]->name);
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
        if (exports->each[i]->directory && rfs_path_below(exports->each[i]->directory, path))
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
