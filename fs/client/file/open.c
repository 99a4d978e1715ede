#include "fs/client/file/open.h"

#include "fs/client/core/context.h"
#include "fs/client/file/failover.h"

#include <errno.h>
#include <stdlib.h>

#define REVIEW_EVERY_US (25 * RFS_MILLISECOND)
/* An origin that is back within this time keeps its file. */
#define FAILOVER_AFTER_US (200 * RFS_MILLISECOND)

/* A summary of a file's sources. */
struct survey {
    bool asking;             /* some server has yet to answer the open, and has time left */
    bool origin_asking;      /* the origin is such a server */
    bool proven;             /* some source has the file, or had it when it was last heard from */
    bool proven_open;        /* such a source has the file open, in a session that is up */
    bool readable;           /* such a source can be read from now */
    bool origin_lacks_it;    /* the origin has no file under the name, or another version */
    bool origin_may_have_it; /* the other version may have the same bytes */
    bool other_version;      /* some server has something else under the name */
    int refusal;             /* the errno of a server that has the name, but would not open it */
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

/* An open succeeds unless a server objects, since the disk cache may serve all its reads. */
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
    bool may_fail_over =
        file->failover ? !rfs_failover_stalled(file) : rfs_failover_candidate(file, true) != NULL;
    bool may_get_one = survey->asking || may_fail_over;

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
        RFS_RAISE(file->client, file_unblocked, file);
    if (is_awaited(file))
        rfs_timer_advance(file->client->loop, timer, rfs_now_us() + REVIEW_EVERY_US);
    rfs_file_close(file);
}

void rfs_file_hold(struct rfs_file *file)
{
    assert(file->opens > 0);
    file->opens++;
}

struct rfs_file *rfs_file_open_at_once(struct rfs_node *node)
{
    struct rfs_file *file = rfs_file_of(node);

    if (!file)
        return NULL;
    if (file->opens++ == 0) {
        rfs_node_get(node);
        file->review.fire = review;
        rfs_list_append(&file->client->open_files->all, &file->in_open_files);
        RFS_RAISE(file->client, file_opened, file);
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
    assert(file->opens > file->internal_opens);
    if (--file->opens)
        return;
    assert(rfs_list_empty(&file->openings) && rfs_list_empty(&file->parked_reads));
    rfs_timer_stop(&file->review);
    rfs_list_remove(&file->in_open_files);
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file)
        rfs_source_destroy(source);
    RFS_RAISE(file->client, file_closed, file);
    file->sourceless_since_us = 0;
    rfs_node_put(file->node, 1);
}

void rfs_file_mark_internal(struct rfs_file *file)
{
    assert(file->internal_opens < file->opens);
    file->internal_opens++;
}

void rfs_file_close_internal(struct rfs_file *file)
{
    assert(file->internal_opens > 0);
    file->internal_opens--;
    rfs_file_close(file);
}

unsigned rfs_file_reader_count(const struct rfs_file *file)
{
    return file->opens - file->internal_opens;
}

static void replica_changed(struct rfs_observer *observer, const struct rfs_replica *replica)
{
    struct rfs_open_files *files = container_of(observer, struct rfs_open_files, observer);

    (void)replica;
    RFS_LIST_EACH (&files->all, file, struct rfs_file, in_open_files)
        rfs_file_review(file);
}

static void replica_removed(struct rfs_observer *observer, const struct rfs_replica *replica)
{
    struct rfs_open_files *files = container_of(observer, struct rfs_open_files, observer);

    RFS_LIST_EACH (&files->all, file, struct rfs_file, in_open_files) {
        RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
            if (source->replica == replica)
                rfs_source_destroy(source);
        }
        rfs_file_review(file);
    }
}

static void node_destroyed(struct rfs_observer *observer, struct rfs_node *node)
{
    (void)observer;
    if (node->file)
        rfs_file_destroy(node->file);
    node->file = NULL;
}

void rfs_open_files_init(struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .replica_changed = replica_changed,
                                                 .replica_removed = replica_removed,
                                                 .node_destroyed = node_destroyed };

    rfs_list_init(&client->open_files->all);
    rfs_observer_attach(&client->open_files->observer, client, &ops);
}
