/* Looks a name up. */
#include "fs/client/names/query_kind.h"

#include "common/text.h"
#include "fs/client/core/context.h"
#include "fs/client/names/saved.h"

#include <sys/stat.h>

#define SURVEY_EVERY_US RFS_SECOND

/* A model's file that is not as the authority last listed it may not be the only one that has
 * changed. The listing must say which, or an outage could bring the others' old versions back. */
static bool needs_survey(const struct rfs_query *query, const struct rfs_lookup_result *seen)
{
    const struct rfs_directory *directory = query->subject->directory;
    struct rfs_lookup_result listed;

    if (!directory->model)
        return rfs_model_needs_survey(query->subject, query->asking, query->name,
                                      query->started_us);
    return directory->surveyed_us < query->started_us &&
           rfs_directory_relies_on(directory, &seen->server) &&
           !(directory->model->files &&
             rfs_listing_find(directory->model->files, seen->name, &listed) &&
             rfs_hash_equal(&listed.attributes.version, &seen->attributes.version));
}

static int decode_child(struct rfs_query *query, struct rfs_decoder *reply, struct rfs_error *error)
{
    struct rfs_node *directory = query->subject;
    const struct rfs_node *known = rfs_node_child(directory, query->name);
    struct rfs_lookup_result seen;
    bool is_file;

    if (rfs_query_decode(query, reply, &seen, error))
        return -error->code;
    is_file = !S_ISDIR(seen.attributes.mode);
    if (directory->directory->swapped || query->asked_us < directory->directory->rebound_us)
        return 1;
    if (is_file && needs_survey(query, &seen)) {
        query->awaits_survey = true;
        rfs_survey_start(directory, false);
        return 1;
    }
    if (is_file && rfs_model_excludes(directory, query->asking))
        return rfs_fail(error, RFS_IO, ENOENT, "'%s' is of another revision", query->name);
    if (known && rfs_node_overrules(known, &seen)) {
        query->overruled = true;
        return rfs_fail(error, RFS_IO, ENOENT, "'%s' is of another revision", query->name);
    }
    rfs_saved_note(directory, &seen);
    query->node = rfs_node_adopt(directory, &seen);
    if (!query->node)
        return rfs_fail_memory(error);
    if (query->node->target && !query->overruled)
        rfs_node_follow(query->node);
    /* The library holds no node between calls, and would survey the directory again for each. */
    if (is_file && !directory->directory->model && directory->directory->surveyed_us)
        rfs_node_retain(directory);
    return 0;
}

static bool is_outdated(const struct rfs_node *node)
{
    struct rfs_lookup_result seen = { .attributes = node->attributes,
                                      .server = node->server,
                                      .asked_us = node->checked_us };

    rfs_text_format(seen.name, sizeof(seen.name), "%s", node->name);
    rfs_text_format(seen.target, sizeof(seen.target), "%s", node->target ? node->target : "");
    return rfs_saved_is_outdated(node->parent, &seen);
}

static void recall_saved(struct rfs_query *query)
{
    struct rfs_lookup_result seen;

    if (rfs_saved_find(query->subject, query->name, &seen) &&
        rfs_query_may_remember(query, &seen.server))
        query->node = rfs_saved_adopt(query->subject, &seen);
    else if (rfs_query_has_answers(query) && !query->overruled &&
             rfs_means_absent(query->error.code))
        rfs_saved_note_absent(query->subject, query->name);
}

/* An unexamined directory is never fresh. An unexamined file has not even a size. */
static struct rfs_node *adopt_listed(struct rfs_node *directory, struct rfs_lookup_result *seen)
{
    if (seen->attributes.unexamined && !S_ISDIR(seen->attributes.mode))
        return NULL;
    if (seen->attributes.unexamined)
        seen->asked_us = 0;
    return rfs_node_adopt(directory, seen);
}

static bool remember_child(struct rfs_query *query)
{
    struct rfs_node *directory = query->subject;
    struct rfs_node *known = rfs_node_child(directory, query->name);
    struct rfs_listing *listing = rfs_query_is_for_the_authority(query)
                                      ? directory->directory->model->files
                                      : directory->listing;
    struct rfs_lookup_result seen;

    if (rfs_query_is_for_the_authority(query) && directory->directory->model->missing)
        return false;
    if (known && rfs_query_may_remember(query, rfs_node_name_server(known)) && !is_outdated(known))
        query->node = rfs_node_get(known);
    else if (known)
        rfs_node_disown(known);
    else if (listing && rfs_listing_find(listing, query->name, &seen) &&
             rfs_query_may_remember(query, &seen.server) &&
             !rfs_saved_is_outdated(directory, &seen))
        query->node = adopt_listed(directory, &seen);
    if (!query->node)
        recall_saved(query);
    return query->node != NULL;
}

/* Whether no server can answer, and the directory did not have the name when it was warmed. */
static bool is_absent_offline(const struct rfs_query *query, enum rfs_model_state state)
{
    struct rfs_node *directory = query->subject;

    if (rfs_has_working_replica(directory, NULL) &&
        !(state == RFS_MODEL_AWAY && directory->directory->model->stranded))
        return false;
    return !rfs_node_child(directory, query->name) && rfs_saved_lacks(directory, query->name);
}

/* The authority lacks the name, but only a recent listing shows a subdirectory on a spare. */
static bool may_be_on_a_spare(const struct rfs_query *query)
{
    const struct rfs_node *directory = query->subject;
    uint64_t surveyed_us = directory->directory->surveyed_us;

    if (!rfs_query_has_answers(query) || !rfs_query_is_for_the_authority(query) ||
        directory->client->replicas->count == 1 || surveyed_us >= query->started_us)
        return false;
    return !directory->listing ||
           query->started_us - surveyed_us >= directory->client->settings->attr_timeout_us;
}

static bool has_unheard_working_replica(const struct rfs_query *query)
{
    const struct rfs_replicas *replicas = query->subject->client->replicas;

    for (size_t i = 0; i < replicas->count; i++) {
        if (!rfs_replica_set_has(&query->answered_by, replicas->each[i]) &&
            rfs_replica_works(replicas->each[i], query->subject))
            return true;
    }
    return false;
}

/* Whether every replica that works has said "absent", though none of them is known to have the
 * directory, and the server that has it is away. */
static bool is_absent_for_lack_of_the_directory(const struct rfs_query *query)
{
    struct rfs_node *directory = query->subject;
    const struct rfs_directory *state = directory->directory;

    if (state->model || !rfs_query_has_answers(query) || !rfs_means_absent(query->error.code) ||
        has_unheard_working_replica(query) ||
        !rfs_query_may_remember(query, rfs_node_name_server(directory)))
        return false;
    return !rfs_query_has_heard_a_holder(query);
}

/* A survey shows whether one of them has the directory after all, or has got it since. */
static void wait_for_the_directory(struct rfs_query *query)
{
    if (remember_child(query)) {
        rfs_query_finish(query, 0);
        return;
    }
    if (rfs_now_us() - query->subject->directory->surveyed_us >= SURVEY_EVERY_US)
        rfs_survey_start(query->subject, false);
    rfs_replica_set_clear(&query->answered_by);
    rfs_query_wait(query);
}

static void advance_look_up(struct rfs_query *query)
{
    enum rfs_model_state state = rfs_query_directory_state(query);

    if (state == RFS_MODEL_READY && may_be_on_a_spare(query)) {
        query->awaits_survey = true;
        rfs_survey_start(query->subject, false);
    }
    if (query->awaits_survey && query->subject->directory->survey)
        state = RFS_MODEL_UNDECIDED;
    else
        query->awaits_survey = false;

    if (state == RFS_MODEL_GONE)
        rfs_query_fail_as_gone(query);
    else if (state == RFS_MODEL_UNDECIDED)
        rfs_query_wait(query);
    else if (state == RFS_MODEL_AWAY && remember_child(query))
        rfs_query_finish(query, 0);
    else if (is_absent_offline(query, state))
        rfs_query_finish(query,
                         rfs_fail(&query->error, RFS_IO, ENOENT,
                                  "'%s' was not there when its directory was warmed", query->name));
    else if (is_absent_for_lack_of_the_directory(query))
        wait_for_the_directory(query);
    else
        rfs_query_ask_in_turn(query);
}

void rfs_query_look_up(struct rfs_query *query, struct rfs_node *parent, const char *name)
{
    static const struct rfs_query_kind kind = { .message = RFS_LOOKUP,
                                                .advance = advance_look_up,
                                                .decode_reply = decode_child,
                                                .fall_back = remember_child };
    const struct rfs_node *known = rfs_node_child(parent, name);

    if (!rfs_text_format(query->name, sizeof(query->name), "%s", name))
        query->done(query,
                    rfs_fail(&query->error, RFS_REQUEST, ENAMETOOLONG, "the name is too long"));
    else if (!rfs_name_valid(name))
        query->done(query,
                    rfs_fail(&query->error, RFS_REQUEST, ENOENT, "'%s' is not a name", name));
    else
        rfs_query_start(query, &kind, parent, known && rfs_node_fresh_for_us(known));
}
