/* Warms one file: opens it, verifies what the cache has of it, and copies the rest. */
#ifndef RFS_FS_CLIENT_FILL_WARM_FILE_H
#define RFS_FS_CLIENT_FILL_WARM_FILE_H

#include "fs/client/fill/caching.h"

/* It starts zeroed but for the first two fields. */
struct rfs_warm_file {
    struct rfs_node *node; /* a reference, which finishing puts */
    /* Runs once, never inside rfs_warm_file_start. `error` is NULL if the file is cached. */
    void (*done)(struct rfs_warm_file *file, const struct rfs_error *error);

    struct rfs_cache_entry *entry;
    struct rfs_warm_work *work;
};

/* Keeps room for the file, and what is stored of it, until it is finished. */
int rfs_warm_file_hold(struct rfs_warm_file *file, struct rfs_error *error);
/* For one that is held. Returns 0 or -ENOMEM. */
int rfs_warm_file_start(struct rfs_warm_file *file);
/* At any stage. No `done` follows. */
void rfs_warm_file_finish(struct rfs_warm_file *file);

#endif
