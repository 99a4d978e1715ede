/* What listings say about a model: whether a directory is one, and how its copies compare. Nothing
 * here has any state. model.h acts on the answers.
 */
#ifndef RFS_FS_CLIENT_NAMES_MODEL_LISTING_H
#define RFS_FS_CLIENT_NAMES_MODEL_LISTING_H

#include "fs/client/names/survey.h"

/* Hidden files are left out of comparisons, since the tools that copy a model make their own. */
bool rfs_model_ignores(const char *name);
/* Whether a file of this name makes its directory a model's. */
bool rfs_model_is_marked_by(const char *name);
/* Whether it has such a file. `listing` may be NULL. */
bool rfs_model_is_marked(const struct rfs_listing *listing);

enum rfs_relation { RFS_UNRELATED, RFS_EQUAL, RFS_SUBSET };

/* Compares two replicas' files by their names, sizes and link targets. A strict subset has fewer
 * files, and one that is still being copied may be shorter. */
enum rfs_relation rfs_model_relate(const struct rfs_listing *part, struct rfs_listing *whole);
/* Whether it is a strict subset of another listing in the survey. */
bool rfs_model_is_half_copied(const struct rfs_survey *survey, const struct rfs_listing *listing);
/* The listing of the replica that would be the authority if nothing had been delivered. NULL if the
 * directory is not a model's. */
struct rfs_listing *rfs_model_first_choice(const struct rfs_survey *survey);

#endif
