/* The order of a destination's revisions, from the publishes and rollbacks in its history.json.
 *
 * An event is saved before the link turns, and a replica gets it before the link. So the link, and
 * not the last event, says which revision is current.
 */
#ifndef RFS_TOOLS_CTL_PUBLISH_HISTORY_H
#define RFS_TOOLS_CTL_PUBLISH_HISTORY_H

#include "tools/ctl/publish/destination.h"

enum rfs_history_action { RFS_HISTORY_PUBLISH, RFS_HISTORY_ROLLBACK };

struct rfs_revision_info {
    struct rfs_hash_text id;
    int64_t published_at; /* in Unix time; 0 if the history does not say */
    size_t last_publish;  /* these two count events from 1; 0 if there is none */
    size_t last_event;
};

struct rfs_history {
    struct rfs_revision_info *revisions; /* those that are there, the last published first */
    size_t count;
    struct rfs_hash_text previous; /* where a rollback goes; empty if nowhere */
};

/* Free it afterwards, whatever the result. */
int rfs_history_load(struct rfs_history *history, const struct rfs_destination *destination,
                     struct rfs_error *error);
void rfs_history_free(struct rfs_history *history);
/* Puts the revision that was current last first. */
void rfs_history_sort_by_use(struct rfs_history *history);

/* Records that the link is about to turn to `id`. */
int rfs_history_add(const struct rfs_destination *destination, enum rfs_history_action action,
                    const char *id, struct rfs_error *error);

#endif
