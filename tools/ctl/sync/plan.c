/* Decides which names change, and at which stage. What cannot be done fails here, before any
 * download. */
#include "tools/ctl/sync/sync.h"

#include "common/log.h"
#include "common/reserved.h"
#include "fs/client/names/model.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

/* What the directories above a name mean for it. */
struct setting {
    bool in_repository; /* directly in a hub cache's */
    bool in_refs;
    bool withdraws; /* all old files go before any new one comes */
};

/* The names below a directory whose content changes. */
struct tally {
    size_t added;
    size_t replaced;
    size_t deleted;
};

static bool marks_a_model(const struct rfs_entry *entry)
{
    return !S_ISDIR(entry->mode) &&
           (rfs_model_is_marked_by(entry->name) || strcmp(entry->name, "adapter_config.json") == 0);
}

static bool is_hub_repository(const struct rfs_entry *directory)
{
    return rfs_tree_child(directory, "snapshots") &&
           (rfs_tree_child(directory, "blobs") || rfs_tree_child(directory, "refs"));
}

static bool holds_revisions(const struct rfs_entry *directory)
{
    for (size_t i = 0; i < directory->count; i++) {
        const struct rfs_entry *child = directory->children[i];

        if (S_ISDIR(child->mode) &&
            (strcmp(child->name, RFS_REVISIONS) == 0 || holds_revisions(child)))
            return true;
    }
    return is_hub_repository(directory);
}

/* A stray config.json does not make a model of a store or a hub cache. */
bool rfs_sync_is_model(const struct rfs_entry *directory)
{
    for (size_t i = 0; i < directory->count; i++) {
        if (marks_a_model(directory->children[i]))
            return !holds_revisions(directory);
    }
    return false;
}

static bool holds_only_files(const struct rfs_entry *directory)
{
    for (size_t i = 0; i < directory->count; i++) {
        if (!S_ISREG(directory->children[i]->mode))
            return false;
    }
    return true;
}

/* How many directories a symlink's target climbs, or the links below a directory climb out of it.
 */
static size_t climb_of(const struct rfs_entry *entry)
{
    size_t climb = 0;

    while (strncmp(entry->target + 3 * climb, "../", 3) == 0)
        climb++;
    for (size_t i = 0; i < entry->count; i++) {
        const struct rfs_entry *child = entry->children[i];
        size_t own = climb_of(child);

        climb = rfs_max(climb, S_ISDIR(child->mode) && own ? own - 1 : own);
    }
    return climb;
}

static bool are_directories(const struct rfs_sync_name *name)
{
    return name->source && name->local && S_ISDIR(name->source->mode) && S_ISDIR(name->local->mode);
}

static bool are_equal_links(const struct rfs_sync_name *name)
{
    return S_ISLNK(name->source->mode) && S_ISLNK(name->local->mode) &&
           strcmp(name->source->target, name->local->target) == 0;
}

static bool have_equal_bytes(const struct rfs_sync_name *name)
{
    return name->source_file && name->local_file && rfs_hash_known(&name->source_file->digest) &&
           rfs_hash_equal(&name->source_file->digest, &name->local_file->digest);
}

static void tally_changes(const struct rfs_sync_attempt *attempt,
                          const struct rfs_sync_name *directory, struct tally *tally)
{
    RFS_LIST_EACH (&directory->children, name, struct rfs_sync_name, in_parent) {
        if (are_directories(name))
            tally_changes(attempt, name, tally);
        else if (!name->local)
            tally->added++;
        else if (!name->source)
            tally->deleted += attempt->deletes && !name->holds_reserved;
        else
            tally->replaced += !have_equal_bytes(name) && !are_equal_links(name);
    }
}

/* Whether changing the directory's names one by one would show a mixture of two versions. Weights
 * need no config.json, so a directory of nothing but files is taken to belong together too. */
static bool changes_as_a_whole(const struct rfs_sync_attempt *attempt,
                               const struct rfs_sync_name *name, struct tally *tally)
{
    bool is_model = rfs_sync_is_model(name->source);

    if (!is_model && (name->is_immovable || !holds_only_files(name->source)))
        return false;
    tally_changes(attempt, name, tally);
    if (!is_model)
        return tally->replaced > 1;
    return tally->replaced + tally->deleted > 0 &&
           tally->added + tally->replaced + tally->deleted > 1;
}

static void warn_of_old_files(const struct rfs_sync_name *directory)
{
    RFS_LIST_EACH (&directory->children, name, struct rfs_sync_name, in_parent) {
        if (!name->source && !name->holds_reserved) {
            rfs_log("%s is not in the source, and stays beside the new files; --delete removes it",
                    name->local->path);
            return;
        }
    }
}

static int schedule(struct rfs_sync_attempt *attempt, struct rfs_sync_name *name,
                    enum rfs_sync_stage out_stage, enum rfs_sync_stage in_stage,
                    struct rfs_error *error)
{
    name->out_stage = out_stage;
    name->in_stage = in_stage;
    rfs_list_append(&attempt->changes, &name->in_changes);
    return rfs_sync_volume_open(attempt, name->volume, error);
}

static int plan_name(struct rfs_sync_attempt *attempt, struct rfs_sync_name *name,
                     struct setting setting, struct rfs_error *error);

static int plan_children(struct rfs_sync_attempt *attempt, struct rfs_sync_name *directory,
                         struct setting setting, struct rfs_error *error)
{
    setting.in_repository = is_hub_repository(directory->entry);
    RFS_LIST_EACH (&directory->children, name, struct rfs_sync_name, in_parent) {
        if (plan_name(attempt, name, setting, error))
            return -error->code;
    }
    return 0;
}

static int plan_directory(struct rfs_sync_attempt *attempt, struct rfs_sync_name *name,
                          struct setting setting, struct rfs_error *error)
{
    /* An exchange of blobs would bring new ones after their snapshots, and take old ones before. */
    bool are_blobs = setting.in_repository && strcmp(name->entry->name, "blobs") == 0;
    struct tally tally = { 0 };

    if (setting.withdraws || setting.in_refs || are_blobs ||
        !changes_as_a_whole(attempt, name, &tally))
        return plan_children(attempt, name, setting, error);
    if (!attempt->deletes)
        warn_of_old_files(name);
    if (rfs_sync_volume_open(attempt, name->volume, error))
        return -error->code;
    if (name->is_immovable || !name->volume->can_exchange) {
        setting.withdraws = rfs_sync_is_model(name->source);
        return plan_children(attempt, name, setting, error);
    }
    attempt->counts.added += tally.added;
    attempt->counts.replaced += tally.replaced;
    attempt->counts.deleted += tally.deleted;
    return schedule(attempt, name, RFS_STAGE_NEVER, RFS_STAGE_REPLACE, error);
}

static int plan_addition(struct rfs_sync_attempt *attempt, struct rfs_sync_name *name,
                         struct setting setting, struct rfs_error *error)
{
    enum rfs_sync_stage stage = RFS_STAGE_ADD_DATA;

    if (setting.withdraws)
        stage = RFS_STAGE_REPLACE;
    else if (setting.in_refs)
        stage = RFS_STAGE_WRITE_REFS;
    else if (S_ISLNK(name->source->mode))
        stage = RFS_STAGE_ADD_LINKS;
    else if (climb_of(name->source))
        stage = RFS_STAGE_ADD_LINKING_DIRECTORIES;
    attempt->counts.added++;
    return schedule(attempt, name, RFS_STAGE_NEVER, stage, error);
}

/* A part that is left out may still link to what the source has deleted. Only a directory that
 * changes as a whole loses its old files then, since they would make it a mixture. */
static bool may_delete(const struct rfs_sync_attempt *attempt, struct setting setting)
{
    return attempt->deletes && (setting.withdraws || json_object_size(attempt->busy) == 0);
}

static int plan_deletion(struct rfs_sync_attempt *attempt, struct rfs_sync_name *name,
                         struct setting setting, struct rfs_error *error)
{
    enum rfs_sync_stage stage = RFS_STAGE_DELETE_DATA;

    if (!may_delete(attempt, setting) || name->is_mount_point)
        return 0;
    if (name->holds_reserved)
        return plan_children(attempt, name, setting, error);
    if (setting.withdraws)
        stage = RFS_STAGE_WITHDRAW;
    else if (setting.in_refs)
        stage = RFS_STAGE_DELETE_REFS;
    else if (S_ISLNK(name->local->mode))
        stage = RFS_STAGE_DELETE_LINKS;
    else if (climb_of(name->local))
        stage = RFS_STAGE_DELETE_LINKING_DIRECTORIES;
    attempt->counts.deleted++;
    return schedule(attempt, name, stage, RFS_STAGE_NEVER, error);
}

/* A file below a local directory whose bytes the source has nowhere, or NULL. */
static const struct rfs_entry *find_lost_file(const struct rfs_sync_name *directory)
{
    RFS_LIST_EACH (&directory->children, name, struct rfs_sync_name, in_parent) {
        const struct rfs_entry *lost =
            name->local_file && !name->local_file->is_matched ? name->local : find_lost_file(name);

        if (lost)
            return lost;
    }
    return NULL;
}

static int plan_replacement(struct rfs_sync_attempt *attempt, struct rfs_sync_name *name,
                            struct setting setting, struct rfs_error *error)
{
    const struct rfs_entry *lost = may_delete(attempt, setting) ? NULL : find_lost_file(name);
    enum rfs_sync_stage stage = RFS_STAGE_REPLACE;

    if (name->holds_reserved)
        return rfs_fail(error, RFS_IO, EBUSY,
                        "cannot replace %s, which is or holds a mount point or a name that begins "
                        "with .rdmafs; move that away",
                        name->local->path);
    if (lost && attempt->deletes)
        return 0;
    if (lost)
        return rfs_fail(error, RFS_IO, ENOTEMPTY,
                        "%s is not a directory in the source, and replacing it would delete %s; "
                        "give --delete to allow that",
                        name->local->path, lost->path);
    attempt->counts.replaced++;
    if (setting.withdraws)
        return schedule(attempt, name, RFS_STAGE_WITHDRAW, stage, error);
    if (setting.in_refs)
        stage = RFS_STAGE_WRITE_REFS;
    else if (S_ISLNK(name->source->mode))
        stage = RFS_STAGE_TURN_LINKS;
    return schedule(attempt, name, RFS_STAGE_NEVER, stage, error);
}

static int plan_name(struct rfs_sync_attempt *attempt, struct rfs_sync_name *name,
                     struct setting setting, struct rfs_error *error)
{
    const struct rfs_sync_file *file = name->source_file;
    bool stays;

    setting.in_refs |= setting.in_repository && strcmp(name->entry->name, "refs") == 0;
    if (!name->source)
        return plan_deletion(attempt, name, setting, error);
    if (!name->local)
        return plan_addition(attempt, name, setting, error);
    stays = file ? file->keeps_match && file->match == name->local_file : are_equal_links(name);
    if (!stays && !are_directories(name))
        return plan_replacement(attempt, name, setting, error);
    attempt->counts.adjusted += !rfs_sync_has_attributes(name->local, name->source);
    return stays ? 0 : plan_directory(attempt, name, setting, error);
}

static bool is_empty(const struct rfs_entry *entry)
{
    for (size_t i = 0; i < entry->count; i++) {
        if (!is_empty(entry->children[i]))
            return false;
    }
    return S_ISDIR(entry->mode);
}

int rfs_sync_plan(struct rfs_sync_attempt *attempt, struct rfs_error *error)
{
    if (plan_name(attempt, attempt->top, (struct setting){ 0 }, error))
        return -error->code;
    if (attempt->counts.deleted && is_empty(attempt->source))
        return rfs_fail(error, RFS_IO, ENODATA,
                        "the source is empty, so nothing is deleted from %s; is the source's disk "
                        "mounted?",
                        attempt->destination);
    return 0;
}
