#include "fs/client/names/model.h"

#include "common/log.h"
#include "fs/client/core/context.h"
#include "fs/client/names/inode.h"

#include <stdlib.h>

/* How often a successor is sought: if the last survey found none, and if it found some that could
 * not be tried at that moment. */
#define SEEK_EVERY_US RFS_SECOND
#define SEEK_AGAIN_US (250 * RFS_MILLISECOND)
/* For this long, a replica that has failed to take over goes after all the others. */
#define FAILURE_COUNTS_US (10 * RFS_SECOND)
/* While the authority works, a replica that has failed to take over waits longer for its next try,
 * because readers wait during each. */
#define TRY_AGAIN_US (500 * RFS_MILLISECOND)
#define TRY_AGAIN_UNNEEDED_US (30 * RFS_SECOND)
/* Those who wait for a successor say so more often than this. */
#define NEED_LASTS_US (2 * RFS_SECOND)

bool rfs_model_needs_survey(struct rfs_node *directory, struct rfs_replica *replica,
                            const char *name, uint64_t since_us)
{
    const struct rfs_directory *state = directory->directory;

    if (state->model || state->too_large)
        return false;
    if (directory->client->replicas->count == 1)
        return state->surveyed_us < since_us && rfs_model_is_marked_by(name);
    /* Another survey would only pass a slow replica over again. */
    if (!state->surveyed_us || rfs_survey_has_missed(directory, replica))
        return true;
    return (
        state->surveyed_us < since_us &&
        (rfs_model_is_marked_by(name) || rfs_replica_set_has(&state->linked_replicas, replica)));
}

bool rfs_model_excludes(const struct rfs_node *directory, const struct rfs_replica *replica)
{
    const struct rfs_directory *state = directory->directory;

    if (state->model)
        return !rfs_directory_relies_on(state, &replica->peer.session.server_identity);
    return !state->too_large && directory->client->replicas->count > 1 &&
           rfs_replica_set_has(&state->linked_replicas, replica);
}

static bool is_of_another_store(const struct rfs_model *model, const struct rfs_hash *inode)
{
    return model->files && rfs_inodes_differ_in_store(&model->files->inode, inode);
}

bool rfs_model_has_lost_its_store(const struct rfs_directory *directory)
{
    const struct rfs_directory_copy *copy =
        directory->model ? rfs_directory_copy_on(directory, &directory->authority) : NULL;

    return copy && is_of_another_store(directory->model, &copy->inode);
}

static bool is_the_authoritys(const struct rfs_directory *directory,
                              const struct rfs_listing *listing)
{
    return rfs_hash_equal(&listing->server, &directory->authority) &&
           !is_of_another_store(directory->model, &listing->inode);
}

static void replace_listing(struct rfs_listing **place, struct rfs_listing *listing)
{
    struct rfs_listing *old = *place;

    *place = listing ? rfs_listing_get(listing) : NULL;
    if (old)
        rfs_listing_put(old);
}

static void free_model(struct rfs_observer *observer, struct rfs_node *node)
{
    struct rfs_model *model = node->directory ? node->directory->model : NULL;

    (void)observer;
    if (!model)
        return;
    replace_listing(&model->files, NULL);
    replace_listing(&model->successor, NULL);
    rfs_replica_set_clear(&model->rivals);
    free(model);
    node->directory->model = NULL;
    node->directory->authority = (struct rfs_hash){ 0 };
}

void rfs_model_end(struct rfs_node *directory)
{
    if (!directory->directory->model)
        return;
    free_model(NULL, directory);
    RFS_RAISE(directory->client, directory_changed, directory);
}

int rfs_model_restore(struct rfs_node *directory, const struct rfs_hash *authority,
                      struct rfs_listing *files)
{
    struct rfs_directory *state = directory->directory;

    if (!state->model)
        state->model = calloc(1, sizeof(*state->model));
    if (!state->model)
        return -ENOMEM;
    state->authority = *authority;
    replace_listing(&state->model->files, files);
    rfs_node_retain(directory);
    RFS_RAISE(directory->client, directory_changed, directory);
    return 0;
}

static const char *name_of(const struct rfs_client *client, const struct rfs_hash *server)
{
    const struct rfs_replica *replica = rfs_replica_with_identity(client->replicas, server);

    return replica ? replica->peer.name : "a former server";
}

/* Without proof, no file that the kernel has may be opened again as part of the model. */
static void change_authority(struct rfs_node *directory, struct rfs_listing *files, bool proven)
{
    struct rfs_directory *state = directory->directory;
    struct rfs_model *model = state->model;
    char path[PATH_MAX];

    RFS_LIST_EACH (&state->children, child, struct rfs_node, in_parent) {
        if (!child->directory &&
            !(proven && (child->target || rfs_hash_equal(&child->server, &files->server))))
            rfs_node_supersede(child);
    }
    rfs_node_path(directory, NULL, path);
    rfs_log("%s%s takes over the model /%s from %s: %s",
            is_of_another_store(model, &files->inode) ? "another store behind " : "",
            name_of(directory->client, &files->server), path,
            name_of(directory->client, &state->authority),
            proven ? "it has the same files, and the same bytes as were read so far"
                   : "it has another revision, which loads get from now on");
    state->authority = files->server;
    state->rebound_us = rfs_now_us();
    replace_listing(&model->files, files);
    replace_listing(&model->successor, NULL);
    rfs_replica_set_clear(&model->rivals);
    *model = (struct rfs_model){ .files = model->files,
                                 .progress_us = rfs_model_progress_us(directory) };
    RFS_RAISE(directory->client, directory_changed, directory);
}

void rfs_model_accept_successor(struct rfs_node *directory)
{
    struct rfs_directory_copy *former =
        rfs_directory_copy_on(directory->directory, &directory->directory->authority);

    /* The former authority has had its turn. Otherwise two servers whose disks fail would pass the
     * model back and forth, and a third would never get it. */
    if (former) {
        former->tried_us = rfs_now_us();
        former->failed = false;
    }
    change_authority(directory, directory->directory->model->successor, true);
}

/* The listings hold each file's version, so this changes whenever a file does. */
static struct rfs_hash hash_listings(const struct rfs_listing *files,
                                     const struct rfs_listing *other)
{
    struct rfs_hash hashes[2] = { rfs_listing_hash(other) };

    if (files)
        hashes[1] = rfs_listing_hash(files);
    return rfs_hash_of(hashes, sizeof(hashes));
}

bool rfs_model_has_rejected(const struct rfs_node *directory, const struct rfs_listing *listing)
{
    const struct rfs_directory_copy *copy =
        rfs_directory_copy_on(directory->directory, &listing->server);
    struct rfs_hash listings;

    if (!copy || !rfs_hash_known(&copy->rejected))
        return false;
    listings = hash_listings(directory->directory->model->files, listing);
    return rfs_hash_equal(&listings, &copy->rejected);
}

/* NULL unless it is up. */
static struct rfs_replica *replica_of(const struct rfs_client *client,
                                      const struct rfs_hash *server)
{
    struct rfs_replica *replica = rfs_replica_with_identity(client->replicas, server);

    return replica && replica->peer.session.up ? replica : NULL;
}

/* Its delay for all the names in the directory. */
static enum rfs_delay authority_delay(struct rfs_node *directory)
{
    const struct rfs_question names = { .type = RFS_LOOKUP, .directory = directory };
    struct rfs_replica *replica = replica_of(directory->client, &directory->directory->authority);

    if (!replica || rfs_model_has_lost_its_store(directory->directory))
        return RFS_GONE;
    return rfs_replica_delay(replica, &names, 0);
}

enum rfs_delay rfs_model_delay_on(struct rfs_node *directory, struct rfs_replica *replica)
{
    const struct rfs_question listing = { .type = RFS_LIST, .directory = directory };
    const struct rfs_question data = { .type = RFS_LEASE, .directory = directory };

    if (!replica || !replica->peer.has_path)
        return RFS_LONG_HUNG;
    return (enum rfs_delay)rfs_max(rfs_replica_delay(replica, &listing, 0),
                                   rfs_replica_delay(replica, &data, 0));
}

uint64_t rfs_model_progress_us(const struct rfs_node *directory)
{
    const struct rfs_model *model = directory->directory->model;

    return model ? rfs_max(model->progress_us, model->trial_progress_us) : 0;
}

void rfs_model_reject_successor(struct rfs_node *directory, enum rfs_rejection reason)
{
    struct rfs_model *model = directory->directory->model;
    struct rfs_directory_copy *copy =
        rfs_directory_copy_on(directory->directory, &model->successor->server);
    bool differs = reason == RFS_SUCCESSOR_DIFFERS;

    if (copy && !copy->tried_us)
        model->progress_us = rfs_model_progress_us(directory);
    model->trial_progress_us = 0;
    /* One that could not be compared, as with a failing disk, is no reason to give the pages up. */
    if (!differs && !model->missing && authority_delay(directory) < RFS_HUNG)
        model->expired = false;
    /* A successor that has died since the survey is no choice, and the next use makes another. */
    if (model->expired && replica_of(directory->client, &model->successor->server)) {
        change_authority(directory, model->successor, false);
        return;
    }
    if (copy) {
        copy->tried_us = rfs_now_us();
        copy->failed = reason == RFS_SUCCESSOR_FAILS;
    }
    if (copy && differs)
        copy->rejected = hash_listings(model->files, model->successor);
    model->outgrown = false;
    model->sought_us = differs || !rfs_replica_set_is_empty(&model->rivals) ? 0 : model->sought_us;
    replace_listing(&model->successor, NULL);
}

/* The authority's delay for those who wait; RFS_PROMPT if nobody does. One that drains is to be
 * left like one that is slow. */
static enum rfs_delay delay_suffered(const struct rfs_node *directory)
{
    const struct rfs_model *model = directory->directory->model;
    const struct rfs_replica *authority =
        replica_of(directory->client, &directory->directory->authority);

    if (model->missing || rfs_model_has_lost_its_store(directory->directory))
        return RFS_GONE;
    if (rfs_now_us() - model->needed_us < NEED_LASTS_US)
        return model->delay;
    return authority && rfs_replica_is_avoided(authority) ? RFS_SLOW : RFS_PROMPT;
}

bool rfs_model_awaits_slow_spares(const struct rfs_model *model)
{
    return model->awaits_slow_spares &&
           (model->missing || rfs_now_us() - model->needed_us < 2 * SEEK_AGAIN_US);
}

static bool authority_has_left(const struct rfs_node *directory)
{
    const struct rfs_replicas *replicas = directory->client->replicas;
    const struct rfs_hash *authority = &directory->directory->authority;

    return !rfs_replicas_may_include(replicas, authority) &&
           !rfs_replica_in_place_of(replicas, authority);
}

bool rfs_model_wants_successor(struct rfs_node *directory)
{
    const struct rfs_model *model = directory->directory->model;

    return model->outgrown || model->expired || delay_suffered(directory) >= RFS_SLOW ||
           authority_delay(directory) >= RFS_SLOW;
}

static void propose(struct rfs_node *directory, struct rfs_listing *successor)
{
    replace_listing(&directory->directory->model->successor, successor);
    RFS_RAISE(directory->client, successor_chosen, directory);
}

static void report_stranded(const struct rfs_node *directory)
{
    char path[PATH_MAX];
    struct rfs_error error;

    rfs_node_path(directory, NULL, path);
    rfs_fail(&error, RFS_IO, EIO,
             "no other server has the same revision of the model /%s as %s%s, so its readers "
             "wait; bring that server back, or copy its revision to another",
             path, rfs_model_has_lost_its_store(directory->directory) ? "the former store of " : "",
             name_of(directory->client, &directory->directory->authority));
    rfs_error_report(&error);
}

struct candidate {
    struct rfs_listing *listing;
    const struct rfs_directory_copy *copy;
    enum rfs_relation relation;
    enum rfs_delay delay;
    bool has_failed;
};

/* The replicas take turns, so that one that keeps failing holds up no other. */
static bool goes_before(const struct candidate *a, const struct candidate *b)
{
    if (a->has_failed != b->has_failed)
        return b->has_failed;
    if (a->delay != b->delay && !a->has_failed)
        return a->delay < b->delay;
    return a->copy->tried_us < b->copy->tried_us;
}

static bool may_be_tried(const struct candidate *candidate, enum rfs_delay suffered)
{
    uint64_t pause_us = suffered >= RFS_SLOW ? TRY_AGAIN_US : TRY_AGAIN_UNNEEDED_US;

    return (candidate->relation == RFS_SUBSET ||
            rfs_delay_is_worth_leaving(suffered, candidate->delay)) &&
           (!candidate->copy->tried_us || rfs_now_us() - candidate->copy->tried_us >= pause_us);
}

static bool is_another_directory(const struct rfs_directory *directory,
                                 const struct rfs_listing *listing)
{
    const struct rfs_directory_copy *copy = rfs_directory_copy_on(directory, &directory->authority);

    return copy && rfs_hash_known(&copy->inode) && rfs_hash_known(&listing->inode) &&
           !rfs_hash_equal(&copy->inode, &listing->inode);
}

/* For an authority that is away and has no spare. Returns whether its group has the last word. The
 * relays' `attr_timeout` is not known, so the client's own stands in for it. */
static bool follow_group(const struct rfs_survey *survey)
{
    struct rfs_node *directory = survey->directory;
    struct rfs_model *model = directory->directory->model;
    const struct rfs_survey_answer *answer =
        rfs_survey_answer_for(survey, &directory->directory->authority);

    if (!answer || rfs_hash_equal(&answer->server, &directory->directory->authority) ||
        rfs_model_has_lost_its_store(directory->directory) ||
        (answer->listing && is_of_another_store(model, &answer->listing->inode)))
        return false;
    if (!model->diverged_us)
        model->diverged_us = rfs_now_us();
    model->stranded = false;
    if (survey->started_us < model->diverged_us + directory->client->settings->attr_timeout_us)
        return true;
    if (!answer->listing)
        rfs_model_end(directory);
    else if (is_another_directory(directory->directory, answer->listing))
        rfs_node_swap(directory);
    else
        change_authority(directory, answer->listing, false);
    return true;
}

/* A replica with more files qualifies only if the authority has just shown that it lacks them. */
static void seek_successor(const struct rfs_survey *survey, bool authority_listed)
{
    struct rfs_node *directory = survey->directory;
    struct rfs_directory *state = directory->directory;
    struct rfs_model *model = state->model;
    enum rfs_delay suffered = delay_suffered(directory);
    const struct rfs_replica *authority = replica_of(directory->client, &state->authority);
    bool has_returned =
        authority && !model->missing && authority->peer.session.up_since_us > model->needed_us;
    bool was_stranded = model->stranded;
    struct candidate best = { 0 };
    bool has_other_revision = false;

    state->has_spare = false;
    rfs_replica_set_clear(&model->rivals);
    model->rivals_us = suffered >= RFS_SLOW ? survey->started_us : 0;
    for (size_t i = 0; i < survey->count; i++) {
        struct rfs_listing *listing = survey->answers[i].listing;
        struct rfs_replica *replica = replica_of(directory->client, &survey->answers[i].server);
        struct candidate each = { listing,
                                  .copy = listing ? rfs_directory_copy_on(state, &listing->server)
                                                  : NULL };

        if (!each.copy || is_the_authoritys(state, listing))
            continue;
        each.relation = model->files ? rfs_model_relate(model->files, listing) : RFS_EQUAL;
        has_other_revision = true;
        if (each.relation == RFS_UNRELATED || (each.relation == RFS_SUBSET && !authority_listed) ||
            rfs_model_has_rejected(directory, listing))
            continue;
        state->has_spare = true;
        each.delay = rfs_model_delay_on(directory, replica);
        each.has_failed =
            each.copy->failed && rfs_now_us() - each.copy->tried_us < FAILURE_COUNTS_US;
        if (replica && !each.has_failed && suffered >= RFS_SLOW)
            rfs_replica_set_add(&model->rivals, replica);
        if (may_be_tried(&each, suffered) && (!best.listing || goes_before(&each, &best)))
            best = each;
    }
    model->stranded = suffered >= RFS_HUNG && !has_returned && !state->has_spare;
    if (authority_listed)
        model->diverged_us = 0;
    if (model->stranded && follow_group(survey))
        return;
    if (model->stranded && !was_stranded && has_other_revision)
        report_stranded(directory);
    model->awaits_slow_spares = model->stranded || (suffered == RFS_GONE && best.has_failed);
    if (!best.listing)
        return;
    model->outgrown = best.relation == RFS_SUBSET;
    propose(directory, best.listing);
}

/* A file may have been opened before the directory was known to be a model's: with only one server,
 * or by an earlier release. Its server then stays the authority. */
static void begin_model(const struct rfs_survey *survey, struct rfs_listing *choice)
{
    struct rfs_node *directory = survey->directory;
    const struct rfs_hash *authority = &choice->server;
    const struct rfs_survey_answer *answer;

    RFS_LIST_EACH (&directory->directory->children, child, struct rfs_node, in_parent) {
        if (child->file && child->current &&
            rfs_replicas_may_include(directory->client->replicas, &child->server)) {
            authority = &child->server;
            rfs_node_retain(child);
        }
    }
    answer = rfs_survey_answer_of(survey, authority);
    if (rfs_model_restore(directory, authority, answer ? answer->listing : NULL))
        return;
    directory->directory->rebound_us = survey->started_us;
    RFS_LIST_EACH (&directory->directory->children, child, struct rfs_node, in_parent) {
        if (!child->directory && !rfs_hash_equal(&child->server, authority))
            rfs_node_supersede(child);
    }
}

/* The client answers from its nodes in an outage, so none may be older than the listing. */
static void update_children(struct rfs_node *directory, struct rfs_listing *files)
{
    struct rfs_lookup_result entry;

    RFS_LIST_EACH (&directory->directory->children, child, struct rfs_node, in_parent) {
        struct rfs_node *present;

        if (child->directory || !child->current || child->checked_us >= files->asked_us)
            continue;
        if (!rfs_listing_find(files, child->name, &entry)) {
            rfs_node_disown(child);
        } else if (!entry.attributes.unexamined &&
                   !rfs_hash_equal(&entry.attributes.version, &child->attributes.version)) {
            present = rfs_node_adopt(directory, &entry);
            if (present)
                rfs_node_put(present, 1);
        }
    }
}

static void take_files(struct rfs_node *directory, struct rfs_listing *files)
{
    struct rfs_model *model = directory->directory->model;
    struct rfs_hash before = model->files ? rfs_listing_hash(model->files) : (struct rfs_hash){ 0 };
    struct rfs_hash after = rfs_listing_hash(files);
    bool changed = !model->files || !rfs_hash_equal(&before, &after);

    replace_listing(&model->files, files);
    update_children(directory, files);
    if (changed)
        RFS_RAISE(directory->client, directory_changed, directory);
}

/* An expired model keeps its files, and so the kernel's pages, if the new choice can prove them. */
static void choose_afresh(struct rfs_node *directory, struct rfs_listing *choice)
{
    struct rfs_model *model = directory->directory->model;

    if (is_the_authoritys(directory->directory, choice))
        model->expired = false;
    else if (model->files && rfs_model_relate(model->files, choice) != RFS_EQUAL)
        change_authority(directory, choice, false);
    else
        propose(directory, choice);
}

/* Returns whether the authority's server has come back under another identity, with a model. */
static bool follow_new_identity(const struct rfs_survey *survey)
{
    struct rfs_directory *state = survey->directory->directory;
    const struct rfs_replica *replica =
        rfs_replica_in_place_of(survey->directory->client->replicas, &state->authority);
    const struct rfs_survey_answer *answer =
        replica ? rfs_survey_answer_of(survey, &replica->peer.session.server_identity) : NULL;

    if (!answer || state->model->expired)
        return false;
    state->model->missing = answer->absent;
    if (!rfs_model_is_marked(answer->listing) || rfs_model_is_half_copied(survey, answer->listing))
        return false;
    state->model->expired = true;
    choose_afresh(survey->directory, answer->listing);
    return true;
}

/* The files that such a copy lacks would look absent, although their server is only away. */
static bool is_part_of_a_drained_model(const struct rfs_node *directory,
                                       const struct rfs_listing *listing)
{
    const struct rfs_directory *state = directory->directory;
    const struct rfs_replica *authority =
        rfs_replica_with_identity(directory->client->replicas, &state->authority);

    return authority && authority->peer.session.draining && state->model->files &&
           rfs_model_relate(listing, state->model->files) == RFS_SUBSET;
}

static void surveyed(struct rfs_observer *observer, struct rfs_survey *survey)
{
    struct rfs_node *directory = survey->directory;
    struct rfs_directory *state = directory->directory;
    struct rfs_listing *choice = state->swapped ? NULL : rfs_model_first_choice(survey);
    const struct rfs_survey_answer *answer;
    struct rfs_model *model;

    (void)observer;
    if (!state->model && choice)
        begin_model(survey, choice);
    model = state->model;
    /* A survey from before a change of the authority says nothing about the new one. */
    if (!model || model->successor || survey->started_us < state->rebound_us)
        return;
    if (follow_new_identity(survey))
        return;
    answer = rfs_survey_answer_of(survey, &state->authority);
    if (answer && (answer->listing ? !is_the_authoritys(state, answer->listing)
                                   : rfs_model_has_lost_its_store(state)))
        answer = NULL;
    if (!choice && ((answer && answer->listing) || authority_has_left(directory))) {
        rfs_model_end(directory);
        return;
    }
    if (answer)
        model->missing = answer->absent;
    if (answer && answer->listing)
        take_files(directory, answer->listing);
    if (model->sought_us)
        model->sought_us = rfs_now_us();
    model->nowhere = model->missing && !choice;
    model->expired = model->expired && choice && !is_part_of_a_drained_model(directory, choice);
    if (model->expired)
        choose_afresh(directory, choice);
    else
        seek_successor(survey, answer && answer->listing);
}

/* A new worker dials many servers a few at a time, and may not have come to the authority yet. */
static bool awaits_its_turn(const struct rfs_node *directory)
{
    const struct rfs_replica *authority =
        rfs_replica_with_identity(directory->client->replicas, &directory->directory->authority);

    return authority && rfs_network_has_many_servers(&directory->client->network) &&
           !authority->peer.session.up_since_us &&
           rfs_session_is_connecting(&authority->peer.session);
}

void rfs_model_need_successor(struct rfs_node *directory, enum rfs_delay delay)
{
    struct rfs_directory *state = directory->directory;
    struct rfs_model *model = state->model;
    uint64_t now = rfs_now_us();

    if (delay >= model->delay || now - model->needed_us >= SEEK_AGAIN_US) {
        model->delay = delay;
        model->needed_us = now;
    }
    rfs_node_retain(directory);
    if ((delay < RFS_GONE && directory->client->replicas->count == 1) || awaits_its_turn(directory))
        return;
    if (model->successor || state->survey ||
        (model->sought_us &&
         now - model->sought_us < (state->has_spare ? SEEK_AGAIN_US : SEEK_EVERY_US)))
        return;
    model->sought_us = now;
    rfs_survey_start(directory, false);
}

enum rfs_departure_state rfs_model_leave_draining(struct rfs_node *directory)
{
    const struct rfs_replicas *replicas = directory->client->replicas;
    const struct rfs_directory *state = directory->directory;
    const struct rfs_replica *authority = replica_of(directory->client, &state->authority);
    bool may_move = state->model->successor || state->model->rivals_us < replicas->changed_us;

    /* An operator who drains again may have mended what failed before. */
    for (size_t i = 0; i < state->copy_count; i++)
        state->copies[i].failed &= state->copies[i].tried_us >= replicas->changed_us;
    for (size_t i = 0; i < replicas->count && !may_move; i++)
        may_move = rfs_replica_stays(replicas->each[i]) &&
                   rfs_replica_set_has(&state->model->rivals, replicas->each[i]);
    if (!may_move || !replicas->staying || (authority && rfs_replica_stays(authority)))
        return RFS_CANNOT_LEAVE;
    rfs_model_need_successor(directory, RFS_SLOW);
    return RFS_LEAVING;
}

void rfs_model_note_missing(struct rfs_node *directory)
{
    struct rfs_model *model = directory->directory->model;

    if (!model->missing)
        model->sought_us = 0;
    model->missing = true;
}

enum rfs_model_state rfs_model_use(struct rfs_node *directory)
{
    const struct rfs_client *client = directory->client;
    struct rfs_directory *state = directory->directory;
    struct rfs_model *model = state->model;
    bool up = rfs_replicas_any_up(client->replicas);
    bool has_spares = client->replicas->count > 1;
    enum rfs_delay delay = model->missing ? RFS_GONE : authority_delay(directory);
    bool works = authority_delay(directory) < RFS_HUNG;
    const struct rfs_replica *in_place =
        rfs_replica_in_place_of(client->replicas, &state->authority);
    bool has_returned = in_place && in_place->peer.session.up &&
                        state->surveyed_us < in_place->peer.session.up_since_us;
    bool has_unseen = has_spares && rfs_survey_has_missed_any(directory);

    /* A relay may have spares of its own. */
    model->expired |= ((has_spares || client->replicas->relay_count || !works) &&
                       !rfs_node_is_retained(directory)) ||
                      authority_has_left(directory);
    rfs_node_retain(directory);
    /* What is served from memory now must not be followed by another revision. */
    if (!up) {
        model->expired = false;
        return RFS_MODEL_AWAY;
    }
    if (delay >= RFS_SLOW)
        rfs_model_need_successor(directory, delay);
    if (!model->successor &&
        (model->expired || has_unseen || has_returned ||
         (has_spares && rfs_now_us() - state->surveyed_us >= rfs_survey_interval_us(client))))
        rfs_survey_start(directory, false);
    if (model->missing && model->nowhere && !state->survey)
        return RFS_MODEL_GONE;
    if (model->missing || model->expired || model->outgrown ||
        (((has_unseen && works) || has_returned) && !model->successor))
        return RFS_MODEL_UNDECIDED;
    return works ? RFS_MODEL_READY : RFS_MODEL_AWAY;
}

bool rfs_model_covers(const struct rfs_node *file)
{
    struct rfs_listing *files = file->parent->directory->model->files;
    struct rfs_lookup_result entry;

    if (file->superseded_us)
        return false;
    return file->current || !files || !rfs_listing_find(files, file->name, &entry) ||
           rfs_hash_equal(&entry.attributes.version, &file->attributes.version);
}

void rfs_models_init(struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .directory_surveyed = surveyed,
                                                 .directory_swapped = free_model,
                                                 .node_destroyed = free_model };

    rfs_observer_attach(&client->models->observer, client, &ops);
}
