#include "tools/ctl/publish/revision.h"

#include "common/access.h"
#include "common/admin/stats.h"
#include "common/log.h"
#include "common/reserved.h"
#include "common/text.h"
#include "tools/ctl/core/files.h"
#include "tools/ctl/publish/history.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* A revision while it is put together, under a name of its own. */
struct staging {
    const struct rfs_tree *source;
    struct rfs_path root;
    json_t *holders; /* for each digest, the paths of the files that should have it */
    uint64_t copied_bytes;
};

static int path_in(const char *root, const char *name, struct rfs_path *path,
                   struct rfs_error *error)
{
    if (rfs_text_format(path->text, sizeof(path->text), "%s/%s", root, name))
        return 0;
    return rfs_fail_errno(error, RFS_IO, ENAMETOOLONG, "%s", name);
}

/* A holder that is lost for lack of memory costs only space. */
static void add_holder(json_t *holders, const char *digest, const char *path)
{
    if (!json_object_get(holders, digest))
        json_object_set_new(holders, digest, json_array());
    json_array_append_new(json_object_get(holders, digest), json_string_nocheck(path));
}

static void add_holders_of(json_t *holders, const struct rfs_destination *destination,
                           const char *id)
{
    struct rfs_path root = rfs_destination_path(destination, id);
    struct rfs_error ignored;
    json_t *manifest = NULL;
    const json_t *file;
    size_t index;

    rfs_destination_load(destination, id, &manifest, &ignored);
    json_array_foreach (json_object_get(manifest, "files"), index, file) {
        char name[PATH_MAX];
        struct rfs_path path;

        if (rfs_json_get_path(file, "name", name) && path_in(root.text, name, &path, &ignored) == 0)
            add_holder(holders, rfs_stats_text(file, "digest"), path.text);
    }
    json_decref(manifest);
}

static mode_t mode_for(const struct rfs_tree_entry *entry)
{
    return (entry->status.st_mode & ACCESSPERMS) | (S_ISDIR(entry->status.st_mode) ? S_IRWXU : 0);
}

/* Nobody writes to a revision, so write permission counts only where others would gain it. */
static bool has_same_access(const struct stat *status, const struct rfs_tree_entry *entry)
{
    mode_t differences = (status->st_mode & ACCESSPERMS) ^ mode_for(entry);
    mode_t harmless = S_IWUSR | (mode_for(entry) & (S_IWGRP | S_IWOTH));

    return (differences & ~harmless) == 0 &&
           ((status->st_mode & S_IROTH) ||
            (status->st_uid == entry->status.st_uid && status->st_gid == entry->status.st_gid));
}

/* As with cp -a, an owner that we may not give is no failure. */
static int give_access(const char *path, const struct rfs_tree_entry *entry,
                       struct rfs_error *error)
{
    bool has_group = chown(path, entry->status.st_uid, entry->status.st_gid) == 0 ||
                     chown(path, (uid_t)-1, entry->status.st_gid) == 0;

    if (!has_group && errno == EDQUOT)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot set the group of %s", path);
    if (chmod(path, has_group ? mode_for(entry) : rfs_access_for_another_group(mode_for(entry))))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot set the mode of %s", path);
    return 0;
}

/* The holder is read first: damage to an old revision must not pass into a new one. */
static bool link_to_holder(const struct staging *staging, const struct rfs_tree_entry *entry,
                           const char *path)
{
    const json_t *holders = json_object_get(staging->holders, entry->digest.text);

    for (size_t i = json_array_size(holders); i-- > 0;) {
        const char *holder = json_string_value(json_array_get(holders, i));
        struct rfs_hash_text digest;
        struct stat status;

        if (lstat(holder, &status) == 0 && S_ISREG(status.st_mode) &&
            has_same_access(&status, entry) &&
            rfs_digest_file(AT_FDCWD, holder, (uint64_t)entry->status.st_size, -1, &digest) == 0 &&
            strcmp(digest.text, entry->digest.text) == 0)
            return link(holder, path) == 0;
    }
    return false;
}

static int copy_file(struct staging *staging, const struct rfs_tree_entry *entry, const char *path,
                     struct rfs_error *error)
{
    const struct timespec times[] = { entry->status.st_atim, entry->status.st_mtim };
    const struct rfs_tree *source = staging->source;
    uint64_t size = (uint64_t)entry->status.st_size;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct rfs_hash_text digest = { "" };
    int result = fd < 0 ? -errno : rfs_digest_file(source->fd, entry->name, size, fd, &digest);

    if (result == 0 && futimens(fd, times))
        result = -errno;
    if (fd >= 0 && close(fd) && result == 0)
        result = -errno;
    if (result == -ESTALE || (result == 0 && strcmp(digest.text, entry->digest.text) != 0))
        return rfs_tree_fail_changed(source, entry->name, error);
    if (result)
        return rfs_fail_errno(error, RFS_IO, -result, "cannot copy %s/%s to %s", source->root,
                              entry->name, staging->root.text);
    staging->copied_bytes += size;
    add_holder(staging->holders, digest.text, path);
    return give_access(path, entry, error);
}

static int stage_entry(struct staging *staging, const struct rfs_tree_entry *entry,
                       struct rfs_error *error)
{
    struct rfs_path path;

    if (path_in(staging->root.text, entry->name, &path, error))
        return -error->code;
    if (S_ISREG(entry->status.st_mode))
        return link_to_holder(staging, entry, path.text)
                   ? 0
                   : copy_file(staging, entry, path.text, error);
    if (entry->target ? symlink(entry->target, path.text) : mkdir(path.text, 0700))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot create %s", path.text);
    return 0;
}

/* Gives what is under `root` the access that it has in `tree`, and flushes it. The root comes
 * last, so that nobody else gets into a new revision while we work in it. */
static int settle(const char *root, const struct rfs_tree *tree, bool sets_access,
                  struct rfs_error *error)
{
    for (size_t i = tree->count; i-- > 0;) {
        const struct rfs_tree_entry *entry = &tree->entries[i];
        struct rfs_path path;
        struct stat status;

        if (entry->target)
            continue;
        if (path_in(root, entry->name, &path, error))
            return -error->code;
        if (sets_access && lstat(path.text, &status) == 0 && !has_same_access(&status, entry) &&
            give_access(path.text, entry, error))
            return -error->code;
        if (rfs_flush_path(path.text, error))
            return -error->code;
    }
    return 0;
}

static int stage(struct staging *staging, const struct rfs_destination *destination,
                 struct rfs_error *error)
{
    const struct rfs_tree *source = staging->source;
    json_t *ids = rfs_destination_list(destination, error);
    const json_t *id;
    size_t index;

    if (!ids)
        return -error->code;
    json_array_foreach (ids, index, id)
        add_holders_of(staging->holders, destination, json_string_value(id));
    json_decref(ids);
    if (mkdir(staging->root.text, 0700))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot create %s", staging->root.text);
    for (size_t i = 1; i < source->count; i++) {
        if (stage_entry(staging, &source->entries[i], error))
            return -error->code;
    }
    if (settle(staging->root.text, source, true, error))
        return -error->code;
    return rfs_tree_check_unchanged(source, error);
}

static int save_manifest(const struct rfs_destination *destination, const struct rfs_tree *tree,
                         struct rfs_error *error)
{
    json_t *manifest = rfs_tree_manifest(tree);
    int result = manifest ? rfs_destination_save(destination, tree->id.text, manifest, error)
                          : rfs_fail_memory(error);

    json_decref(manifest);
    return result;
}

static int create(const struct rfs_destination *destination, const struct rfs_tree *source,
                  uint64_t *copied_bytes, struct rfs_error *error)
{
    struct rfs_path path = rfs_destination_path(destination, source->id.text);
    unsigned flags = rfs_destination_has(destination, source->id.text) ? RENAME_EXCHANGE : 0;
    struct staging staging = {
        .source = source,
        .root = rfs_destination_path(destination, RFS_PUBLISH_WORK_PREFIX "new"),
        .holders = json_object(),
    };
    struct rfs_error failure;
    int result = stage(&staging, destination, error);

    if (result == 0)
        result = save_manifest(destination, source, error);
    if (result == 0 && renameat2(AT_FDCWD, staging.root.text, AT_FDCWD, path.text, flags))
        result = rfs_fail_errno(error, RFS_IO, errno, "cannot %s %s", flags ? "replace" : "create",
                                path.text);
    if (result == 0)
        result = rfs_flush_path(destination->folder.text, error);
    if (rfs_remove_tree(AT_FDCWD, staging.root.text, &failure))
        rfs_log("%s", failure.message);
    json_decref(staging.holders);
    *copied_bytes += staging.copied_bytes;
    return result;
}

static int check(const struct rfs_destination *destination, const char *id, const json_t *manifest,
                 struct rfs_tree *tree, struct rfs_error *error)
{
    if (rfs_tree_scan(tree, rfs_destination_path(destination, id).text, error) ||
        rfs_tree_identify(tree, manifest, error))
        return -error->code;
    if (strcmp(tree->id.text, id) != 0)
        return rfs_fail(error, RFS_IO, EBADMSG,
                        "%s is not what was published: it is half copied, or was edited",
                        tree->root);
    return 0;
}

static bool is_intact(const struct rfs_destination *destination, const char *id)
{
    struct rfs_error damage;
    struct rfs_tree tree;
    int result = check(destination, id, NULL, &tree, &damage);

    rfs_tree_free(&tree);
    if (result)
        rfs_log("%s; replacing it", damage.message);
    return result == 0;
}

/* A file has one mode under all of its names. So one that is to get other access in this revision
 * is replaced by a copy, if other revisions share it. */
static int unshare_file(struct staging *staging, const char *root,
                        const struct rfs_tree_entry *entry, struct rfs_error *error)
{
    const char *copy = staging->root.text;
    struct rfs_path path;
    struct stat status;
    int result = path_in(root, entry->name, &path, error);

    if (result || !S_ISREG(entry->status.st_mode) || lstat(path.text, &status) ||
        status.st_nlink == 1 || has_same_access(&status, entry))
        return result;
    if (copy_file(staging, entry, copy, error) || rfs_flush_path(copy, error))
        result = -error->code;
    else if (rename(copy, path.text))
        result = rfs_fail_errno(error, RFS_IO, errno, "cannot replace %s", path.text);
    unlink(copy);
    return result;
}

/* Modes are no part of the ID, and to publish again is how a user corrects them. */
static int correct_access(const struct rfs_destination *destination, const struct rfs_tree *source,
                          uint64_t *copied_bytes, struct rfs_error *error)
{
    struct rfs_path root = rfs_destination_path(destination, source->id.text);
    struct staging staging = {
        .source = source,
        .root = rfs_destination_path(destination, RFS_PUBLISH_WORK_PREFIX "file"),
        .holders = json_object(),
    };
    int result = 0;

    for (size_t i = 0; result == 0 && i < source->count; i++)
        result = unshare_file(&staging, root.text, &source->entries[i], error);
    json_decref(staging.holders);
    *copied_bytes += staging.copied_bytes;
    return result ? result : settle(root.text, source, true, error);
}

int rfs_revision_store(const struct rfs_destination *destination, const struct rfs_tree *source,
                       uint64_t *copied_bytes, struct rfs_error *error)
{
    const char *id = source->id.text;

    if (!rfs_destination_has(destination, id) || !is_intact(destination, id))
        return create(destination, source, copied_bytes, error);
    if (rfs_tree_check_unchanged(source, error) ||
        correct_access(destination, source, copied_bytes, error))
        return -error->code;
    return save_manifest(destination, source, error);
}

static int adopt_tree(struct rfs_destination *destination, struct rfs_tree *tree,
                      struct rfs_error *error)
{
    const char *id = tree->id.text;
    uint64_t copied_bytes = 0;

    for (size_t i = 0; i < tree->count; i++) {
        if (strcmp(basename(tree->entries[i].name), RFS_REVISIONS) == 0)
            return rfs_fail(error, RFS_IO, EEXIST,
                            "it holds published models, and DEST must name one model");
        if (tree->entries[i].is_mount_point)
            return rfs_fail(error, RFS_IO, EBUSY, "%s/%s is a mount point: unmount it", tree->root,
                            tree->entries[i].name);
    }
    if (rfs_tree_identify(tree, NULL, error))
        return -error->code;
    /* Moving the directory keeps it for those who have it open. But it would break the symlinks
     * that leave it, and a file with a name elsewhere could be edited through that name. */
    if (tree->self_contained && !rfs_destination_has(destination, id)) {
        if (settle(tree->root, tree, false, error) || rfs_tree_check_unchanged(tree, error) ||
            save_manifest(destination, tree, error) ||
            rfs_history_add(destination, RFS_HISTORY_PUBLISH, id, error))
            return -error->code;
        return rfs_destination_move_in(destination, id, error);
    }
    if (rfs_revision_store(destination, tree, &copied_bytes, error) ||
        rfs_history_add(destination, RFS_HISTORY_PUBLISH, id, error))
        return -error->code;
    return rfs_destination_turn(destination, id, error);
}

/* An empty directory is nothing to roll back to. It goes now, because to swap it for the link
 * minutes later would remove whatever has been written to it by then. */
static int remove_empty(struct rfs_destination *destination, struct rfs_error *error)
{
    if (rmdir(destination->link.text) == 0) {
        destination->is_directory = false;
        return 0;
    }
    if (errno == ENOTEMPTY)
        return rfs_fail(error, RFS_IO, ENOTEMPTY,
                        "it holds only unfinished work: finish that, or remove the directory");
    return rfs_fail_errno(error, RFS_IO, errno, "it is empty, and cannot be removed");
}

int rfs_revision_adopt(struct rfs_destination *destination, struct rfs_error *error)
{
    struct rfs_tree tree;
    int result = rfs_tree_scan(&tree, destination->link.text, error);

    if (result == 0)
        result = tree.count > 1 ? adopt_tree(destination, &tree, error)
                                : remove_empty(destination, error);
    rfs_tree_free(&tree);
    if (result)
        return rfs_error_prefix(error, "cannot make the directory %s a revision",
                                destination->given);
    return 0;
}

int rfs_revision_open(const struct rfs_destination *destination, const char *id,
                      struct rfs_tree *tree, struct rfs_error *error)
{
    struct rfs_error ignored;
    json_t *manifest = NULL;
    int result;

    rfs_destination_load(destination, id, &manifest, &ignored);
    result = check(destination, id, manifest, tree, error);
    json_decref(manifest);
    return result;
}

int rfs_revision_flush(const struct rfs_destination *destination, const struct rfs_tree *tree,
                       struct rfs_error *error)
{
    if (settle(tree->root, tree, false, error))
        return -error->code;
    return rfs_flush_path(destination->folder.text, error);
}
