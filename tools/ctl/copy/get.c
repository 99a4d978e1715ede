/* rdmafsctl get: copies a file or a tree from the servers, without a mount. */
#include "tools/ctl/copy/get.h"

#include "common/access.h"
#include "common/clock.h"
#include "common/text.h"
#include "tools/ctl/copy/staging.h"
#include "tools/ctl/copy/target.h"
#include "tools/ctl/core/ctl.h"
#include "tools/ctl/core/screen.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct destination {
    char directory[PATH_MAX];
    char name[PATH_MAX]; /* of a single file */
    char staging[64];
};

static const struct rfs_option options[] = {
    { "options", RFS_OPTION_LIST, offsetof(struct rfs_get, options), .value_name = "OPTION,..." },
    { "progress", RFS_OPTION_FLAG, .at = offsetof(struct rfs_get, progress.logs) },
    { 0 },
};

/* The source's rights for its group are given only to the same group. Not every filesystem keeps
 * modes. */
static bool give_mode(int directory, const char *name, const struct rdmafs_attributes *source)
{
    mode_t mode = source->mode & ACCESSPERMS;
    mode_t mask = umask(0);
    struct stat copy;

    umask(mask);
    if (fstatat(directory, name, &copy, 0))
        return false;
    mode = (copy.st_gid == source->gid ? mode : rfs_access_for_another_group(mode)) & ~mask;
    if (S_ISDIR(copy.st_mode))
        mode |= S_IRWXU | (copy.st_mode & S_ISGID);
    return fchmodat(directory, name, mode, 0) == 0 || errno == EPERM || errno == ENOTSUP ||
           errno == ENOSYS;
}

/* Fails with EEXIST if the name is taken. Only a directory whose group matters gets a chmod, which
 * would override a default ACL and may clear the set-group-ID bit. */
static bool create_directory(int parent, const char *name, const struct rdmafs_attributes *source)
{
    mode_t mode = (source->mode & ACCESSPERMS) | S_IRWXU;
    mode_t for_any_group = rfs_access_for_another_group(mode);

    return mkdirat(parent, name, for_any_group) == 0 &&
           (for_any_group == mode || give_mode(parent, name, source));
}

/* A tree becomes `path`. A file does too, unless that is a directory: then it goes inside. */
static int choose_destination(struct rfs_get *get, struct rfs_get_item *root, const char *source,
                              const char *path, struct destination *destination,
                              struct rfs_error *error)
{
    const char *name = rfs_last_component(path);
    struct stat found;
    bool is_directory = !*name || (stat(path, &found) == 0 && S_ISDIR(found.st_mode));

    if (!rfs_text_format(destination->directory, PATH_MAX, "%s", path))
        return rfs_fail(error, RFS_IO, ENAMETOOLONG, "the destination's path is too long");
    if (S_ISDIR(root->attributes.mode))
        return !create_directory(AT_FDCWD, path, &root->attributes) && errno != EEXIST
                   ? rfs_fail_errno(error, RFS_IO, errno, "cannot create %s", path)
                   : 0;
    get->is_file_named = !is_directory;
    if (!is_directory)
        rfs_text_format(destination->directory, PATH_MAX, "%.*s.", (int)(name - path), path);
    rfs_text_format(destination->name, PATH_MAX, "%s",
                    is_directory ? rfs_last_component(source) : name);
    root->local = destination->name;
    if (!root->local[0] || strlen(root->local) > NAME_MAX)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "'%s' cannot be a file's name", root->local);
    return 0;
}

/* If the user has named a symlink to a regular file, that file becomes the destination, so that it
 * is replaced whole. */
static void follow_link(struct destination *destination)
{
    char path[2 * PATH_MAX];
    char real[PATH_MAX];
    struct stat found;
    const char *name;

    rfs_text_format(path, sizeof(path), "%s/%s", destination->directory, destination->name);
    if (lstat(path, &found) || !S_ISLNK(found.st_mode) || stat(path, &found) ||
        !S_ISREG(found.st_mode) || rfs_names_descriptor(AT_FDCWD, path) || !realpath(path, real))
        return;
    name = rfs_last_component(real);
    rfs_text_format(destination->directory, PATH_MAX, "%.*s.", (int)(name - real), real);
    rfs_text_format(destination->name, PATH_MAX, "%s", name);
}

static int open_directory(struct rfs_get *get, struct destination *destination,
                          struct rfs_error *error)
{
    if (get->is_file_named)
        follow_link(destination);
    get->directory = open(destination->directory, RFS_DIRECTORY_FLAGS);
    if (get->directory < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot write into %s", destination->directory);
    return 0;
}

static int open_staging(struct rfs_get *get, const struct rfs_get_item *root,
                        struct destination *destination, struct rfs_error *error)
{
    rfs_text_format(destination->staging, sizeof(destination->staging),
                    RFS_GET_STAGING_PREFIX "%.16s", rfs_download_name(root->local).text);
    get->staging = rfs_staging_open(get->directory, destination->directory, destination->staging,
                                    "get", error);
    return get->staging < 0 ? get->staging : 0;
}

static int fetch(struct rfs_get *get, struct rfs_get_item *item, struct rfs_error *error)
{
    const struct rfs_download_job job = { &get->reader, &get->progress, get->staging,
                                          item->remote, item->local,    &item->attributes };
    struct rfs_target target;
    int result;

    if (!item->streamed)
        return rfs_download(&job, error);
    if (rfs_target_open(&target, get->directory, item->local, get->is_file_named, error))
        return -error->code;
    result = target.is_stream ? rfs_target_stream(&target, &job, error)
                              : rfs_target_fail_as_changed(&target, error);
    rfs_target_close(&target);
    return result;
}

static bool make_directory(int parent, const char *name, const struct rdmafs_attributes *source)
{
    struct stat found;

    if (create_directory(parent, name, source))
        return true;
    if (errno != EEXIST || fstatat(parent, name, &found, AT_SYMLINK_NOFOLLOW))
        return false;
    errno = ENOTDIR;
    return S_ISDIR(found.st_mode);
}

static bool move_file(const struct rfs_get *get, const struct rfs_get_item *item, int parent)
{
    const struct rdmafs_attributes *attributes = &item->attributes;
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
                                      { attributes->modified_seconds,
                                        attributes->modified_nanoseconds } };
    struct rfs_hash_text staged = rfs_download_name(item->local);

    if (!give_mode(get->staging, staged.text, attributes))
        return false;
    /* Not every filesystem keeps times. */
    utimensat(get->staging, staged.text, times, 0);
    return renameat(get->staging, staged.text, parent, rfs_last_component(item->local)) == 0;
}

static int place_directory(const struct rfs_get *get, const struct rfs_get_item *item,
                           struct rfs_error *error)
{
    int parent = rfs_open_parent_below(get->directory, item->local);
    bool placed =
        parent >= 0 && make_directory(parent, rfs_last_component(item->local), &item->attributes);
    int code = errno;

    if (parent >= 0)
        close(parent);
    return placed ? 0 : rfs_fail_errno(error, RFS_IO, code, "cannot create %s", item->local);
}

static int check_file(struct rfs_get *get, struct rfs_get_item *item, struct rfs_error *error)
{
    struct rfs_target target;

    if (rfs_target_open(&target, get->directory, item->local, get->is_file_named, error))
        return -error->code;
    item->streamed = target.is_stream;
    get->uses_standard_output |= target.is_standard_output;
    rfs_target_close(&target);
    return 0;
}

/* Looks at the target again, since the download may have taken hours. */
static int place_file(const struct rfs_get *get, const struct rfs_get_item *item,
                      struct rfs_error *error)
{
    struct rfs_target target;
    int result = 0;

    if (rfs_target_open(&target, get->directory, item->local, get->is_file_named, error))
        return -error->code;
    if (target.is_stream)
        result = rfs_target_fail_as_changed(&target, error);
    else if (!move_file(get, item, target.parent))
        result = rfs_fail_errno(error, RFS_IO, errno, "cannot create %s", item->local);
    rfs_target_close(&target);
    return result;
}

static void remove_staging(const struct rfs_get *get, const char *name)
{
    DIR *entries = fdopendir(openat(get->staging, ".", RFS_DIRECTORY_FLAGS));

    for (const struct dirent *entry; entries && (entry = readdir(entries));)
        unlinkat(get->staging, entry->d_name, 0);
    if (entries)
        closedir(entries);
    unlinkat(get->directory, name, AT_REMOVEDIR);
}

/* Closes `fd`. Not every filesystem syncs directories. */
static bool sync_directory(int fd)
{
    bool synced = fd >= 0 && (fsync(fd) == 0 || errno == EINVAL);
    int code = errno;

    if (fd >= 0)
        close(fd);
    errno = code;
    return synced;
}

/* So that a power cut after success brings back no old file, and loses no new one. */
static int sync_names(const struct rfs_get *get, struct rfs_error *error)
{
    const struct rfs_get_item *previous = NULL;

    RFS_LIST_EACH (&get->items, item, struct rfs_get_item, in_get) {
        if ((!previous || item->parent != previous->parent) &&
            !sync_directory(rfs_open_parent_below(get->directory, item->local)))
            return rfs_fail_errno(error, RFS_IO, errno, "cannot sync the directory of %s",
                                  item->local);
        /* The destination's own name, in a directory that we may not be allowed to read. */
        if (!previous && S_ISDIR(item->attributes.mode))
            sync_directory(openat(get->directory, "..", RFS_DIRECTORY_FLAGS));
        previous = item;
    }
    return 0;
}

static int copy(struct rfs_get *get, const char *source, const char *path, struct rfs_error *error)
{
    struct rfs_get_item *root = RFS_LIST_FIRST(&get->items, struct rfs_get_item, in_get);
    static struct destination destination;

    if (choose_destination(get, root, source, path, &destination, error) ||
        open_directory(get, &destination, error))
        return -error->code;
    /* This goes first, so that a name that cannot be written costs no download. */
    RFS_LIST_EACH (&get->items, item, struct rfs_get_item, in_get) {
        if (S_ISDIR(item->attributes.mode) && place_directory(get, item, error))
            return -error->code;
        if (S_ISREG(item->attributes.mode) && check_file(get, item, error))
            return -error->code;
    }
    if (root->streamed)
        return fetch(get, root, error);
    if (open_staging(get, root, &destination, error))
        return -error->code;
    RFS_LIST_EACH (&get->items, item, struct rfs_get_item, in_get) {
        if (S_ISREG(item->attributes.mode) && fetch(get, item, error))
            return -error->code;
    }
    RFS_LIST_EACH (&get->items, item, struct rfs_get_item, in_get) {
        if (S_ISREG(item->attributes.mode) && !item->streamed && place_file(get, item, error))
            return -error->code;
    }
    remove_staging(get, destination.staging);
    return sync_names(get, error);
}

static void print_summary(const struct rfs_ctl *ctl, const struct rfs_get *get)
{
    uint64_t elapsed_us = rfs_now_us() - get->progress.started_us;
    json_t *summary =
        json_pack("{s:b, s:f}", "ok", get->skipped == 0, "seconds", (double)elapsed_us / 1e6);

    rfs_json_set_count(summary, "files", get->files);
    rfs_json_set_count(summary, "bytes", get->progress.bytes);
    rfs_json_set_count(summary, "resumed_bytes", get->progress.resumed_bytes);
    rfs_json_set_count(summary, "skipped", get->skipped);
    if (ctl->json)
        rfs_ctl_print(ctl, summary);
    else
        printf("copied %" PRIu64 " file%s, %s, at %s%s%s\n", get->files, rfs_plural(get->files),
               rfs_size_text(get->progress.bytes).text,
               rfs_rate_text(get->progress.fetched_bytes, elapsed_us).text,
               get->progress.resumed_bytes ? "; resumed after " : "",
               get->progress.resumed_bytes ? rfs_size_text(get->progress.resumed_bytes).text : "");
    json_decref(summary);
}

static int run(const struct rfs_ctl *ctl, struct rfs_get *get, const char *source, const char *path,
               struct rfs_error *error)
{
    int result;

    if (rfs_copy_reader_connect(&get->reader, source, &get->options, RFS_COPY_READER_RING_SIZE,
                                error) ||
        rfs_get_plan(get, error))
        return -error->code;
    get->progress.started_us = rfs_now_us();
    result = copy(get, source, path, error);
    rfs_copy_progress_clear(&get->progress);
    if (result)
        return result;
    /* The summary must not follow the file's bytes. */
    if (get->uses_standard_output)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    print_summary(ctl, get);
    if (get->skipped)
        return rfs_fail(error, RFS_IO, ENOENT, "skipped %" PRIu64 " name%s; the rest is copied",
                        get->skipped, rfs_plural(get->skipped));
    return 0;
}

int rfs_ctl_get(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct rfs_get get = { .progress.draws = !ctl->json && isatty(STDERR_FILENO),
                           .directory = -1,
                           .staging = -1 };
    int result;

    rfs_list_init(&get.items);
    count = rfs_copy_reader_parse_words(options, &get, arguments, count, error);
    if (count < 0)
        return count;
    if (count != 2 || !arguments[1][0])
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "get needs a source and a destination: SERVER:/EXPORT/PATH DEST");
    /* A pipe whose reader has gone is an error to report. */
    (void)signal(SIGPIPE, SIG_IGN);
    result = run(ctl, &get, arguments[0], arguments[1], error);
    rfs_copy_reader_disconnect(&get.reader);
    rfs_get_forget_plan(&get);
    if (get.staging >= 0)
        close(get.staging);
    if (get.directory >= 0)
        close(get.directory);
    return result;
}
