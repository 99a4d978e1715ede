/* Renames what was built into place, and what is to go out of it. Then it adjusts attributes, and
 * records the digests of the files as they now are. */
#include "tools/ctl/sync/sync.h"

#include "common/clock.h"
#include "common/text.h"
#include "tools/ctl/copy/staging.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Two changes within one tick of the filesystem's clock leave the same ctime. */
#define TICK_US (12 * RFS_MILLISECOND)

static bool take_out(const struct rfs_sync_name *name, int parent)
{
    char old[sizeof(struct rfs_hash_text) + 8];

    rfs_text_format(old, sizeof(old), "%s.old", rfs_download_name(name->entry->path).text);
    return renameat(parent, name->entry->name, name->volume->work, old) == 0;
}

static bool put_in(const struct rfs_sync_name *name, int parent)
{
    struct rfs_hash_text built = rfs_download_name(name->entry->path);
    const struct rfs_sync_volume *volume = name->volume;
    /* A plain rename replaces only a file or a link, and only with one of those. */
    bool is_blocked = name->local && !name->out_stage &&
                      (S_ISDIR(name->local->mode) || S_ISDIR(name->source->mode));

    rfs_sync_allow_writing(volume->work, built.text);
    if (is_blocked && volume->can_exchange)
        return renameat2(volume->work, built.text, parent, name->entry->name, RENAME_EXCHANGE) == 0;
    return (!is_blocked || take_out(name, parent)) &&
           renameat(volume->work, built.text, parent, name->entry->name) == 0;
}

static bool share_parent(const struct rfs_entry *a, const struct rfs_entry *b)
{
    return a->name - a->path == b->name - b->path &&
           memcmp(a->path, b->path, (size_t)(a->name - a->path)) == 0;
}

static bool move(const struct rfs_sync_name *name, enum rfs_sync_stage stage, int parent)
{
    rfs_sync_allow_writing(parent, ".");
    rfs_sync_allow_writing(parent, name->entry->name);
    return name->out_stage == stage ? take_out(name, parent) : put_in(name, parent);
}

/* Goes through a stage's names: it moves them, or with `flushes` it syncs their directories. */
static int run_stage(const struct rfs_sync_attempt *attempt, enum rfs_sync_stage stage,
                     bool flushes, struct rfs_error *error)
{
    const struct rfs_entry *previous = NULL;
    int parent = -1;
    int result = 0;

    RFS_LIST_EACH (&attempt->changes, name, struct rfs_sync_name, in_changes) {
        bool is_new_parent;

        if (result || (name->out_stage != stage && name->in_stage != stage))
            continue;
        is_new_parent = !previous || !share_parent(previous, name->entry);
        previous = name->entry;
        if (is_new_parent && parent >= 0)
            close(parent);
        if (is_new_parent)
            parent = rfs_open_parent_below(attempt->root, name->entry->path);
        /* Not every filesystem syncs directories. */
        if (parent < 0 || (flushes ? is_new_parent && fsync(parent) && errno != EINVAL
                                   : !move(name, stage, parent)))
            result = rfs_fail_errno(error, RFS_IO, errno, "cannot %s %s",
                                    name->source ? "create" : "delete", name->entry->path);
    }
    if (parent >= 0)
        close(parent);
    return result;
}

/* A signal waits for the renames, so that it leaves no model withdrawn. */
static int run_stages(const struct rfs_sync_attempt *attempt, struct rfs_error *error)
{
    sigset_t before;
    sigset_t all;
    int result = 0;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    for (enum rfs_sync_stage stage = RFS_STAGE_NEVER + 1; stage < RFS_STAGE_COUNT && result == 0;
         stage++) {
        if (run_stage(attempt, stage, false, error) || run_stage(attempt, stage, true, error))
            result = -error->code;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

static int adjust(int root, const struct rfs_entry *local, const struct rfs_entry *wanted,
                  struct rfs_error *error)
{
    bool is_top = !local->path[0];
    int result = 0;
    int parent;

    if (rfs_sync_has_attributes(local, wanted))
        return 0;
    parent = rfs_open_parent_below(root, local->path);
    /* The destination itself may be another user's, who lets us write into it. */
    if ((parent < 0 || !rfs_sync_set_attributes(parent, is_top ? "." : local->name, wanted)) &&
        !(is_top && errno == EPERM))
        result = rfs_fail_errno(error, RFS_IO, errno, "cannot set the mode, owner or time of ./%s",
                                local->path);
    if (parent >= 0)
        close(parent);
    return result;
}

/* Whether nobody but us seems to have touched the file. Our own links have moved its ctime. */
static bool is_as_we_left_it(const struct rfs_sync_file *file, const struct rfs_entry *now)
{
    return now->size == file->entry->size && rfs_sync_has_attributes(now, file->entry) &&
           (!file->keeps_match || now->inode == file->match->entry->inode);
}

/* `now` is the name's entry in a listing from after the renames. */
static int settle(const struct rfs_sync_attempt *attempt, const struct rfs_sync_name *name,
                  const struct rfs_entry *now, struct rfs_error *error)
{
    const struct rfs_sync_file *file = name->source_file;

    if (!name->source || !now || (now->mode & S_IFMT) != (name->source->mode & S_IFMT))
        return 0;
    if (file) {
        if (now->size && rfs_hash_known(&file->digest) && is_as_we_left_it(file, now) &&
            !(name->local && rfs_hash_equal(&name->local->version, &now->version)))
            rfs_known_add(attempt->known, &now->version, &file->digest);
        return 0;
    }
    RFS_LIST_EACH (&name->children, child, struct rfs_sync_name, in_parent) {
        if (settle(attempt, child, rfs_tree_child(now, child->entry->name), error))
            return -error->code;
    }
    return adjust(attempt->root, now, name->source, error);
}

int rfs_sync_commit(struct rfs_sync_attempt *attempt, struct rfs_error *error)
{
    struct rfs_entry *now;
    int result;

    RFS_LIST_EACH (&attempt->source_files, file, struct rfs_sync_file, in_attempt) {
        if (file->keeps_match && adjust(attempt->root, file->match->entry, file->entry, error))
            return -error->code;
    }
    if (run_stages(attempt, error))
        return -error->code;
    RFS_LIST_EACH (&attempt->volumes, volume, struct rfs_sync_volume, in_attempt) {
        if (volume->staging >= 0 && rfs_sync_clear_staging(volume->staging, true, error))
            return -error->code;
    }
    usleep(TICK_US);
    if (rfs_tree_list_local(attempt->root, &now, error))
        return -error->code;
    result = settle(attempt, attempt->top, now, error);
    rfs_entry_free(now);
    return result;
}
