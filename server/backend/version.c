#include "server/backend/version.h"

#include <assert.h>
#include <errno.h>

void rfs_version_add(struct rfs_versions *versions, struct rfs_version *version)
{
    version->versions = versions;
    version->references = 1;
    rfs_list_init(&version->opens);
    rfs_table_insert(&versions->open, &version->entry, rfs_hash_key(&version->attributes.version));
}

struct rfs_version *rfs_version_get(struct rfs_version *version)
{
    assert(version->references > 0);
    version->references++;
    return version;
}

struct rfs_version *rfs_version_find(struct rfs_versions *versions, const struct rfs_hash *id)
{
    struct rfs_version *version =
        RFS_TABLE_FIND(&versions->open, rfs_hash_key(id), struct rfs_version, entry);

    while (version &&
           (version->verdict != RFS_UNCHANGED || !rfs_hash_equal(&version->attributes.version, id)))
        version = RFS_TABLE_FIND_NEXT(version, struct rfs_version, entry);
    return version ? rfs_version_get(version) : NULL;
}

void rfs_version_put(struct rfs_version *version)
{
    assert(version->references > 0);
    if (--version->references)
        return;
    assert(version->fills == 0 && rfs_list_empty(&version->opens));
    rfs_table_remove(&version->versions->open, &version->entry);
    version->backend->close(version);
}

int rfs_version_fail_stale(const struct rfs_version *version, struct rfs_error *error)
{
    if (version->verdict == RFS_UNSURE)
        return rfs_fail(error, RFS_SESSION, EREMCHG, "%s has a new ctime, and may have changed",
                        version->name);
    return rfs_fail(error, RFS_IO, ESTALE,
                    "%s was changed in place while it was open; publish files by renaming them",
                    version->name);
}

void rfs_version_judge(struct rfs_version *version, enum rfs_verdict verdict)
{
    struct rfs_error error;

    if (verdict == RFS_UNCHANGED || version->verdict != RFS_UNCHANGED)
        return;
    version->verdict = verdict;
    rfs_version_fail_stale(version, &error);
    if (verdict == RFS_CHANGED)
        rfs_error_report(&error);
    version->versions->invalidated(version);
}
