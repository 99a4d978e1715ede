/* Chooses the state directory and makes it, however long its disk takes to answer.
 *
 * Threads:  the loop's thread only. Calls to the disk run on the workqueue.
 * Lifetime: as long as the process.
 */
#ifndef RFS_SERVER_CONFIG_STATE_SETUP_H
#define RFS_SERVER_CONFIG_STATE_SETUP_H

#include "server/config/config.h"

struct rfs_state_setup {
    /* The owner sets these, and zeroes the rest. */
    struct rfs_server_config *config;
    struct rfs_workqueue *workqueue;
    /* Runs at most once, when the config's `state_dir` has been set. */
    int (*use)(struct rfs_state_setup *setup, struct rfs_error *error);

    struct rfs_work work;
    struct rfs_timer patience;
    bool awaited; /* by rfs_state_setup_run */
    bool over;
    struct rfs_error error;
    /* These are a thread's while `work` is under way. */
    char path[PATH_MAX];
    char resolved[PATH_MAX];
    int result;
};

/* Turns the loop until the directory is in use, or cannot be used, or seems to hang. In the last
 * case the work goes on. Fails only for a directory that was asked for and cannot be used. */
int rfs_state_setup_run(struct rfs_state_setup *setup, struct rfs_loop *loop,
                        struct rfs_error *error);

#endif
