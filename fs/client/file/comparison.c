#include "fs/client/file/comparison.h"

#include "common/log.h"
#include "fs/client/core/context.h"
#include "fs/client/file/source_health.h"

#include <stdlib.h>

/* A grant carries its extent's hash, so an extent is compared by leasing it, with no READ. */
enum { CHECKS_AT_ONCE = 16 };

struct check {
    struct rfs_comparison *comparison;
    struct rfs_lease_user user;
    uint64_t extent;
    bool busy;
};

struct rfs_comparison {
    struct rfs_source *source;
    bool whole; /* every extent is leased, so that the server learns the digest at full speed */
    /* The extents of this pass, in ascending order; NULL in a whole one. */
    uint64_t *extents;
    uint64_t extent_count;
    uint64_t started_count;
    bool failed;
    struct rfs_timer advance;
    struct check checks[CHECKS_AT_ONCE];
};

/* Zero if any digest will do. Nothing tells which extents were read by passthrough, so all of such
 * a file must be the same. */
static const struct rfs_hash *digest_wanted(const struct rfs_file *file)
{
    return rfs_hash_known(&file->passed_digest) ? &file->passed_digest : &file->digest;
}

static bool lacks_digest(const struct rfs_source *source)
{
    return rfs_hash_known(digest_wanted(source->file)) && !rfs_hash_known(&source->digest);
}

bool rfs_source_may_match(const struct rfs_source *source)
{
    const struct rfs_hash *wanted = digest_wanted(source->file);

    if (source->differs || !rfs_hash_known(&source->attributes.version))
        return false;
    if (rfs_source_proven(source))
        return true;
    if (rfs_hash_known(wanted) && rfs_hash_known(&source->digest) &&
        !rfs_hash_equal(wanted, &source->digest))
        return false;
    return !rfs_source_on_origin(source) ||
           rfs_node_was_only_touched(source->file->node, &source->attributes);
}

bool rfs_source_matches(const struct rfs_source *source)
{
    if (source->state != RFS_SOURCE_OPEN || !rfs_source_may_match(source))
        return false;
    return rfs_source_proven(source) || (!source->being_written && !lacks_digest(source) &&
                                         source->matched_extents == source->file->fixed_extents);
}

static void end(struct rfs_comparison *comparison)
{
    struct rfs_file *file = comparison->source->file;

    for (size_t i = 0; i < CHECKS_AT_ONCE; i++)
        rfs_lease_put(&comparison->checks[i].user, false);
    rfs_timer_stop(&comparison->advance);
    comparison->source->invalidated = NULL;
    file->comparison = NULL;
    free(comparison->extents);
    free(comparison);
    rfs_file_review(file);
}

static void source_invalidated(struct rfs_source *source)
{
    assert(source->file->comparison->source == source);
    end(source->file->comparison);
}

void rfs_file_change_origin(struct rfs_source *source)
{
    struct rfs_file *file = source->file;
    struct rfs_node *node = file->node;
    const struct rfs_replica *former =
        rfs_replica_with_identity(file->client->replicas, &node->server);
    bool was_proven = rfs_source_proven(source);
    char path[PATH_MAX];

    assert(rfs_source_matches(source));
    if (file->comparison)
        end(file->comparison);
    /* Who may read it depends on the path too, so only a look-up can say. */
    if (rfs_source_on_origin(source)) {
        node->attributes.links = source->attributes.links;
        node->attributes.modified = source->attributes.modified;
        node->attributes.changed = source->attributes.changed;
    }
    if (rfs_source_has_provenance(source)) {
        file->equal_origin = (struct rfs_file_copy){ node->server, node->attributes.version };
    } else {
        file->equal_origin = file->provenance = (struct rfs_file_copy){ 0 };
        file->origin_epoch++;
    }
    node->server = source->server;
    node->attributes.version = source->attributes.version;
    node->attributes.inode = source->attributes.inode;
    node->origin_modified = source->attributes.modified;
    node->named = (struct rfs_file_copy){ 0 };
    if (rfs_hash_known(&source->digest))
        file->digest = source->digest;
    file->overwritten = false;
    file->sourceless_since_us = 0;
    RFS_RAISE(file->client, origin_changed, file);
    rfs_sources_compare(file);
    if (was_proven || file->fixed_extents == 0)
        return;
    file->client->counters.origin_changes += !former || !former->peer.session.draining;
    rfs_node_path(node, NULL, path);
    rfs_log("%s takes over %s: it has the same bytes as were read so far",
            source->replica->peer.name, path);
}

static struct rfs_extent *fixed_extent(const struct rfs_file *file, uint64_t number)
{
    struct rfs_extent *extent = RFS_TABLE_FIND(&file->extents, number, struct rfs_extent, entry);

    return extent && rfs_hash_known(&extent->hash) ? extent : NULL;
}

static void lease_answered(struct rfs_lease_user *user, const struct rfs_error *error)
{
    struct check *check = container_of(user, struct check, user);
    struct rfs_comparison *comparison = check->comparison;
    struct rfs_file *file = comparison->source->file;
    struct rfs_extent *extent = fixed_extent(file, check->extent);

    if (!error && extent && !rfs_hash_equal(&user->lease->grant.sums.hash, &extent->hash))
        rfs_source_mark_different(comparison->source);
    if (error || comparison->source->differs)
        comparison->failed = true;
    else if (extent)
        extent->comparison_round = file->comparison_round;
    if (!comparison->failed)
        file->compared_us = rfs_now_us();
    /* A model's successor counts through rfs_model_progress_us. */
    if (!comparison->failed &&
        (!file->node->parent->directory->model || rfs_source_on_origin(comparison->source)))
        file->progress_us = rfs_now_us();
    check->busy = false;
    rfs_lease_put(user, false);
    rfs_timer_soon(file->client->loop, &comparison->advance);
}

static bool needs_check(const struct rfs_extent *extent)
{
    return rfs_hash_known(&extent->hash) &&
           extent->comparison_round != extent->file->comparison_round;
}

static int by_number(const void *first, const void *second)
{
    uint64_t a = *(const uint64_t *)first;
    uint64_t b = *(const uint64_t *)second;

    return (a > b) - (a < b);
}

/* Begins a pass over the extents that are still to be checked. */
static void list_unchecked(struct rfs_comparison *comparison)
{
    const struct rfs_table *extents = &comparison->source->file->extents;
    uint64_t *numbers = reallocarray(comparison->extents, extents->count + 1, sizeof(*numbers));

    comparison->whole = false;
    comparison->extent_count = comparison->started_count = 0;
    if (!numbers) {
        comparison->failed = true;
        return;
    }
    comparison->extents = numbers;
    for (struct rfs_table_entry *entry = NULL; (entry = rfs_table_walk(extents, entry));) {
        if (needs_check(container_of(entry, struct rfs_extent, entry)))
            numbers[comparison->extent_count++] = entry->key;
    }
    qsort(numbers, comparison->extent_count, sizeof(*numbers), by_number);
}

/* Returns whether any check is under way. */
static bool start_checks(struct rfs_comparison *comparison)
{
    bool busy = false;

    for (size_t i = 0; i < CHECKS_AT_ONCE && !comparison->failed; i++) {
        struct check *check = &comparison->checks[i];

        if (!check->busy && comparison->started_count < comparison->extent_count) {
            uint64_t index = comparison->started_count++;

            *check =
                (struct check){ .comparison = comparison,
                                .user.answered = lease_answered,
                                .extent = comparison->whole ? index : comparison->extents[index],
                                .busy = true };
            comparison->failed = rfs_lease_request(&check->user, &comparison->source->remote,
                                                   check->extent, RFS_NEED_DEMAND) != 0;
        }
        busy |= check->busy;
    }
    return busy;
}

static void advance(struct rfs_timer *timer)
{
    struct rfs_comparison *comparison = container_of(timer, struct rfs_comparison, advance);
    struct rfs_source *source = comparison->source;
    bool busy;

    comparison->failed |=
        rfs_source_proven(source) || !rfs_source_may_match(source) || !rfs_source_reachable(source);
    busy = start_checks(comparison);
    if (!busy && !comparison->failed) {
        /* The cache or a returning origin may have given more extents during a pass. */
        source->read_whole |= comparison->whole;
        list_unchecked(comparison);
        busy = start_checks(comparison);
    }
    if (busy && !comparison->failed)
        return;
    if (!comparison->failed)
        source->matched_extents = source->file->fixed_extents;
    end(comparison);
}

struct rfs_source *rfs_comparison_source(const struct rfs_file *file)
{
    return file->comparison->source;
}

void rfs_comparison_cancel(struct rfs_file *file)
{
    end(file->comparison);
}

void rfs_comparison_start(struct rfs_source *source)
{
    struct rfs_file *file = source->file;
    bool whole = lacks_digest(source) && !source->read_whole;
    struct rfs_comparison *comparison;

    if (file->comparison || source->being_written || !rfs_source_reachable(source) ||
        rfs_source_proven(source) || (!whole && source->matched_extents == file->fixed_extents))
        return;
    comparison = calloc(1, sizeof(*comparison));
    if (!comparison)
        return;
    /* Fetches may still wait here from when it was proven, and nothing would move them now. */
    rfs_remote_file_drop_leases(&source->remote);
    source->rest_until_us = 0;
    source->invalidated = source_invalidated;
    comparison->source = source;
    comparison->whole = whole;
    comparison->extent_count = whole ? rfs_extent_count(file->size) : 0;
    comparison->advance.fire = advance;
    file->comparison = comparison;
    file->comparison_round++;
    rfs_timer_soon(file->client->loop, &comparison->advance);
}
