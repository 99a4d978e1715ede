#include "tools/ctl/sync/pass.h"

#include "common/log.h"
#include "tools/ctl/compare/parallel.h"
#include "tools/ctl/copy/staging.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

/* After the first attempts, the parts of the source that change again are left out. */
enum { ATTEMPTS = 6, ATTEMPTS_AT_EVERYTHING = 2 };

struct listings {
    const struct rfs_sync_pass *pass;
    struct rfs_entry *source;
    struct rfs_entry *local;
};

static int list_side(void *context, size_t side, struct rfs_error *error)
{
    struct listings *listings = context;
    const struct rfs_copy_reader *reader = &listings->pass->reader;

    if (side == 0)
        return rfs_tree_list_local(listings->pass->root, &listings->local, error);
    return rfs_tree_list_remote(reader->client, reader->location->path, &listings->source, error);
}

static bool is_source_unchanged(const struct rfs_sync_name *top, const struct rfs_entry *now,
                                const json_t *busy, struct rfs_error *error)
{
    const struct rfs_entry *const both[] = { top->source, now };
    const struct rfs_entry *entries[2];
    const struct rfs_entry *entry;
    size_t positions[2] = { 0 };

    while ((entry = rfs_tree_next_name(2, both, positions, entries))) {
        if (!json_object_get(busy, entry->name) && !rfs_tree_equal(entries[0], entries[1])) {
            rfs_fail(error, RFS_IO, EAGAIN, "%s changed in the source", entry->name);
            return false;
        }
    }
    return true;
}

/* Only what the plan replaces or relies on counts, so that others may use the rest meanwhile. */
static bool is_local_unchanged(const struct rfs_sync_name *name, const struct rfs_entry *now,
                               struct rfs_error *error)
{
    if (rfs_list_linked(&name->in_changes) || (name->local_file && name->local_file->is_matched)) {
        if (rfs_tree_equal(name->local, now))
            return true;
        rfs_fail(error, RFS_IO, EAGAIN, "%s changed in the destination", name->entry->path);
        return false;
    }
    RFS_LIST_EACH (&name->children, child, struct rfs_sync_name, in_parent) {
        if (!is_local_unchanged(child, rfs_tree_child(now, child->entry->name), error))
            return false;
    }
    return true;
}

/* Leaves the second listings in `after`, if it gets that far. */
static int synchronize(struct rfs_sync_attempt *attempt, struct listings *after,
                       struct rfs_error *error)
{
    int result = 0;

    if (rfs_known_open(attempt->root_staging, &attempt->known, error) ||
        rfs_sync_pair(attempt, error) || rfs_sync_match(attempt, error) ||
        rfs_sync_plan(attempt, error))
        result = -error->code;
    else if (!rfs_sync_changed_anything(&attempt->counts))
        return rfs_sync_clear_staging(attempt->root_staging, json_object_size(attempt->busy) == 0,
                                      error);
    else
        result = rfs_sync_fetch(attempt, error);
    if ((result && result != -EAGAIN) || rfs_parallel_run(2, list_side, after, error) || result ||
        !is_source_unchanged(attempt->top, after->source, attempt->busy, error) ||
        !is_local_unchanged(attempt->top, after->local, error) || rfs_sync_build(attempt, error))
        return -error->code;
    return rfs_sync_commit(attempt, error);
}

static int make_attempt(struct rfs_sync_pass *pass, unsigned number, struct rfs_error *error)
{
    struct listings before = { .pass = pass };
    struct listings after = { .pass = pass };
    struct rfs_sync_attempt attempt = {
        .reader = &pass->reader,
        .progress = &pass->progress,
        .destination = pass->destination,
        .root = pass->root,
        .root_staging = pass->staging,
        .deletes = pass->deletes,
        .busy = pass->busy,
    };
    int result = rfs_parallel_run(2, list_side, &before, error);

    attempt.source = before.source;
    attempt.local = before.local;
    if (result == 0 && !S_ISDIR(before.source->mode))
        result = rfs_fail(error, RFS_IO, EAGAIN, "the source is no longer a directory");
    if (result == 0)
        result = rfs_sync_check_overlap(&attempt, error);
    if (result == 0)
        result = synchronize(&attempt, &after, error);
    if (result == -EAGAIN && after.source && number >= ATTEMPTS_AT_EVERYTHING)
        rfs_sync_note_busy(before.source, after.source, pass->busy);
    pass->counts = attempt.counts;
    pass->found_new_files |= attempt.found_new_files;
    rfs_sync_unpair(&attempt);
    rfs_known_close(attempt.known);
    rfs_entry_free(pass->source);
    pass->source = before.source;
    rfs_entry_free(before.local);
    rfs_entry_free(after.source);
    rfs_entry_free(after.local);
    return result;
}

/* A source that cannot be copied leaves no destination behind. */
static int open_both(struct rfs_sync_pass *pass, struct rfs_error *error)
{
    struct rfs_copy_reader *reader = &pass->reader;
    struct rdmafs_attributes top;

    if (rfs_copy_connect_uncached(pass->source_name, pass->options, &reader->location,
                                  &reader->client, error) ||
        rfs_copy_reader_check(
            rdmafs_stat(reader->client, reader->location->path, 0, &top, sizeof(top)), error))
        return -error->code;
    if (!S_ISDIR(top.mode))
        return rfs_fail(error, RFS_IO, ENOTDIR, "%s is not a directory; get copies a single file",
                        pass->source_name);
    if (mkdir(pass->destination, 0777) && errno != EEXIST)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot create %s", pass->destination);
    pass->root = open(pass->destination, RFS_DIRECTORY_FLAGS);
    if (pass->root < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot write into %s", pass->destination);
    pass->staging =
        rfs_staging_open(pass->root, pass->destination, RFS_SYNC_STAGING, "sync", error);
    /* Clearing moves the ctime of files that it has links to, so it comes before the listing. */
    return pass->staging < 0 ? pass->staging : rfs_sync_clear_staging(pass->staging, false, error);
}

int rfs_sync_pass_run(struct rfs_sync_pass *pass, struct rfs_error *error)
{
    pass->root = pass->staging = -1;
    pass->busy = json_object();
    if (!pass->busy)
        return rfs_fail_memory(error);
    if (open_both(pass, error))
        return -error->code;
    for (unsigned number = 1;; number++) {
        int result = make_attempt(pass, number, error);

        if (result != -EAGAIN)
            return result;
        if (number == ATTEMPTS)
            return rfs_error_prefix(error, "nothing was changed, after %d tries", ATTEMPTS);
        rfs_log("%s, so the sync starts again", error->message);
    }
}

void rfs_sync_pass_finish(struct rfs_sync_pass *pass)
{
    rfs_copy_reader_disconnect(&pass->reader);
    rfs_entry_free(pass->source);
    json_decref(pass->busy);
    if (pass->staging >= 0)
        close(pass->staging);
    if (pass->root >= 0)
        close(pass->root);
}
