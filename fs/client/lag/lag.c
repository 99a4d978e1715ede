#include "fs/client/lag/lag.h"

#include "common/reserved.h"
#include "common/text.h"
#include "fs/client/core/context.h"
#include "fs/client/file/source.h"
#include "fs/client/names/model.h"

#include <string.h>
#include <sys/stat.h>

bool rfs_is_published_link(const struct rfs_lookup_result *entry)
{
    const char *folder =
        S_ISLNK(entry->attributes.mode) ? rfs_path_below(RFS_REVISIONS, entry->target) : NULL;
    const char *id = folder && folder[0] ? rfs_path_below(entry->name, folder + 1) : NULL;

    return id && id[0];
}

bool rfs_is_store_content(const struct rfs_lookup_result *entry)
{
    return entry->name[0] != '.' && strcmp(entry->name, "lost+found") != 0;
}

/* For PARENT/.revisions/NAME/ID, the directory PARENT; otherwise NULL. */
static struct rfs_node *directory_of_link(const struct rfs_node *revision)
{
    const struct rfs_node *folder = revision->parent ? revision->parent->parent : NULL;

    return folder && strcmp(folder->name, RFS_REVISIONS) == 0 ? folder->parent : NULL;
}

static bool is_work_in_progress(const struct rfs_node *node)
{
    while (node->parent && !rfs_name_is_work_in_progress(node->name))
        node = node->parent;
    return node->parent != NULL;
}

/* NULL unless the answer is a listing or says that there is none. */
static const struct rfs_replica *replica_of(const struct rfs_survey *survey,
                                            const struct rfs_survey_answer *answer)
{
    if (!answer->listing && !answer->absent)
        return NULL;
    return rfs_replica_with_identity(survey->directory->client->replicas, &answer->server);
}

/* ---- A model's directory ---- */

/* The listing that the others should equal; NULL if the directory is not a model's. */
static struct rfs_listing *reference_of(const struct rfs_survey *survey)
{
    const struct rfs_directory *state = survey->directory->directory;
    struct rfs_listing *choice =
        state->model || state->swapped ? rfs_model_first_choice(survey) : NULL;
    const struct rfs_survey_answer *answer = rfs_survey_answer_of(survey, &state->authority);

    if (!state->model || state->too_large ||
        !rfs_replicas_may_include(survey->directory->client->replicas, &state->authority))
        return choice;
    if (!answer)
        return state->model->files ? state->model->files : choice;
    if (!answer->listing || (choice && rfs_model_relate(answer->listing, choice) == RFS_SUBSET))
        return choice;
    return answer->listing;
}

static bool lists_version(struct rfs_listing *listing, const char *name,
                          const struct rfs_hash *version)
{
    struct rfs_lookup_result entry;

    return rfs_listing_find(listing, name, &entry) &&
           rfs_hash_equal(&entry.attributes.version, version);
}

/* Whether the file that had other bytes is still the same on both servers. */
static bool file_still_differs(const struct rfs_survey *survey,
                               const struct rfs_lag_finding *finding, struct rfs_listing *listing)
{
    const struct rfs_survey_answer *other = rfs_survey_answer_of(survey, &finding->reference);

    if (!finding->file[0] || !lists_version(listing, finding->file, &finding->version))
        return false;
    if (!other)
        return rfs_replicas_may_include(survey->directory->client->replicas, &finding->reference);
    return other->listing &&
           lists_version(other->listing, finding->file, &finding->reference_version);
}

/* `listing` is the replica's, or NULL if it lacks the directory. */
static void judge_copy(const struct rfs_survey *survey, const struct rfs_replica *replica,
                       struct rfs_listing *listing, struct rfs_listing *reference)
{
    struct rfs_node *directory = survey->directory;
    struct rfs_lag_finding *finding = rfs_lag_find(directory, "", replica);
    enum rfs_relation relation = listing ? rfs_model_relate(listing, reference) : RFS_UNRELATED;

    if (!listing) {
        rfs_lag_note(directory, "", replica, RFS_LAG_MISSING, &reference->server);
    } else if (relation != RFS_EQUAL) {
        rfs_lag_note(directory, "", replica,
                     relation == RFS_SUBSET ? RFS_LAG_INCOMPLETE : RFS_LAG_DIFFERENT,
                     &reference->server);
    } else if (finding && file_still_differs(survey, finding, listing)) {
        finding->outdated = false;
    } else if (directory->directory->model && rfs_model_has_rejected(directory, listing)) {
        finding = rfs_lag_note(directory, "", replica, RFS_LAG_DIFFERENT, &reference->server);
        if (finding)
            finding->by_content = true;
    } else if (finding && listing != reference) {
        finding->reference = reference->server;
    }
}

/* A published model counts once, under the name of its link. */
static void judge_model(const struct rfs_survey *survey, struct rfs_listing *reference)
{
    const struct rfs_node *with_link = directory_of_link(survey->directory);

    for (size_t i = 0; i < survey->count; i++) {
        const struct rfs_replica *replica = replica_of(survey, &survey->answers[i]);
        struct rfs_listing *listing = survey->answers[i].listing;

        if (replica && !(listing && listing->abridged) &&
            !(with_link && rfs_lag_find(with_link, survey->directory->parent->name, replica)))
            judge_copy(survey, replica, listing, reference);
    }
}

static void file_changed(struct rfs_observer *observer, const struct rfs_file *file)
{
    const struct rfs_node *node = file->node;

    (void)observer;
    if (!node->current || !node->parent->directory->model || node->name[0] == '.')
        return;
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        struct rfs_lag_finding *finding;

        /* A file of another size shows in the listings, which also tell a half copy. */
        if (!source->differs || source->state != RFS_SOURCE_OPEN ||
            rfs_source_on_same_store(source) || source->attributes.size != file->size ||
            rfs_lag_find(node->parent, "", source->replica))
            continue;
        finding = rfs_lag_note(node->parent, "", source->replica, RFS_LAG_DIFFERENT, &node->server);
        if (!finding)
            continue;
        finding->by_content = true;
        rfs_text_format(finding->file, sizeof(finding->file), "%s", node->name);
        finding->version = source->attributes.version;
        finding->reference_version = node->attributes.version;
    }
}

/* A model that has been deleted everywhere has no successor either, but nobody waits for it. */
static bool is_stranded(const struct rfs_node *directory, const struct rfs_listing *reference)
{
    const struct rfs_model *model = directory->directory->model;

    return model && model->stranded && reference && rfs_node_is_retained(directory);
}

/* ---- Published links ---- */

static bool has_link(const struct rfs_survey_answer *answer, const char *link)
{
    struct rfs_lookup_result entry;

    return answer && answer->listing && rfs_listing_find(answer->listing, link, &entry) &&
           rfs_is_published_link(&entry);
}

/* The first replica with the link is the reference, unless the client follows another's. The one at
 * `index` has it. */
static bool is_reference_for(const struct rfs_survey *survey, size_t index, const char *link)
{
    const struct rfs_node *known = rfs_node_child(survey->directory, link);
    const struct rfs_survey_answer *answer =
        known ? rfs_survey_answer_of(survey, &known->server) : NULL;

    for (size_t i = 0; !has_link(answer, link); i++)
        answer = &survey->answers[i];
    return answer == &survey->answers[index];
}

static void judge_link(const struct rfs_survey *survey, const struct rfs_lookup_result *link)
{
    struct rfs_lookup_result entry;

    for (size_t i = 0; i < survey->count; i++) {
        struct rfs_listing *listing = survey->answers[i].listing;
        const struct rfs_replica *replica = replica_of(survey, &survey->answers[i]);
        struct rfs_lag_finding *finding;

        if (!replica)
            continue;
        finding = rfs_lag_find(survey->directory, link->name, replica);
        if (!listing || !rfs_listing_find(listing, link->name, &entry))
            rfs_lag_note(survey->directory, link->name, replica, RFS_LAG_MISSING, &link->server);
        else if (strcmp(entry.target, link->target) != 0)
            rfs_lag_note(survey->directory, link->name, replica, RFS_LAG_DIFFERENT, &link->server);
        else if (finding && !rfs_hash_equal(&listing->server, &link->server))
            finding->reference = link->server;
    }
}

static void judge_links(const struct rfs_survey *survey)
{
    struct rfs_lookup_result entry;

    for (size_t i = 0; i < survey->count; i++) {
        const struct rfs_listing *listing = survey->answers[i].listing;

        for (size_t j = 0; listing && j < listing->count; j++) {
            rfs_listing_entry(listing, j, &entry);
            if (rfs_is_published_link(&entry) && is_reference_for(survey, i, entry.name))
                judge_link(survey, &entry);
        }
    }
}

/* ---- The root ---- */

static bool has_content(const struct rfs_listing *listing)
{
    struct rfs_lookup_result entry;

    for (size_t i = 0; listing && i < listing->count; i++) {
        rfs_listing_entry(listing, i, &entry);
        if (rfs_is_store_content(&entry))
            return true;
    }
    return false;
}

/* A replica without the mount's subdirectory is not empty: it lacks the models there. */
static void judge_root(const struct rfs_survey *survey)
{
    const struct rfs_survey_answer *full = NULL;

    for (size_t i = 0; i < survey->count && !full; i++)
        full = has_content(survey->answers[i].listing) ? &survey->answers[i] : NULL;
    for (size_t i = 0; i < survey->count && full; i++) {
        const struct rfs_replica *replica = replica_of(survey, &survey->answers[i]);

        if (replica && survey->answers[i].listing && !has_content(survey->answers[i].listing))
            rfs_lag_note(survey->directory, "", replica, RFS_LAG_EMPTY, &full->server);
    }
}

/* ---- Surveys ---- */

/* Whether the survey lacks the answer of one of the client's servers, and a later one may have it.
 * A refusal would only be repeated. */
static bool is_silent(const struct rfs_survey *survey, const struct rfs_hash *server)
{
    const struct rfs_replicas *replicas = survey->directory->client->replicas;
    const struct rfs_replica *replica = rfs_replica_with_identity(replicas, server);

    return replica && !rfs_survey_answer_for(survey, server) &&
           (!replica->peer.session.up || !survey->error.code ||
            rfs_means_absent(survey->error.code));
}

/* Whether a finding that the survey has not renewed is over. If the replica was found to equal
 * another, `reference` is that one by now. */
static bool is_over(const struct rfs_survey *survey, const struct rfs_lag_finding *finding,
                    const struct rfs_listing *reference)
{
    if (is_silent(survey, &finding->replica->peer.session.server_identity) ||
        (finding->link[0] && survey->partial))
        return false;
    /* The authority's last listing stands in for its answer. */
    if (!finding->link[0] && reference && rfs_hash_equal(&reference->server, &finding->reference))
        return true;
    if (finding->kind == RFS_LAG_EMPTY) {
        const struct rfs_survey_answer *answer =
            rfs_survey_answer_of(survey, &finding->replica->peer.session.server_identity);

        if (answer && has_content(answer->listing))
            return true;
    }
    return !is_silent(survey, &finding->reference);
}

static void survey_unless_recent(struct rfs_node *directory)
{
    const struct rfs_directory *state = directory->directory;

    if (!state->too_large && (!state->surveyed_us || rfs_now_us() - state->surveyed_us >=
                                                         rfs_survey_interval_us(directory->client)))
        rfs_survey_start(directory, false);
}

/* A loader lists neither the directory with a model's link nor the root. */
static void survey_above(const struct rfs_survey *survey)
{
    struct rfs_node *with_link = directory_of_link(survey->directory);
    struct rfs_node *root = survey->directory->client->nodes->root;

    if (with_link)
        survey_unless_recent(with_link);
    for (size_t i = 0; i < survey->count; i++) {
        if (survey->answers[i].absent && survey->directory != root)
            survey_unless_recent(root);
    }
}

static void surveyed(struct rfs_observer *observer, struct rfs_survey *survey)
{
    struct rfs_node *directory = survey->directory;
    struct rfs_lag_record *record = rfs_lag_record_of(directory);
    struct rfs_listing *reference;

    (void)observer;
    if (!record && (directory->client->replicas->count == 1 || is_work_in_progress(directory)))
        return;
    if (record) {
        RFS_LIST_EACH (&record->findings, finding, struct rfs_lag_finding, in_record)
            finding->outdated = true;
    }
    reference = reference_of(survey);
    if (reference) {
        judge_model(survey, reference);
        survey_above(survey);
    }
    if (!survey->partial)
        judge_links(survey);
    if (!directory->parent)
        judge_root(survey);
    rfs_lag_set_stranded(directory, is_stranded(directory, reference));

    record = rfs_lag_record_of(directory);
    if (!record)
        return;
    RFS_LIST_EACH (&record->findings, finding, struct rfs_lag_finding, in_record) {
        if (finding->outdated && is_over(survey, finding, reference))
            rfs_lag_drop(finding);
    }
    rfs_lag_record_settle(record);
}

/* A server that is added or started again may have an empty disk. The root's listing is kept for
 * readers too, so it is taken only when every replica can add to it. */
static void session_joined(struct rfs_observer *observer, const struct rfs_session *session)
{
    const struct rfs_client *client =
        container_of(session, struct rfs_replica, peer.session)->client;
    const struct rfs_replicas *replicas = client->replicas;

    (void)observer;
    if (!replicas->quiet && !session->woken && replicas->count > 1 && rfs_replicas_all_up(replicas))
        rfs_survey_start(client->nodes->root, false);
}

static void replica_removed(struct rfs_observer *observer, const struct rfs_replica *replica)
{
    (void)observer;
    rfs_lag_forget(replica->client, replica);
}

void rfs_lag_init(struct rfs_lag *lag, struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .session_joined = session_joined,
                                                 .replica_removed = replica_removed,
                                                 .directory_surveyed = surveyed,
                                                 .file_changed = file_changed };

    rfs_list_init(&lag->records.all);
    rfs_observer_attach(&lag->observer, client, &ops);
}

void rfs_lag_stop(struct rfs_lag *lag, struct rfs_client *client)
{
    rfs_observer_detach(&lag->observer);
    rfs_lag_forget(client, NULL);
    rfs_table_clear(&lag->records.by_path, NULL);
}
