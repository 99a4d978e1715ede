#include "tools/ctl/publish/tree.h"

#include "common/access.h"
#include "common/admin/stats.h"
#include "common/clock.h"
#include "common/reserved.h"
#include "common/text.h"
#include "tools/ctl/compare/digest.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Whether a symlink's target climbs at most `depth` directories. A ".." after a name could climb
 * any number, since that name may be a symlink too. */
static bool stays_inside(const char *target, long depth)
{
    bool descended = false;

    if (*target == '/')
        return false;
    while (*target) {
        size_t length = strcspn(target, "/");
        bool climbs = length == 2 && strncmp(target, "..", 2) == 0;

        if (climbs && (descended || --depth < 0))
            return false;
        descended |= !climbs && !(length == 1 && *target == '.');
        target += length + strspn(target + length, "/");
    }
    return true;
}

/* The device number does not tell, since a bind mount may be of the same filesystem. */
static bool is_mount_point(const char *path)
{
    struct statx status;

    return statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* A copy gets no ACL, so its mode must do without one. */
static int apply_acl(const char *path, struct stat *status, struct rfs_error *error)
{
    int fd = open(path, O_PATH | O_CLOEXEC);
    int result = fd < 0 ? -errno : rfs_access_apply_acl(fd, status);

    if (fd >= 0)
        close(fd);
    return result ? rfs_fail_errno(error, RFS_IO, -result, "%s", path) : 0;
}

static int add_entry(struct rfs_tree *tree, const FTSENT *found, const char *target,
                     struct rfs_error *error)
{
    const char *name = found->fts_level ? rfs_path_below(tree->root, found->fts_path) + 1 : ".";
    struct rfs_tree_entry *entry;

    /* The array doubles whenever the count is a power of two. */
    if ((tree->count & (tree->count - 1)) == 0) {
        entry = reallocarray(tree->entries, rfs_max(2 * tree->count, 1), sizeof(*entry));
        if (!entry)
            return rfs_fail_memory(error);
        tree->entries = entry;
    }
    entry = &tree->entries[tree->count++];
    *entry = (struct rfs_tree_entry){ .name = strdup(name),
                                      .target = target ? strdup(target) : NULL,
                                      .status = *found->fts_statp };
    entry->is_mount_point = !found->fts_number && is_mount_point(found->fts_path);
    if (S_ISREG(entry->status.st_mode)) {
        tree->files++;
        tree->bytes += (uint64_t)entry->status.st_size;
        tree->self_contained &= entry->status.st_nlink == 1;
    }
    if (!entry->name || (target && !entry->target))
        return rfs_fail_memory(error);
    return target ? 0 : apply_acl(found->fts_path, &entry->status, error);
}

/* An entry's fts_number is the level of the last symlink that was followed on the way to it. A
 * symlink below that one must not climb above it, where the revision has other directories. */
static int visit_symlink(struct rfs_tree *tree, FTS *walk, FTSENT *found, struct rfs_error *error)
{
    char target[PATH_MAX] = "";

    if (readlink(found->fts_path, target, sizeof(target) - 1) < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "%s", found->fts_path);
    if (stays_inside(target, found->fts_level - 1 - found->fts_number))
        return add_entry(tree, found, target, error);
    if (access(found->fts_path, F_OK))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot follow the symlink %s to %s",
                              found->fts_path, target);
    tree->self_contained = false;
    found->fts_number = found->fts_level;
    fts_set(walk, found, FTS_FOLLOW);
    return 0;
}

static int visit(struct rfs_tree *tree, FTS *walk, FTSENT *found, struct rfs_error *error)
{
    if (found->fts_level && !found->fts_number)
        found->fts_number = found->fts_parent->fts_number;
    if (found->fts_level && rfs_name_is_reserved(found->fts_name)) {
        fts_set(walk, found, FTS_SKIP);
        return 0;
    }
    switch (found->fts_info) {
    case FTS_D:
    case FTS_F:
        return add_entry(tree, found, NULL, error);
    case FTS_DP:
        return 0;
    case FTS_SL:
        return visit_symlink(tree, walk, found, error);
    case FTS_DC:
        return rfs_fail(error, RFS_IO, ELOOP, "%s leads back to %.*s, which holds it",
                        found->fts_path, (int)found->fts_cycle->fts_pathlen, found->fts_path);
    case FTS_DEFAULT:
    case FTS_SLNONE:
        return rfs_fail(error, RFS_IO, ENOTSUP,
                        "%s is not a file, a directory or a symlink, so no revision can hold it",
                        found->fts_path);
    default:
        return rfs_fail_errno(error, RFS_IO, found->fts_errno, "%s", found->fts_path);
    }
}

int rfs_tree_scan(struct rfs_tree *tree, const char *root, struct rfs_error *error)
{
    FTSENT *found;
    FTS *walk;
    int result = 0;

    *tree = (struct rfs_tree){ .fd = -1, .self_contained = true };
    if (realpath(root, tree->root))
        tree->fd = open(tree->root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (tree->fd < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "%s", root);
    walk = fts_open((char *[]){ tree->root, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, by_name);
    if (!walk)
        return rfs_fail_errno(error, RFS_IO, errno, "%s", root);
    while (result == 0 && (found = fts_read(walk)))
        result = visit(tree, walk, found, error);
    if (result == 0 && errno)
        result = rfs_fail_errno(error, RFS_IO, errno, "cannot list %s", root);
    fts_close(walk);
    return result;
}

void rfs_tree_free(struct rfs_tree *tree)
{
    for (size_t i = 0; i < tree->count; i++) {
        free(tree->entries[i].name);
        free(tree->entries[i].target);
    }
    free(tree->entries);
    if (tree->fd >= 0)
        close(tree->fd);
    *tree = (struct rfs_tree){ .fd = -1 };
}

int rfs_digest_file(int directory, const char *name, uint64_t size, int copy_fd,
                    struct rfs_hash_text *digest)
{
    int fd = openat(directory, name, O_RDONLY | O_CLOEXEC);
    struct rfs_hash whole;
    int result;

    if (fd < 0)
        return -errno;
    result = rfs_digest_read_local(fd, size, copy_fd, &whole);
    if (result == 0 && pread(fd, &(char){ 0 }, 1, (off_t)size) > 0)
        result = -ESTALE;
    if (result == 0)
        *digest = rfs_hash_text(&whole);
    close(fd);
    return result;
}

/* `known` is the manifest's record at this file's place in the order, if there is one. */
static int find_digest(const struct rfs_tree *tree, struct rfs_tree_entry *entry,
                       const json_t *known, struct rfs_error *error)
{
    uint64_t size = (uint64_t)entry->status.st_size;
    char name[PATH_MAX];
    int result;

    if (known) {
        if (!rfs_json_get_path(known, "name", name) || strcmp(name, entry->name) != 0 ||
            rfs_json_get_count(known, "size") != size)
            return 0;
        rfs_text_format(entry->digest.text, sizeof(entry->digest.text), "%s",
                        rfs_stats_text(known, "digest"));
        return 0;
    }
    result = rfs_digest_file(tree->fd, entry->name, size, -1, &entry->digest);
    if (result == -ESTALE)
        return rfs_tree_fail_changed(tree, entry->name, error);
    if (result)
        return rfs_fail_errno(error, RFS_IO, -result, "cannot read %s/%s", tree->root, entry->name);
    return 0;
}

/* docs/publishing.md defines the listing. A change to it would give old content new paths. */
static int compute_id(struct rfs_tree *tree, struct rfs_error *error)
{
    char *listing = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&listing, &length);
    bool written = stream != NULL;

    for (size_t i = 0; written && i < tree->count; i++) {
        const struct rfs_tree_entry *entry = &tree->entries[i];
        const char *kind = S_ISDIR(entry->status.st_mode) ? "d" : entry->target ? "l" : "f";

        written = fprintf(stream, "%s%s%c%s%c", kind, entry->name, 0,
                          entry->target ? entry->target : entry->digest.text, 0) > 0;
    }
    if (stream && fclose(stream))
        written = false;
    if (written) {
        struct rfs_hash id = rfs_hash_of(listing, length);

        tree->id = rfs_hash_text(&id);
    }
    free(listing);
    return written ? 0 : rfs_fail_memory(error);
}

int rfs_tree_identify(struct rfs_tree *tree, const json_t *manifest, struct rfs_error *error)
{
    const json_t *files = json_object_get(manifest, "files");

    for (size_t i = 0, file = 0; i < tree->count; i++) {
        if (S_ISREG(tree->entries[i].status.st_mode) &&
            find_digest(tree, &tree->entries[i], json_array_get(files, file++), error))
            return -error->code;
    }
    return compute_id(tree, error);
}

json_t *rfs_tree_manifest(const struct rfs_tree *tree)
{
    json_t *files = json_array();

    for (size_t i = 0; i < tree->count; i++) {
        const struct rfs_tree_entry *entry = &tree->entries[i];

        if (S_ISREG(entry->status.st_mode) &&
            json_array_append_new(files,
                                  json_pack("{s:o, s:I, s:s}", "name", rfs_path_json(entry->name),
                                            "size", (json_int_t)entry->status.st_size, "digest",
                                            entry->digest.text))) {
            json_decref(files);
            return NULL;
        }
    }
    return json_pack("{s:o}", "files", files);
}

int rfs_tree_fail_changed(const struct rfs_tree *tree, const char *name, struct rfs_error *error)
{
    return rfs_fail(error, RFS_IO, ESTALE,
                    "%s/%s changed while it was read: try again when nothing writes there",
                    tree->root, name);
}

/* ctime is no sign of a write here, since our own hard links move it. */
static bool is_unchanged(const struct rfs_tree_entry *before, const struct rfs_tree_entry *now)
{
    const struct stat *a = &before->status;
    const struct stat *b = &now->status;

    if (S_ISDIR(a->st_mode))
        return S_ISDIR(b->st_mode);
    return a->st_mode == b->st_mode && a->st_size == b->st_size &&
           rfs_same_time(&a->st_mtim, &b->st_mtim);
}

int rfs_tree_check_unchanged(const struct rfs_tree *tree, struct rfs_error *error)
{
    struct rfs_tree now;
    int result = rfs_tree_scan(&now, tree->root, error);

    for (size_t i = 0; result == 0 && i < rfs_max(tree->count, now.count); i++) {
        const struct rfs_tree *longer = now.count > tree->count ? &now : tree;

        if (i >= rfs_min(tree->count, now.count) ||
            strcmp(tree->entries[i].name, now.entries[i].name) != 0 ||
            !is_unchanged(&tree->entries[i], &now.entries[i]))
            result = rfs_tree_fail_changed(tree, longer->entries[i].name, error);
    }
    rfs_tree_free(&now);
    return result;
}
