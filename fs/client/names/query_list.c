/* Lists a directory. */
#include "fs/client/names/query_kind.h"

#include "fs/client/core/context.h"
#include "fs/client/names/delay.h"
#include "fs/client/names/saved.h"

static bool remember_listing(struct rfs_query *query)
{
    struct rfs_node *directory = query->subject;
    struct rfs_listing *listing = directory->listing;

    if (directory->directory->model && directory->directory->model->missing)
        return false;
    if (directory->directory->model &&
        (!listing || listing->asked_us < directory->directory->rebound_us))
        listing = directory->directory->model->files;
    query->listing =
        rfs_node_has_fresh_listing(directory) ? NULL : rfs_saved_list(directory, listing);
    if (!query->listing && listing)
        query->listing = rfs_listing_get(listing);
    return query->listing != NULL;
}

static bool has_reached_a_server(const struct rfs_replicas *replicas)
{
    for (size_t i = 0; i < replicas->count; i++) {
        if (replicas->each[i]->peer.session.up_since_us)
            return true;
    }
    return false;
}

/* A partial listing ends with an error, so a short outage is waited out instead. */
static bool remember_at_once(struct rfs_query *query)
{
    if (!remember_listing(query))
        return false;
    if (!query->listing->partial || !has_reached_a_server(query->subject->client->replicas))
        return true;
    rfs_listing_put(query->listing);
    query->listing = NULL;
    return false;
}

/* Unless the client remembers the listing, resume_listing finishes the query. */
static void advance_listing(struct rfs_query *query)
{
    struct rfs_node *directory = query->subject;
    enum rfs_model_state state = rfs_query_directory_state(query);

    if (state == RFS_MODEL_GONE) {
        rfs_query_fail_as_gone(query);
    } else if (state == RFS_MODEL_UNDECIDED) {
        rfs_query_wait(query);
    } else if (rfs_node_has_fresh_listing(directory) ||
               !rfs_replicas_any_up(directory->client->replicas)) {
        if (remember_at_once(query))
            rfs_query_finish(query, 0);
        else
            rfs_query_wait(query);
    } else if (!rfs_has_working_replica(directory, NULL) && rfs_saved_covers(directory, "") &&
               remember_at_once(query)) {
        rfs_query_finish(query, 0);
    } else {
        rfs_survey_start(directory, true);
        rfs_query_wait(query);
    }
}

static void resume_listing(struct rfs_query *query, const struct rfs_survey *survey, int result,
                           struct rfs_listing *listing, const struct rfs_error *error)
{
    struct rfs_node *directory = query->subject;
    bool is_recent =
        survey->started_us + directory->client->settings->attr_timeout_us >= query->started_us;

    if (directory->directory->swapped || survey->partial || !is_recent ||
        survey->started_us < directory->directory->rebound_us) {
        rfs_query_advance(query);
    } else if (result == -EAGAIN || rfs_query_directory_state(query) == RFS_MODEL_UNDECIDED) {
        rfs_query_wait(query);
    } else if (result == -ENOTDIR && directory->parent) {
        /* A symlink has taken its place, which the caller finds by resolving the path again. */
        rfs_node_disown(directory);
        query->error = *error;
        rfs_query_finish(query, -ESTALE);
    } else if (result) {
        query->error = *error;
        rfs_query_fail(query);
    } else {
        query->listing = rfs_listing_get(listing);
        rfs_query_finish(query, 0);
    }
}

void rfs_query_list(struct rfs_query *query, struct rfs_node *directory)
{
    static const struct rfs_query_kind kind = { .message = RFS_LIST,
                                                .advance = advance_listing,
                                                .fall_back = remember_listing,
                                                .surveyed = resume_listing };

    rfs_query_start(query, &kind, directory, false);
}
