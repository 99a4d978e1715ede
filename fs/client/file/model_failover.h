/* Moves all the files of a model to its successor, or none (fs/client/names/model.h).
 *
 * It opens every file of the model on the successor, which shows those that are still being
 * written, and compares each as comparison.h describes. The files move only at a moment when all
 * of them match. Two fine-tunes can begin with the same bytes, so one file that matches says
 * nothing about the others.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a failover starts on `successor_chosen`, and ends by itself.
 */
#ifndef RFS_FS_CLIENT_FILE_MODEL_FAILOVER_H
#define RFS_FS_CLIENT_FILE_MODEL_FAILOVER_H

#include "fs/client/core/observer.h"

struct rfs_model_failovers {
    struct rfs_observer observer;
    struct rfs_list all;
};

void rfs_model_failovers_init(struct rfs_client *client);
/* Ends them all, and so closes their files. */
void rfs_model_failovers_stop(struct rfs_client *client);

#endif
