/* Makes the listing that readers see out of the replicas' own.
 *
 * It is their union, in which the first replica to have a name describes it. In a model's
 * directory the other replicas add only subdirectories to the authority's listing. What a replica
 * had in the last listing stays for as long as that replica does not answer.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_NAMES_MERGE_H
#define RFS_FS_CLIENT_NAMES_MERGE_H

#include "fs/client/names/survey.h"

/* Gets a listing from a survey that is not partial, and has the directory keep it. Fails with
 * -EAGAIN if no replica has given an answer that counts, and otherwise with the survey's error. */
int rfs_merge_listings(const struct rfs_survey *survey, struct rfs_listing **out,
                       struct rfs_error *error);

#endif
