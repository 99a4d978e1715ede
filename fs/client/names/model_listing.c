#include "fs/client/names/model_listing.h"

#include "fs/client/core/context.h"
#include "fs/model/shards.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

bool rfs_model_is_marked_by(const char *name)
{
    char next[NAME_MAX + 1];

    return !rfs_model_ignores(name) &&
           (strcmp(name, "config.json") == 0 || fnmatch("*[._]index.json", name, 0) == 0 ||
            rfs_shard_after_name(name, false, next) != -ENOTSUP);
}

bool rfs_model_is_marked(const struct rfs_listing *listing)
{
    struct rfs_lookup_result entry;

    for (size_t i = 0; listing && i < listing->count; i++) {
        rfs_listing_entry(listing, i, &entry);
        if (!S_ISDIR(entry.attributes.mode) && rfs_model_is_marked_by(entry.name))
            return true;
    }
    return false;
}

bool rfs_model_ignores(const char *name)
{
    return name[0] == '.';
}

/* A replica that cannot examine a file counts as lacking it, so that a whole one is preferred. */
static bool is_compared(const struct rfs_lookup_result *entry)
{
    return !S_ISDIR(entry->attributes.mode) && !entry->attributes.unexamined &&
           !rfs_model_ignores(entry->name);
}

enum rfs_relation rfs_model_relate(const struct rfs_listing *part, struct rfs_listing *whole)
{
    struct rfs_lookup_result mine;
    struct rfs_lookup_result theirs;
    size_t extra = 0;
    bool shorter = false;

    for (size_t i = 0; i < whole->count; i++) {
        rfs_listing_entry(whole, i, &theirs);
        extra += is_compared(&theirs);
    }
    for (size_t i = 0; i < part->count; i++) {
        rfs_listing_entry(part, i, &mine);
        if (!is_compared(&mine))
            continue;
        if (extra-- == 0 || !rfs_listing_find(whole, mine.name, &theirs) ||
            theirs.attributes.unexamined ||
            (mine.attributes.mode ^ theirs.attributes.mode) & S_IFMT ||
            strcmp(mine.target, theirs.target) != 0 ||
            mine.attributes.size > theirs.attributes.size)
            return RFS_UNRELATED;
        shorter |= mine.attributes.size < theirs.attributes.size;
    }
    if (extra)
        return RFS_SUBSET;
    return shorter ? RFS_UNRELATED : RFS_EQUAL;
}

bool rfs_model_is_half_copied(const struct rfs_survey *survey, const struct rfs_listing *listing)
{
    for (size_t i = 0; i < survey->count; i++) {
        struct rfs_listing *other = survey->answers[i].listing;

        if (other && other != listing && rfs_model_relate(listing, other) == RFS_SUBSET)
            return true;
    }
    return false;
}

struct rfs_listing *rfs_model_first_choice(const struct rfs_survey *survey)
{
    struct rfs_listing *last_resort = NULL;

    for (size_t i = 0; i < survey->count && !survey->directory->directory->too_large; i++) {
        struct rfs_listing *listing = survey->answers[i].listing;
        const struct rfs_replica *replica;

        if (!rfs_model_is_marked(listing) || rfs_model_is_half_copied(survey, listing))
            continue;
        replica = rfs_replica_with_identity(survey->directory->client->replicas, &listing->server);
        if (!replica || !rfs_replica_is_avoided(replica))
            return listing;
        if (!last_resort)
            last_resort = listing;
    }
    return last_resort;
}
