#include "fs/client/file/open.h"

#include "fs/client/core/context.h"
#include "fs/client/core/deadline.h"
#include "fs/client/file/comparison.h"
#include "fs/client/file/home.h"
#include "fs/client/file/named_copy.h"
#include "fs/client/file/source_health.h"
#include "fs/client/names/delay.h"
#include "fs/client/names/model.h"
#include "fs/client/names/saved.h"

#include <errno.h>
#include <stdlib.h>

/* An origin that is back within this time keeps its file. */
#define FAILOVER_AFTER_US (200 * RFS_MILLISECOND)
#define CANDIDATE_TIMEOUT_US (10 * RFS_SECOND)
/* An open that the kernel has sent may take this long to be reviewed. */
#define OLD_NAME_MARGIN_US RFS_SECOND

/* A summary of a file's sources. */
struct summary {
    bool asking;             /* some server has yet to answer the open, and has time left */
    bool origin_asking;      /* the origin is such a server */
    bool proven;             /* some source has the file, or had it when it was last heard from */
    bool proven_open;        /* such a source has the file open, in a session that is up */
    bool readable;           /* such a source can be read from now */
    bool origin_lacks_it;    /* the origin has no file under the name, or another version */
    bool origin_may_have_it; /* the other version may have the same bytes */
    bool origin_has_path;
    bool origin_is_busy;    /* it may have them, and rests because it had no room for a lease */
    bool spare_may_have_it; /* so may a copy that another replica had open before that */
    bool other_version;     /* some server has something else under the name */
    /* The least delay of the readable sources, else that of an origin that is being asked, and else
     * RFS_GONE. */
    enum rfs_delay delay;
    int refusal; /* the errno of a server that has the name, but would not open it */
};

/* Once the origin has lost a file, a spare may well have got its replacement. So only a copy from
 * before counts, and only if there are bytes to compare it by. */
static bool has_kept_a_copy(const struct rfs_source *source)
{
    return source->contemporary && source->file->fixed_extents && rfs_source_may_match(source);
}

static struct rfs_model *model_of(const struct rfs_file *file)
{
    return file->node->parent->directory->model;
}

/* Whether another server's copy could ever take the file over without the file's digest. */
static bool may_leave_origin(const struct rfs_file *file)
{
    const struct rfs_node *node = file->node;

    return model_of(file) ? rfs_model_covers(node)
                          : !node->superseded_us && !node->parent->directory->swapped;
}

static struct summary summarize(const struct rfs_file *file)
{
    struct summary summary = { .delay = RFS_GONE };
    enum rfs_delay origin_delay = RFS_GONE;

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (source->by_name)
            continue;

        bool up = source->replica->peer.session.up;
        bool open = up && source->state == RFS_SOURCE_OPEN;
        bool proven = rfs_source_proven(source);
        bool absent = source->state == RFS_SOURCE_REFUSED &&
                      (source->refusal == ENOENT || source->refusal == ENOTDIR);
        enum rfs_delay delay = rfs_source_delay(source);
        bool asking = up && (source->state == RFS_SOURCE_UNASKED ||
                             (source->state == RFS_SOURCE_ASKING && delay < RFS_LONG_HUNG));

        summary.asking |= asking;
        if (asking &&
            rfs_hash_equal(&source->replica->peer.session.server_identity, &file->node->server)) {
            summary.origin_asking = true;
            origin_delay = delay;
        }
        if (proven && rfs_source_reachable(source) && delay < summary.delay)
            summary.delay = delay;
        summary.proven |= proven;
        summary.proven_open |= proven && open;
        summary.readable |= proven && rfs_source_reachable(source);
        summary.origin_lacks_it |=
            rfs_source_on_origin(source) && !proven && (absent || source->state == RFS_SOURCE_OPEN);
        if (!proven && rfs_source_on_origin(source))
            summary.origin_may_have_it |= rfs_source_may_match(source);
        else if (!proven)
            summary.spare_may_have_it |= open && has_kept_a_copy(source);
        summary.origin_has_path |= rfs_source_on_origin(source) && source->replica->peer.has_path;
        summary.origin_is_busy |= rfs_source_on_origin(source) && open && !source->disk_errors &&
                                  !source->being_written && rfs_now_us() < source->rest_until_us;
        summary.other_version |= open && !proven;
        if (up && source->state == RFS_SOURCE_REFUSED && !absent)
            summary.refusal = source->refusal;
    }
    if (!summary.readable)
        summary.delay = origin_delay;
    return summary;
}

bool rfs_file_lost(const struct rfs_file *file)
{
    struct summary summary = summarize(file);

    if (!summary.origin_lacks_it || summary.proven || summary.asking || summary.origin_may_have_it)
        return false;
    return !summary.spare_may_have_it || !may_leave_origin(file) ||
           (model_of(file) && model_of(file)->stranded);
}

static void remove_opening(struct rfs_opening *opening)
{
    if (opening->confirming)
        rfs_query_cancel(&opening->confirmation);
    opening->confirming = false;
    rfs_list_remove(&opening->in_file);
    if (--opening->file->opening_count == 0)
        rfs_named_copy_abandon(opening->file);
}

/* An open succeeds only once its directory is confirmed, but may fail sooner. */
static void answer_openings(struct rfs_file *file, int result)
{
    struct rfs_opening *opening;
    struct rfs_list unanswered;

    if (result == -ESTALE)
        rfs_node_disown(file->node);
    rfs_list_take_all(&unanswered, &file->openings);
    while ((opening = RFS_LIST_POP(&unanswered, struct rfs_opening, in_file))) {
        if (result == 0 && opening->confirming) {
            rfs_list_append(&file->openings, &opening->in_file);
            continue;
        }
        remove_opening(opening);
        opening->done(opening, result);
        if (result)
            rfs_file_close(file);
    }
}

/* An open succeeds unless a server objects, since the disk cache may serve all its reads. What a
 * model's other replicas have is no objection. */
static int result_without_a_source(const struct rfs_file *file, const struct summary *summary)
{
    if (summary->origin_lacks_it || (summary->other_version && !model_of(file)))
        return -ESTALE;
    if (summary->refusal == EACCES || summary->refusal == ENFILE)
        return -summary->refusal;
    return summary->refusal ? -EIO : 0;
}

/* The source that the file should fail over to by itself, or NULL. The origin's own server may
 * always try. A spare may not in a model's directory, where all files move together, nor once the
 * origin has lost the file, unless the spare has kept a copy from before. */
static struct rfs_source *failover_candidate(const struct rfs_file *file,
                                             const struct summary *summary)
{
    struct rfs_source *candidate = NULL;
    enum rfs_delay least_delay = RFS_GONE;
    bool matches = false;

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        bool on_origin = rfs_source_on_origin(source);
        enum rfs_delay delay = rfs_source_delay(source);

        if (source->by_name || source->being_written || rfs_source_proven(source) ||
            !rfs_source_may_match(source))
            continue;
        /* A new ctime that needs no comparing is taken without a path too, so that a spare can
         * follow. */
        if (!rfs_source_reachable(source) && !(on_origin && rfs_source_matches(source)))
            continue;
        if (!on_origin && (model_of(file) || !may_leave_origin(file) ||
                           (summary->origin_lacks_it && !has_kept_a_copy(source))))
            continue;
        /* A copy on the origin is what the name leads to, however slow it is to compare. */
        if (on_origin && rfs_source_matches(source))
            return source;
        if (delay > least_delay || !rfs_delay_is_worth_leaving(summary->delay, delay))
            continue;
        if (!candidate || delay < least_delay ||
            (!matches && (on_origin || candidate->read_whole || rfs_source_matches(source)))) {
            candidate = source;
            least_delay = delay;
            matches = rfs_source_matches(source);
        }
    }
    return candidate;
}

/* The kernel may have the name of a superseded file for `attr_timeout`. A later open has come by a
 * descriptor or a bind mount of the file itself. */
static bool is_reached_by_an_old_name(const struct rfs_node *node)
{
    return node->superseded_us && rfs_now_us() - node->superseded_us <=
                                      node->client->settings->attr_timeout_us + OLD_NAME_MARGIN_US;
}

/* Returns the result for the opens that wait, or -EAGAIN. */
static int judge_openings(struct rfs_file *file, const struct summary *summary)
{
    /* A candidate may wait for its digest, or for a survey, with no comparison under way. */
    bool is_stale = file->sourceless_since_us &&
                    rfs_now_us() - rfs_max(file->sourceless_since_us, file->progress_us) >=
                        CANDIDATE_TIMEOUT_US;
    bool may_fail_over =
        file->comparison
            ? rfs_source_delay(rfs_comparison_source(file)) < RFS_LONG_HUNG
            : !is_stale && (summary->origin_is_busy || failover_candidate(file, summary));

    if (summary->proven_open)
        return 0;
    if (summary->origin_lacks_it)
        return summary->origin_may_have_it && may_fail_over ? -EAGAIN : -ESTALE;
    /* The disk cache has a warmed file, so its open need not wait for disks that hang. */
    if (!rfs_has_working_replica(file->node->parent, NULL) && rfs_saved_describes(file->node))
        return result_without_a_source(file, summary);
    if (model_of(file) ? summary->origin_asking &&
                             (summary->delay < RFS_HUNG || file->client->replicas->count == 1)
                       : summary->asking || may_fail_over)
        return -EAGAIN;
    return result_without_a_source(file, summary);
}

static void review_openings(struct rfs_file *file, struct summary *summary)
{
    uint64_t arrived_us = RFS_LIST_FIRST(&file->openings, struct rfs_opening, in_file)->arrived_us;
    bool is_overdue =
        rfs_now_us() - arrived_us >= RFS_TIME_TO_ANSWER_US &&
        rfs_is_overdue(file->client->settings, arrived_us, rfs_file_advanced_us(file));
    int result = is_reached_by_an_old_name(file->node) ? -ESTALE : 0;

    if (result == 0 && rfs_hash_known(&file->node->named.server)) {
        result = rfs_named_copy_check(file, summary->proven_open, arrived_us);
        *summary = summarize(file);
    }
    if (result == -EAGAIN && is_overdue)
        result = -ESTALE;
    if (result == 0)
        result = judge_openings(file, summary);
    if (result == -EAGAIN && is_overdue)
        result = result_without_a_source(file, summary);
    if (result == 0 && !summary->readable)
        rfs_file_note_vain_wait(file, arrived_us);
    if (result != -EAGAIN)
        answer_openings(file, result);
}

static bool is_awaited(const struct rfs_file *file)
{
    return rfs_file_is_held_up(file) || !rfs_list_empty(&file->openings) ||
           !rfs_list_empty(&file->parked_reads) || !rfs_list_empty(&file->waiting_fetches) ||
           rfs_now_us() < file->source_wanted_until_us;
}

/* Takes the next step of a failover that has been needed since that time. */
static void try_candidate(struct rfs_source *candidate, uint64_t since_us)
{
    struct rfs_node *node = candidate->file->node;

    if (!rfs_source_on_origin(candidate) &&
        rfs_model_needs_survey(node->parent, candidate->replica, node->name, since_us))
        rfs_survey_start(node->parent, false);
    else if (rfs_source_matches(candidate))
        rfs_file_change_origin(candidate);
    else
        rfs_comparison_start(candidate);
}

static void consider_failover(struct rfs_file *file, const struct summary *summary)
{
    uint64_t now = rfs_now_us();
    struct rfs_source *candidate;

    if ((summary->readable && (summary->delay < RFS_SLOW || !rfs_file_is_held_up(file))) ||
        !is_awaited(file)) {
        file->sourceless_since_us = 0;
        return;
    }
    if (!file->sourceless_since_us)
        file->sourceless_since_us = now;
    if (summary->delay < RFS_SLOW || (summary->delay == RFS_GONE && !summary->origin_lacks_it &&
                                      now - file->sourceless_since_us < FAILOVER_AFTER_US))
        return;
    rfs_sources_ask_again(file);
    candidate = failover_candidate(file, summary);
    if (candidate && file->comparison && !model_of(file) &&
        rfs_delay_is_worth_leaving(rfs_source_delay(rfs_comparison_source(file)),
                                   rfs_source_delay(candidate)))
        rfs_comparison_cancel(file);
    if (candidate)
        try_candidate(candidate, file->sourceless_since_us);
    else if (model_of(file) && may_leave_origin(file) &&
             !(summary->origin_may_have_it && summary->origin_has_path))
        rfs_model_need_successor(file->node->parent, summary->delay);
}

/* Whether a source could serve the file once it has a path, or has been compared. */
static bool is_promising(const struct rfs_source *source)
{
    const struct rfs_file *file = source->file;

    if (source->state != RFS_SOURCE_OPEN || source->disk_errors)
        return false;
    return rfs_source_proven(source) || (!model_of(file) && may_leave_origin(file) &&
                                         !source->being_written && rfs_source_may_match(source));
}

enum rfs_departure_state rfs_file_leave_draining(struct rfs_file *file)
{
    struct summary summary = summarize(file);
    bool may_move = summary.asking || rfs_list_empty(&file->sources);
    struct rfs_source *candidate;

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (source->by_name || !rfs_replica_stays(source->replica) || !is_promising(source))
            continue;
        if (rfs_source_proven(source) && rfs_source_reachable(source) &&
            rfs_source_delay(source) < RFS_SLOW)
            return RFS_LEFT;
        may_move = true;
    }
    /* The draining server does not have the file either. */
    if (!summary.proven_open)
        return may_move ? RFS_LEAVING : RFS_LEFT;
    summary.delay = RFS_SLOW;
    candidate = file->client->replicas->staying ? failover_candidate(file, &summary) : NULL;
    if (candidate)
        try_candidate(candidate, file->client->replicas->changed_us);
    else if (model_of(file) && may_leave_origin(file))
        may_move |= rfs_model_leave_draining(file->node->parent) == RFS_LEAVING;
    return may_move ? RFS_LEAVING : RFS_CANNOT_LEAVE;
}

static void review(struct rfs_timer *timer)
{
    struct rfs_file *file = container_of(timer, struct rfs_file, review);
    struct summary summary;

    rfs_file_hold(file);
    rfs_file_mark_internal(file);
    rfs_sources_ask(file);
    rfs_file_keep_spare(file);
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (is_awaited(file))
            rfs_source_check_delay(source);
    }
    summary = summarize(file);
    if (!rfs_list_empty(&file->openings))
        review_openings(file, &summary);
    consider_failover(file, &summary);
    if (summary.origin_lacks_it && !summary.origin_may_have_it &&
        !rfs_hash_known(&file->node->named.server))
        rfs_node_disown(file->node);
    RFS_RAISE(file->client, file_reviewed, file);
    if (summary.readable || rfs_file_lost(file))
        RFS_RAISE(file->client, file_unblocked, file);
    rfs_timer_advance(file->client->loop, timer,
                      is_awaited(file) ? rfs_next_tick_us(rfs_now_us(), RFS_REVIEW_EVERY_US)
                                       : rfs_file_close_idle_sources(file));
    rfs_file_close_internal(file);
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

/* A swap has superseded the file, which the review finds. */
static void confirmed(struct rfs_query *query, int result)
{
    struct rfs_opening *opening = container_of(query, struct rfs_opening, confirmation);

    if (result)
        rfs_node_supersede(opening->file->node);
    opening->confirming = false;
    rfs_file_review(opening->file);
}

/* The kernel does not look the directory up again for each open, and the servers may have the old
 * file open already. Without the confirmation, a load that begins just after a swap could get its
 * first shard from the old directory. */
void rfs_file_open(struct rfs_opening *opening, struct rfs_node *node)
{
    struct rfs_file *file = rfs_file_open_at_once(node);

    opening->file = file;
    opening->arrived_us = rfs_now_us();
    if (!file) {
        opening->done(opening, -ENOMEM);
        return;
    }
    rfs_list_append(&file->openings, &opening->in_file);
    file->opening_count++;
    opening->confirming = !node->superseded_us;
    opening->confirmation = (struct rfs_query){ .done = confirmed };
    if (opening->confirming)
        rfs_query_confirm(&opening->confirmation, node->parent, rfs_node_name_server(node));
    if (model_of(file) && !node->superseded_us)
        rfs_node_retain(node);
}

void rfs_opening_cancel(struct rfs_opening *opening)
{
    remove_opening(opening);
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
    rfs_table_clear(&file->sources_by_replica, NULL);
    RFS_RAISE(file->client, file_closed, file);
    file->is_mostly_unproven = false;
    file->sourceless_since_us = 0;
    file->former_copy_count = 0;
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

/* A read that lasts is a use of its model, though no name is looked up meanwhile. */
static void extent_fixed(struct rfs_observer *observer, const struct rfs_extent *extent)
{
    struct rfs_node *node = extent->file->node;

    (void)observer;
    if (!model_of(extent->file) || !node->current)
        return;
    rfs_node_retain(node->parent);
    rfs_node_retain(node);
}

void rfs_open_files_init(struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .replica_changed = replica_changed,
                                                 .replica_removed = replica_removed,
                                                 .node_destroyed = node_destroyed,
                                                 .extent_fixed = extent_fixed };

    rfs_list_init(&client->open_files->all);
    rfs_observer_attach(&client->open_files->observer, client, &ops);
}
