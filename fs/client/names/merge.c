#include "fs/client/names/merge.h"

#include "fs/client/core/context.h"
#include "fs/client/names/model.h"

#include <sys/stat.h>

struct merge {
    const struct rfs_survey *survey;
    struct rfs_listing *parts[RFS_MAX_REPLICAS + 2]; /* those with the better claim first */
    size_t count;
    const struct rfs_listing *remembered; /* the part that is the directory's last listing */
    struct rfs_listing *merged;           /* NULL while the first part has every name */
};

static bool is_still_believed(const struct rfs_survey *survey, const struct rfs_hash *server)
{
    return !rfs_survey_answer_for(survey, server) &&
           rfs_replicas_may_include(survey->directory->client->replicas, server);
}

static bool counts(const struct merge *merge, size_t part, const struct rfs_lookup_result *entry)
{
    if (part && merge->survey->directory->directory->model && !S_ISDIR(entry->attributes.mode))
        return false;
    if (merge->parts[part] == merge->remembered &&
        !is_still_believed(merge->survey, &entry->server))
        return false;
    for (size_t i = 0; i < part; i++) {
        if (rfs_listing_find(merge->parts[i], entry->name, NULL))
            return false;
    }
    return true;
}

static int copy_first_part(struct merge *merge, struct rfs_error *error)
{
    const struct rfs_listing *first = merge->parts[0];
    struct rfs_lookup_result entry;

    merge->merged = rfs_listing_create(&first->server);
    if (!merge->merged)
        return rfs_fail_memory(error);
    merge->merged->asked_us = first->asked_us;
    merge->merged->pool = first->pool;
    if (first->run_count == 0)
        return rfs_listing_add_range(merge->merged, first, 0, first->count, error);
    for (size_t i = 0; i < first->count; i++) {
        rfs_listing_entry(first, i, &entry);
        if (rfs_listing_add(merge->merged, &entry, error))
            return -error->code;
    }
    return 0;
}

static int add_other_parts(struct merge *merge, struct rfs_error *error)
{
    struct rfs_lookup_result entry;

    for (size_t part = 1; part < merge->count; part++) {
        for (size_t i = 0; i < merge->parts[part]->count; i++) {
            rfs_listing_entry(merge->parts[part], i, &entry);
            if (counts(merge, part, &entry) && ((!merge->merged && copy_first_part(merge, error)) ||
                                                rfs_listing_add(merge->merged, &entry, error)))
                return -error->code;
        }
    }
    return 0;
}

static bool all_have_answered(const struct rfs_survey *survey)
{
    const struct rfs_replicas *replicas = survey->directory->client->replicas;

    for (size_t i = 0; i < replicas->count; i++) {
        if (!rfs_replica_set_has(&survey->answered_replicas, replicas->each[i]))
            return false;
    }
    return true;
}

int rfs_merge_listings(const struct rfs_survey *survey, struct rfs_listing **out,
                       struct rfs_error *error)
{
    struct rfs_node *directory = survey->directory;
    const struct rfs_model *model = directory->directory->model;
    struct merge merge = { .survey = survey };

    assert(!survey->partial);
    if (model && (!model->files || model->missing))
        return rfs_fail(error, RFS_SESSION, EAGAIN, "the model's server has not listed it");
    if (model)
        merge.parts[merge.count++] = model->files;
    for (size_t i = 0; i < survey->count; i++) {
        if (survey->answers[i].listing && !(model && survey->answers[i].listing == model->files))
            merge.parts[merge.count++] = survey->answers[i].listing;
    }
    if (merge.count == 0 && !survey->error.code)
        return rfs_fail(error, RFS_SESSION, EAGAIN, "no server has listed it");
    if (merge.count == 0 && rfs_means_absent(survey->error.code) && directory->listing &&
        is_still_believed(survey, &directory->listing->server))
        merge.parts[merge.count++] = directory->listing;
    if (merge.count == 0) {
        *error = survey->error;
        return -error->code;
    }
    if (directory->listing && directory->listing != merge.parts[0] && !all_have_answered(survey))
        merge.remembered = merge.parts[merge.count++] = directory->listing;
    if (add_other_parts(&merge, error)) {
        if (merge.merged)
            rfs_listing_put(merge.merged);
        return -error->code;
    }
    *out = merge.merged ? merge.merged : rfs_listing_get(merge.parts[0]);
    rfs_node_keep_listing(directory, *out);
    return 0;
}
