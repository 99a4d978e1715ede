/* Finds the replicas that lag: those that are empty, lack a model, or have half of it or another
 * revision. It only reports, through findings.h, and decides nothing about reads.
 *
 * It judges the surveys that the client makes anyway, and the files that were found to have other
 * bytes. It adds surveys of the directory with a model's link, and of the root when a replica joins
 * or lacks a model. A replica is compared with the model's authority, unless that is itself half
 * copied or lacks the model. Which of two revisions is the newer is not known. A replica that has
 * not answered is not judged.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_LAG_LAG_H
#define RFS_FS_CLIENT_LAG_LAG_H

#include "fs/client/core/observer.h"
#include "fs/client/lag/findings.h"

struct rfs_lag {
    struct rfs_observer observer;
    struct rfs_lag_records records;
};

/* Comes after rfs_models_init, since a survey is judged by the authority that it has led to. */
void rfs_lag_init(struct rfs_lag *lag, struct rfs_client *client);
void rfs_lag_stop(struct rfs_lag *lag, struct rfs_client *client);

/* Whether the entry is a published model's link: NAME -> .revisions/NAME/ID. */
bool rfs_is_published_link(const struct rfs_lookup_result *entry);
/* Whether the entry is part of a store, and not a tool's hidden file or the filesystem's own. */
bool rfs_is_store_content(const struct rfs_lookup_result *entry);

#endif
