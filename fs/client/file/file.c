#include "fs/client/file/file.h"

#include "fs/client/file/failover.h"
#include "fs/client/fill/caching.h"
#include "fs/client/io/fetch.h"
#include "fs/client/io/read.h"
#include "fs/client/prefetch/prefetch.h"
#include "fs/client/replica/lease.h"

#include <errno.h>
#include <stdlib.h>

#define REVIEW_EVERY_US (25 * RFS_MILLISECOND)
/* An origin that is back within this time keeps its file. */
#define FAILOVER_AFTER_US (200 * RFS_MILLISECOND)

/* What the sources add up to. */
struct survey {
    bool asking;
    bool origin_asking;
    bool proven;      /* some source has the file, or had it when it was last heard from */
    bool proven_open; /* and holds it open in a session that is up */
    bool readable;
    bool origin_lacks_it;
    bool origin_may_have_it; /* under a new version */
    bool other_version;      /* some server has something else under the name */
    int refusal;
};

static struct survey survey_sources(const struct rfs_file *file)
{
    struct survey survey = { 0 };

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        bool up = source->replica->peer.session.up;
        bool open = up && source->state == RFS_SOURCE_OPEN;
        bool proven = rfs_source_proven(source);
        bool absent = source->state == RFS_SOURCE_REFUSED &&
                      (source->refusal == ENOENT || source->refusal == ENOTDIR);

        bool asking = up &&
                      (source->state == RFS_SOURCE_ASKING || source->state == RFS_SOURCE_UNASKED) &&
                      rfs_now_us() - source->heard_us < RFS_SOURCE_DISK_TIMEOUT_US;

        survey.asking |= asking;
        survey.origin_asking |=
            asking &&
            rfs_hash_equal(&source->replica->peer.session.server_identity, &file->node->server);
        survey.proven |= proven;
        survey.proven_open |= proven && open;
        survey.readable |= proven && rfs_source_reachable(source);
        survey.origin_lacks_it |=
            rfs_source_on_origin(source) && !proven && (absent || source->state == RFS_SOURCE_OPEN);
        survey.origin_may_have_it |= rfs_failover_possible(source, false);
        survey.other_version |= open && !proven;
        if (up && source->state == RFS_SOURCE_REFUSED && !absent)
            survey.refusal = source->refusal;
    }
    return survey;
}

bool rfs_file_lost(const struct rfs_file *file)
{
    struct survey survey = survey_sources(file);

    return survey.origin_lacks_it && !survey.proven && !survey.asking && !survey.origin_may_have_it;
}

static void answer_openings(struct rfs_file *file, int result)
{
    struct rfs_opening *opening;

    if (result == -ESTALE)
        rfs_node_disown(file->node);
    while ((opening = RFS_LIST_POP(&file->openings, struct rfs_opening, in_file))) {
        opening->done(opening, result);
        if (result)
            rfs_file_close(file);
    }
}

/* With no server to say otherwise an open succeeds: its reads may need none. */
static int result_without_a_source(const struct survey *survey)
{
    if (survey->origin_lacks_it || survey->other_version)
        return -ESTALE;
    if (survey->refusal == EACCES || survey->refusal == ENFILE)
        return -survey->refusal;
    return survey->refusal ? -EIO : 0;
}

static void review_openings(struct rfs_file *file, const struct survey *survey)
{
    bool may_get_one = survey->asking || file->failover || rfs_failover_candidate(file, true);

    if (survey->proven_open)
        answer_openings(file, 0);
    else if (survey->origin_lacks_it || !may_get_one)
        answer_openings(file, result_without_a_source(survey));
}

static bool is_awaited(const struct rfs_file *file)
{
    return !rfs_list_empty(&file->openings) || !rfs_list_empty(&file->parked_reads);
}

static void consider_failover(struct rfs_file *file, const struct survey *survey)
{
    uint64_t now = rfs_now_us();
    struct rfs_source *candidate;

    if (survey->readable || !is_awaited(file)) {
        file->sourceless_since_us = 0;
        return;
    }
    if (!file->sourceless_since_us)
        file->sourceless_since_us = now;
    if (file->failover ||
        (!survey->origin_lacks_it && now - file->sourceless_since_us < FAILOVER_AFTER_US))
        return;
    /* An origin that is merely slow to open the file has not failed. */
    if (survey->origin_asking)
        return;
    candidate = rfs_failover_candidate(file, !survey->origin_lacks_it);
    if (candidate)
        rfs_failover_start(candidate);
}

static void review(struct rfs_timer *timer)
{
    struct rfs_file *file = container_of(timer, struct rfs_file, review);
    struct survey survey;

    rfs_file_hold(file);
    rfs_sources_ask(file);
    survey = survey_sources(file);
    if (!rfs_list_empty(&file->openings))
        review_openings(file, &survey);
    consider_failover(file, &survey);
    if (survey.origin_lacks_it)
        rfs_node_disown(file->node);
    if (survey.readable || rfs_file_lost(file))
        rfs_reads_unpark(file);
    if (is_awaited(file))
        rfs_timer_advance(file->client->loop, timer, rfs_now_us() + REVIEW_EVERY_US);
    rfs_file_close(file);
}

void rfs_file_review(struct rfs_file *file)
{
    if (file->opens)
        rfs_timer_soon(file->client->loop, &file->review);
}

void rfs_files_review(struct rfs_client *client)
{
    RFS_LIST_EACH (&client->open_files, file, struct rfs_file, in_client)
        rfs_file_review(file);
}

void rfs_files_forget_replica(struct rfs_replica *replica)
{
    RFS_LIST_EACH (&replica->client->open_files, file, struct rfs_file, in_client) {
        RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
            if (source->replica == replica)
                rfs_source_destroy(source);
        }
        rfs_file_review(file);
    }
}

static struct rfs_file *create(struct rfs_node *node)
{
    struct rfs_file *file = calloc(1, sizeof(*file));

    if (!file)
        return NULL;
    file->client = node->client;
    file->node = node;
    file->size = node->attributes.size;
    file->review.fire = review;
    rfs_list_init(&file->sources);
    rfs_list_init(&file->openings);
    rfs_list_init(&file->parked_reads);
    return file;
}

void rfs_file_hold(struct rfs_file *file)
{
    file->opens++;
}

struct rfs_file *rfs_file_of(struct rfs_node *node)
{
    if (!node->file)
        node->file = create(node);
    return node->file;
}

struct rfs_file *rfs_file_open_at_once(struct rfs_node *node)
{
    struct rfs_file *file = rfs_file_of(node);

    if (!file)
        return NULL;
    if (file->opens++ == 0) {
        rfs_node_get(node);
        rfs_list_append(&file->client->open_files, &file->in_client);
        rfs_caching_open(file);
    }
    rfs_file_review(file);
    return file;
}

void rfs_file_open(struct rfs_opening *opening, struct rfs_node *node)
{
    opening->file = rfs_file_open_at_once(node);
    if (opening->file)
        rfs_list_append(&opening->file->openings, &opening->in_file);
    else
        opening->done(opening, -ENOMEM);
}

void rfs_opening_cancel(struct rfs_opening *opening)
{
    rfs_list_remove(&opening->in_file);
    rfs_file_close(opening->file);
}

void rfs_file_close(struct rfs_file *file)
{

    if (--file->opens)
        return;
    rfs_timer_stop(&file->review);
    rfs_list_remove(&file->in_client);
    rfs_prefetcher_stop(file);
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file)
        rfs_source_destroy(source);
    rfs_fetches_abandon(file);
    file->sourceless_since_us = 0;
    rfs_node_put(file->node, 1);
}

static void release_extent(struct rfs_table_entry *entry)
{
    struct rfs_extent *extent = container_of(entry, struct rfs_extent, entry);

    if (extent->buffer)
        rfs_buffer_discard(extent->buffer);
    free(extent);
}

void rfs_file_destroy(struct rfs_file *file)
{
    rfs_caching_forget(file);
    rfs_table_clear(&file->extents, release_extent);
    free(file->former_copies);
    free(file);
}

struct rfs_extent *rfs_file_extent(struct rfs_file *file, uint64_t number)
{
    struct rfs_extent *extent = RFS_TABLE_FIND(&file->extents, number, struct rfs_extent, entry);

    if (extent)
        return extent;
    extent = calloc(1, sizeof(*extent));
    if (!extent)
        return NULL;
    extent->file = file;
    rfs_table_insert(&file->extents, &extent->entry, number);
    return extent;
}

uint32_t rfs_extent_size(const struct rfs_extent *extent)
{
    return rfs_extent_length(extent->file->size, extent->entry.key);
}

bool rfs_extent_accept(struct rfs_extent *extent, const struct rfs_hash *hash)
{
    struct rfs_client_observer *observer = extent->file->client->observer;

    if (!rfs_hash_known(&extent->hash)) {
        extent->hash = *hash;
        if (observer)
            observer->extent_fixed(observer, extent);
    }
    return rfs_hash_equal(&extent->hash, hash);
}
