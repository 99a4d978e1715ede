#include "tools/ctl/compare/tree.h"

#include "common/text.h"
#include "tools/ctl/compare/parallel.h"
#include "tools/ctl/copy/reader.h"
#include "tools/ctl/copy/staging.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* The directories of one depth are listed in parallel. */
struct listing {
    struct rdmafs_client *client;
    const char *root_path;
    int root_fd;
    struct rfs_entry **level;
};

struct rfs_joined_path rfs_join_path(const char *root, const char *path)
{
    struct rfs_joined_path joined;

    rfs_text_format(joined.text, sizeof(joined.text), "%s%s%s", root, root[0] && path[0] ? "/" : "",
                    path);
    return joined;
}

/* lost+found belongs to the filesystem, and only root can list it. */
static bool is_reserved(const char *name)
{
    return rfs_name_is_reserved(name) || strcmp(name, "lost+found") == 0;
}

static struct rfs_entry *create(const char *directory, const char *name, const char *target)
{
    struct rfs_entry *entry =
        calloc(1, sizeof(*entry) + strlen(directory) + strlen(name) + strlen(target) + 3);
    char *end;

    if (!entry)
        return NULL;
    end = stpcpy(stpcpy(entry->path, directory), directory[0] ? "/" : "");
    entry->name = end;
    end = stpcpy(end, name) + 1;
    entry->target = memcpy(end, target, strlen(target) + 1);
    return entry;
}

/* Appends to an array whose room is the next power of two. */
static bool append(struct rfs_entry ***array, size_t *count, struct rfs_entry *entry)
{
    if ((*count & (*count - 1)) == 0) {
        struct rfs_entry **grown =
            reallocarray(*array, rfs_max(2 * *count, 1), sizeof(struct rfs_entry *));

        if (!grown)
            return false;
        *array = grown;
    }
    (*array)[(*count)++] = entry;
    return true;
}

static struct rfs_entry *add_child(struct rfs_entry *parent, const char *name, const char *target,
                                   struct rfs_error *error)
{
    struct rfs_entry *child;

    if (strlen(parent->path) + strlen(name) + 1 >= PATH_MAX) {
        rfs_fail(error, RFS_IO, ENAMETOOLONG, "a path is over %d bytes long: %s", PATH_MAX - 1,
                 parent->path);
        return NULL;
    }
    child = create(parent->path, name, target);
    if (child && append(&parent->children, &parent->count, child))
        return child;
    free(child);
    rfs_fail_memory(error);
    return NULL;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(struct rfs_entry *const *)a)->name, (*(struct rfs_entry *const *)b)->name);
}

/* A directory that changes while it is read may give a name twice. */
static int sort_children(struct rfs_entry *directory, struct rfs_error *error)
{
    if (directory->count)
        qsort(directory->children, directory->count, sizeof(struct rfs_entry *), compare_names);
    for (size_t i = 1; i < directory->count; i++) {
        if (compare_names(&directory->children[i - 1], &directory->children[i]) == 0)
            return rfs_fail(error, RFS_IO, EAGAIN, "%s changed while it was listed",
                            directory->children[i]->path);
    }
    return 0;
}

static void describe_remote(struct rfs_entry *entry, const struct rdmafs_attributes *attributes)
{
    entry->mode = attributes->mode;
    entry->uid = attributes->uid;
    entry->gid = attributes->gid;
    entry->size = attributes->size;
    entry->modified =
        (struct timespec){ attributes->modified_seconds, attributes->modified_nanoseconds };
    memcpy(entry->version.bytes, attributes->version, sizeof(entry->version.bytes));
}

static int fail_remote(int result, const char *path, struct rfs_error *error)
{
    if (result == -ENOENT || result == -ENOTDIR || result == -ESTALE)
        return rfs_fail(error, RFS_IO, EAGAIN, "/%s changed while it was listed", path);
    return rfs_copy_reader_check(result, error);
}

/* The listing has no target for an unexamined symlink, so the next listing must say. */
static int examine_remote(const struct listing *listing, const struct rfs_entry *entry,
                          struct rdmafs_attributes *attributes, struct rfs_error *error)
{
    struct rfs_joined_path path = rfs_join_path(listing->root_path, entry->path);
    int result =
        rdmafs_stat(listing->client, path.text, RDMAFS_NO_FOLLOW, attributes, sizeof(*attributes));

    if (result == 0 && S_ISLNK(attributes->mode))
        result = -ESTALE;
    return result ? fail_remote(result, path.text, error) : 0;
}

static int list_remote(void *context, size_t index, struct rfs_error *error)
{
    const struct listing *listing = context;
    struct rfs_entry *parent = listing->level[index];
    struct rfs_joined_path path = rfs_join_path(listing->root_path, parent->path);
    struct rdmafs_attributes attributes;
    struct rdmafs_directory *directory;
    const char *target;
    const char *name;
    int result = rdmafs_opendir(listing->client, path.text, &directory);

    if (result)
        return fail_remote(result, path.text, error);
    while (result == 0 &&
           rdmafs_readdir_target(directory, &name, &target, &attributes, sizeof(attributes)) > 0) {
        struct rfs_entry *child;

        if (is_reserved(name))
            continue;
        child = add_child(parent, name, target, error);
        if (!child)
            result = -error->code;
        else if (!rfs_copy_is_examined(&attributes))
            result = examine_remote(listing, child, &attributes, error);
        if (result == 0)
            describe_remote(child, &attributes);
    }
    rdmafs_closedir(directory);
    return result ? result : sort_children(parent, error);
}

static int stat_local(int directory, const char *name, struct statx *status)
{
    return statx(directory, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT,
                 STATX_BASIC_STATS | STATX_MNT_ID, status);
}

/* The version leaves the device out, whose number may change at a reboot. */
static void describe_local(struct rfs_entry *entry, const struct statx *status)
{
    const uint64_t facts[] = { status->stx_ino,
                               status->stx_size,
                               (uint64_t)status->stx_mtime.tv_sec,
                               status->stx_mtime.tv_nsec,
                               (uint64_t)status->stx_ctime.tv_sec,
                               status->stx_ctime.tv_nsec };
    uint64_t device = makedev(status->stx_dev_major, status->stx_dev_minor);

    entry->mode = status->stx_mode;
    entry->uid = status->stx_uid;
    entry->gid = status->stx_gid;
    entry->size = status->stx_size;
    entry->modified = (struct timespec){ status->stx_mtime.tv_sec, status->stx_mtime.tv_nsec };
    entry->version = rfs_hash_of(facts, sizeof(facts));
    entry->inode = status->stx_ino;
    entry->links = status->stx_nlink;
    entry->mount = status->stx_mask & STATX_MNT_ID ? status->stx_mnt_id : device;
}

static int add_local_child(struct rfs_entry *parent, int directory, const char *name,
                           struct rfs_error *error)
{
    struct rfs_entry *child;
    char target[PATH_MAX];
    struct statx status;
    ssize_t length = stat_local(directory, name, &status);

    if (length == 0 && S_ISLNK(status.stx_mode))
        length = readlinkat(directory, name, target, sizeof(target) - 1);
    if (length < 0 && errno == ENOENT)
        return 0;
    if (length < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot look at %s",
                              rfs_join_path(parent->path, name).text);
    target[length] = '\0';
    child = add_child(parent, name, target, error);
    if (!child)
        return -error->code;
    describe_local(child, &status);
    child->is_reserved = is_reserved(name);
    return 0;
}

static int list_local(void *context, size_t index, struct rfs_error *error)
{
    const struct listing *listing = context;
    struct rfs_entry *parent = listing->level[index];
    int fd = rfs_open_directory_below(listing->root_fd, parent->path);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    const struct dirent *entry;
    int result = 0;

    while (directory && result == 0 && (errno = 0, entry = readdir(directory))) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            result = add_local_child(parent, fd, entry->d_name, error);
    }
    if (result == 0 && errno)
        result = rfs_fail_errno(error, RFS_IO, errno, "cannot list ./%s", parent->path);
    if (directory)
        closedir(directory);
    else if (fd >= 0)
        close(fd);
    return result ? result : sort_children(parent, error);
}

/* Replaces the level with the directories in it. */
static int descend(struct listing *listing, size_t *count, struct rfs_error *error)
{
    struct rfs_entry **next = NULL;
    size_t next_count = 0;
    bool fits = true;

    for (size_t i = 0; i < *count; i++) {
        for (size_t j = 0; j < listing->level[i]->count && fits; j++) {
            struct rfs_entry *child = listing->level[i]->children[j];

            if (S_ISDIR(child->mode) && !child->is_reserved)
                fits = append(&next, &next_count, child);
        }
    }
    free(listing->level);
    listing->level = next;
    *count = next_count;
    return fits ? 0 : rfs_fail_memory(error);
}

/* Takes the root. */
static int list_below(struct listing *listing, rfs_parallel_job *list, struct rfs_entry *root,
                      struct rfs_entry **out, struct rfs_error *error)
{
    size_t count = 0;
    int result = 0;

    if (S_ISDIR(root->mode) && !append(&listing->level, &count, root))
        result = rfs_fail_memory(error);
    while (result == 0 && count) {
        result = rfs_parallel_run(count, list, listing, error);
        if (result == 0)
            result = descend(listing, &count, error);
    }
    free(listing->level);
    if (result)
        rfs_entry_free(root);
    else
        *out = root;
    return result;
}

int rfs_tree_list_remote(struct rdmafs_client *client, const char *path, struct rfs_entry **out,
                         struct rfs_error *error)
{
    struct rdmafs_attributes attributes;
    struct rfs_entry *root;

    if (rfs_copy_reader_check(rdmafs_stat(client, path, 0, &attributes, sizeof(attributes)), error))
        return -error->code;
    root = create("", "", "");
    if (!root)
        return rfs_fail_memory(error);
    describe_remote(root, &attributes);
    return list_below(&(struct listing){ .client = client, .root_path = path }, list_remote, root,
                      out, error);
}

int rfs_tree_list_local(int directory, struct rfs_entry **out, struct rfs_error *error)
{
    struct rfs_entry *root;
    struct statx status;

    if (stat_local(directory, "", &status))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot look at the destination");
    root = create("", "", "");
    if (!root)
        return rfs_fail_memory(error);
    describe_local(root, &status);
    return list_below(&(struct listing){ .root_fd = directory }, list_local, root, out, error);
}

void rfs_entry_free(struct rfs_entry *root)
{
    if (!root)
        return;
    for (size_t i = 0; i < root->count; i++)
        rfs_entry_free(root->children[i]);
    free(root->children);
    free(root);
}

const struct rfs_entry *rfs_tree_child(const struct rfs_entry *directory, const char *name)
{
    const struct rfs_entry *key = &(struct rfs_entry){ .name = name };
    struct rfs_entry **found = directory && directory->count
                                   ? bsearch(&key, directory->children, directory->count,
                                             sizeof(struct rfs_entry *), compare_names)
                                   : NULL;

    return found ? *found : NULL;
}

const struct rfs_entry *rfs_tree_next_name(size_t count, const struct rfs_entry *const *directories,
                                           size_t *positions, const struct rfs_entry **children)
{
    const struct rfs_entry *first = NULL;

    for (size_t i = 0; i < count; i++) {
        bool has_more = directories[i] && positions[i] < directories[i]->count;

        children[i] = has_more ? directories[i]->children[positions[i]] : NULL;
        if (children[i] && (!first || strcmp(children[i]->name, first->name) < 0))
            first = children[i];
    }
    for (size_t i = 0; i < count; i++) {
        if (first && children[i] && strcmp(children[i]->name, first->name) == 0)
            positions[i]++;
        else
            children[i] = NULL;
    }
    return first;
}

bool rfs_tree_equal(const struct rfs_entry *a, const struct rfs_entry *b)
{
    const struct rfs_entry *const both[] = { a, b };
    const struct rfs_entry *children[2];
    const struct rfs_entry *child;
    size_t positions[2] = { 0 };

    if (!a || !b)
        return a == b;
    if ((a->mode & S_IFMT) != (b->mode & S_IFMT) || strcmp(a->target, b->target) != 0 ||
        (S_ISREG(a->mode) && !rfs_hash_equal(&a->version, &b->version)))
        return false;
    while ((child = rfs_tree_next_name(2, both, positions, children))) {
        if (!child->is_reserved && !rfs_tree_equal(children[0], children[1]))
            return false;
    }
    return true;
}
