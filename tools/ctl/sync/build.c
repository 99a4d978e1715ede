/* Makes what is to go into the destination, complete, in each volume's work directory. Every file
 * there is a hard link, to a staged file or to one that the destination has. */
#include "tools/ctl/sync/sync.h"

#include "tools/ctl/copy/staging.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

static int fail_to_create(const struct rfs_sync_name *name, struct rfs_error *error)
{
    return rfs_fail_errno(error, RFS_IO, errno, "cannot create %s", name->entry->path);
}

static bool link_local(int root, const struct rfs_entry *entry, int directory, const char *as)
{
    int parent = rfs_open_parent_below(root, entry->path);
    bool linked = parent >= 0 && linkat(parent, entry->name, directory, as, 0) == 0;

    if (parent >= 0)
        close(parent);
    return linked;
}

/* A staged file keeps its own name until the end, so that an interruption loses no download. */
static bool link_file(int root, const struct rfs_sync_file *file, int directory, const char *as)
{
    if (file->keeps_match)
        return link_local(root, file->match->entry, directory, as);
    return linkat(file->volume->staging, rfs_download_name(file->entry->path).text, directory, as,
                  0) == 0 &&
           rfs_sync_set_attributes(directory, as, file->entry);
}

/* A directory that is exchanged takes along what only the destination has and is not to delete. */
static bool is_wanted(const struct rfs_sync_attempt *attempt, const struct rfs_sync_name *name)
{
    return name->source || !attempt->deletes || name->holds_reserved;
}

static int build(const struct rfs_sync_attempt *attempt, const struct rfs_sync_name *name,
                 int directory, const char *as, struct rfs_error *error);

static int build_directory(const struct rfs_sync_attempt *attempt, const struct rfs_sync_name *name,
                           int parent, const char *as, struct rfs_error *error)
{
    int fd = mkdirat(parent, as, 0700) ? -1 : openat(parent, as, RFS_DIRECTORY_FLAGS | O_NOFOLLOW);
    int result = fd < 0 ? fail_to_create(name, error) : 0;

    RFS_LIST_EACH (&name->children, child, struct rfs_sync_name, in_parent) {
        if (result == 0 && is_wanted(attempt, child))
            result = build(attempt, child, fd, child->entry->name, error);
    }
    if (result == 0 && !rfs_sync_set_attributes(parent, as, name->entry))
        result = fail_to_create(name, error);
    if (fd >= 0)
        close(fd);
    return result;
}

static int build(const struct rfs_sync_attempt *attempt, const struct rfs_sync_name *name,
                 int directory, const char *as, struct rfs_error *error)
{
    const struct rfs_entry *entry = name->entry;
    bool built;

    if (S_ISDIR(entry->mode))
        return build_directory(attempt, name, directory, as, error);
    if (S_ISLNK(entry->mode))
        built = symlinkat(entry->target, directory, as) == 0 &&
                rfs_sync_set_attributes(directory, as, entry);
    else if (name->source_file)
        built = link_file(attempt->root, name->source_file, directory, as);
    else
        built = link_local(attempt->root, entry, directory, as);
    return built ? 0 : fail_to_create(name, error);
}

int rfs_sync_build(struct rfs_sync_attempt *attempt, struct rfs_error *error)
{
    RFS_LIST_EACH (&attempt->changes, name, struct rfs_sync_name, in_changes) {
        if (name->in_stage && build(attempt, name, name->volume->work,
                                    rfs_download_name(name->entry->path).text, error))
            return -error->code;
    }
    /* One call for all the inodes, names and attributes, where an fsync of each would take long. */
    RFS_LIST_EACH (&attempt->volumes, volume, struct rfs_sync_volume, in_attempt) {
        if (volume->work >= 0 && syncfs(volume->work))
            return rfs_fail_errno(error, RFS_IO, errno, "cannot write to the disk of %s",
                                  rfs_join_path(attempt->destination, volume->path).text);
    }
    return 0;
}
