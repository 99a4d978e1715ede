#include "fs/client/file/failover.h"

#include "common/log.h"
#include "fs/client/core/context.h"

#include <stdlib.h>

/* A grant carries its extent's hash, so an extent is compared by leasing it, with no READ. */
enum { CHECKS_AT_ONCE = 16 };

struct check {
    struct rfs_failover *failover;
    struct rfs_lease_user user;
    struct rfs_extent *extent; /* NULL while the check is free */
};

struct rfs_failover {
    struct rfs_source *candidate;
    uint64_t started_us;
    uint64_t next_extent;
    bool failed;
    struct rfs_timer advance;
    struct check checks[CHECKS_AT_ONCE];
};

static bool only_metadata_changed(const struct rfs_source *source)
{
    const struct timespec *before = &source->file->node->attributes.modified;
    const struct timespec *now = &source->attributes.modified;

    return before->tv_sec == now->tv_sec && before->tv_nsec == now->tv_nsec;
}

/* Nothing tells which extents were read by passthrough, so all of the file must be the same. */
static bool has_what_was_passed(const struct rfs_source *source)
{
    const struct rfs_hash *passed = &source->file->passed_digest;

    return !rfs_hash_known(passed) || rfs_hash_equal(passed, &source->digest);
}

bool rfs_failover_possible(const struct rfs_source *source, bool origin_is_away)
{
    if (source->differs || !rfs_hash_known(&source->attributes.version) ||
        rfs_source_proven(source))
        return false;
    if (rfs_hash_known(&source->digest) && !has_what_was_passed(source))
        return false;
    return rfs_source_on_origin(source) ? only_metadata_changed(source) : origin_is_away;
}

struct rfs_source *rfs_failover_candidate(const struct rfs_file *file, bool origin_is_away)
{
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (rfs_failover_possible(source, origin_is_away) && has_what_was_passed(source) &&
            rfs_source_reachable(source))
            return source;
    }
    return NULL;
}

static void end(struct rfs_failover *failover)
{
    struct rfs_file *file = failover->candidate->file;

    for (size_t i = 0; i < CHECKS_AT_ONCE; i++)
        rfs_lease_put(&failover->checks[i].user, false);
    rfs_timer_stop(&failover->advance);
    failover->candidate->invalidated = NULL;
    file->failover = NULL;
    free(failover);
    rfs_file_review(file);
}

static void candidate_invalidated(struct rfs_source *candidate)
{
    assert(candidate->file->failover->candidate == candidate);
    end(candidate->file->failover);
}

static void change_origin(struct rfs_source *candidate)
{
    struct rfs_file *file = candidate->file;
    char path[PATH_MAX];

    file->node->server = candidate->server;
    file->node->attributes.version = candidate->attributes.version;
    file->digest = candidate->digest;
    file->overwritten = false;
    file->origin_epoch++;
    file->client->counters.origin_changes++;
    RFS_RAISE(file->client, origin_changed, file);
    rfs_sources_compare(file);
    rfs_node_path(file->node, NULL, path);
    rfs_log("%s takes over %s: it has the same bytes as were read so far",
            candidate->replica->peer.name, path);
}

static void lease_answered(struct rfs_lease_user *user, const struct rfs_error *error)
{
    struct check *check = container_of(user, struct check, user);
    struct rfs_failover *failover = check->failover;
    struct rfs_file *file = check->extent->file;

    if (!error && !rfs_hash_equal(&user->lease->grant.sums.hash, &check->extent->hash))
        rfs_source_mark_different(failover->candidate);
    if (error || failover->candidate->differs)
        failover->failed = true;
    else
        check->extent->failover_round = file->failover_round;
    if (!failover->failed)
        file->progress_us = rfs_now_us();
    check->extent = NULL;
    rfs_lease_put(user, false);
    rfs_timer_soon(file->client->loop, &failover->advance);
}

static bool needs_check(const struct rfs_extent *extent)
{
    return extent && rfs_hash_known(&extent->hash) &&
           extent->failover_round != extent->file->failover_round;
}

/* The lowest extent that is still to be checked; UINT64_MAX if there is none. */
static uint64_t first_unchecked(const struct rfs_file *file, uint64_t from)
{
    uint64_t first = UINT64_MAX;

    if (needs_check(RFS_TABLE_FIND(&file->extents, from, struct rfs_extent, entry)))
        return from;
    for (struct rfs_table_entry *entry = rfs_table_walk(&file->extents, NULL); entry;
         entry = rfs_table_walk(&file->extents, entry)) {
        if (entry->key >= from && needs_check(container_of(entry, struct rfs_extent, entry)))
            first = rfs_min(first, entry->key);
    }
    return first;
}

/* Returns whether any check is under way. */
static bool start_checks(struct rfs_failover *failover)
{
    struct rfs_file *file = failover->candidate->file;
    bool busy = false;

    for (size_t i = 0; i < CHECKS_AT_ONCE && !failover->failed; i++) {
        struct check *check = &failover->checks[i];

        if (!check->extent && failover->next_extent != UINT64_MAX)
            failover->next_extent = first_unchecked(file, failover->next_extent);
        if (!check->extent && failover->next_extent != UINT64_MAX) {
            *check = (struct check){ failover,
                                     { .answered = lease_answered },
                                     rfs_file_extent(file, failover->next_extent++) };
            failover->failed = rfs_lease_request(&check->user, &failover->candidate->remote,
                                                 check->extent->entry.key, RFS_NEED_DEMAND) != 0;
        }
        busy |= check->extent != NULL;
    }
    return busy;
}

static void advance(struct rfs_timer *timer)
{
    struct rfs_failover *failover = container_of(timer, struct rfs_failover, advance);
    struct rfs_source *candidate = failover->candidate;
    bool busy;

    failover->failed |=
        candidate->differs || !has_what_was_passed(candidate) || !rfs_source_reachable(candidate);
    busy = start_checks(failover);
    if (!busy && !failover->failed) {
        /* More extents may have been fetched meanwhile, from the cache or a returning origin. */
        failover->next_extent = 0;
        busy = start_checks(failover);
    }
    if (busy && !failover->failed)
        return;
    if (!failover->failed)
        change_origin(candidate);
    end(failover);
}

bool rfs_failover_stalled(const struct rfs_file *file)
{
    return file->failover &&
           rfs_file_stalled_for_us(file, file->failover->started_us) >= RFS_SOURCE_DISK_TIMEOUT_US;
}

void rfs_failover_start(struct rfs_source *candidate)
{
    struct rfs_file *file = candidate->file;
    struct rfs_failover *failover = calloc(1, sizeof(*failover));

    assert(!file->failover);
    if (!failover)
        return;
    candidate->rest_until_us = 0;
    candidate->invalidated = candidate_invalidated;
    failover->candidate = candidate;
    failover->started_us = rfs_now_us();
    failover->advance.fire = advance;
    file->failover = failover;
    file->failover_round++;
    rfs_timer_soon(file->client->loop, &failover->advance);
}
