/* Finds out whether the source's server exports the destination itself, above or below the source.
 * Each pass would then copy the last one's copy, or delete the source.
 *
 * The staging directory gets an mtime that no other has, and the server is asked for that. */
#include "tools/ctl/sync/sync.h"

#include "common/clock.h"
#include "common/reserved.h"
#include "common/text.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

/* `path` is a directory's on the server. */
static bool is_destination(const struct rfs_sync_attempt *attempt, const char *path)
{
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
                                      { .tv_sec = (time_t)(rfs_mix(rfs_now_us()) >> 34) } };
    struct rdmafs_attributes remote;
    struct stat local;

    return futimens(attempt->root_staging, times) == 0 &&
           fstat(attempt->root_staging, &local) == 0 &&
           rdmafs_stat(attempt->reader->client, rfs_join_path(path, RFS_SYNC_STAGING).text,
                       RDMAFS_NO_FOLLOW, &remote, sizeof(remote)) == 0 &&
           remote.modified_seconds == local.st_mtim.tv_sec;
}

/* Only a directory that has the destination's time is worth a round trip. */
static const struct rfs_entry *find_destination(const struct rfs_sync_attempt *attempt,
                                                const struct rfs_entry *directory)
{
    const struct rfs_entry *found = NULL;

    for (size_t i = 0; i < directory->count && !found; i++) {
        const struct rfs_entry *child = directory->children[i];

        if (S_ISDIR(child->mode) && rfs_same_time(&child->modified, &attempt->local->modified) &&
            is_destination(attempt,
                           rfs_join_path(attempt->reader->location->path, child->path).text))
            return child;
        found = find_destination(attempt, child);
    }
    return found;
}

int rfs_sync_check_overlap(const struct rfs_sync_attempt *attempt, struct rfs_error *error)
{
    const struct rfs_entry *inside = find_destination(attempt, attempt->source);
    const char *path = attempt->reader->location->path;
    char above[PATH_MAX];

    if (inside)
        return rfs_fail(error, RFS_IO, ELOOP,
                        "%s is inside the source, as %s; choose a directory outside it",
                        attempt->destination, inside->path);
    for (const char *name = path + strspn(path, "/"); *name; name += strspn(name, "/")) {
        rfs_text_format(above, sizeof(above), "%.*s", (int)(name - path), path);
        if (is_destination(attempt, above))
            return rfs_fail(error, RFS_IO, ELOOP,
                            "%s holds the source, as %s; is this the right machine?",
                            attempt->destination, name);
        name += strcspn(name, "/");
    }
    return 0;
}
