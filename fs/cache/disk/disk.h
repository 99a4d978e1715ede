/* The cache's disk: its directory, its latest failure, and the queue of metadata operations.
 *
 * A metadata operation is any change to the cache's files other than a write of data. One thread
 * runs them in order, and they complete in order, so what one reports stays true until the next
 * one completes.
 *
 * Threads:  call in only from the loop's thread. Only the two stops wait, and they turn the loop.
 * Lifetime: an operation belongs to the disk from submit until its `done`.
 */
#ifndef RFS_FS_CACHE_DISK_DISK_H
#define RFS_FS_CACHE_DISK_DISK_H

#include "common/event/workqueue.h"
#include "fs/cache/disk/directory.h"
#include "fs/cache/disk/health.h"

enum { RFS_CACHE_MAX_TRANSFERS = 32 };

struct rfs_cache_disk {
    struct rfs_loop *loop;
    const char *path;
    /* Reports the state of the filesystem, after the `done` of the operation that measured it. */
    void (*measured)(struct rfs_cache_disk *disk, const struct rfs_disk_space *space);
    bool closing; /* the owner sets it, and background work then stops */

    /* Others only read the rest. */
    struct rfs_cache_directory directory; /* the owner opens it */
    struct rfs_workqueue *meta_thread;
    struct rfs_workqueue *read_threads;
    struct rfs_disk_health health;
    unsigned meta_ops; /* submitted, and `done` not yet called */
    uint64_t errors;
    struct rfs_error failure; /* the latest, if it has a code */
};

struct rfs_meta_op {
    const char *action; /* completes "cannot ..." when `run` fails */
    /* On the metadata thread, which closes `files` afterwards. Returns 0 or -errno. Optional. */
    int (*run)(struct rfs_meta_op *op);
    /* On the loop's thread. It may free the operation. */
    void (*done)(struct rfs_meta_op *op);
    bool on_read_only; /* else a read-only directory gives -EROFS, which is not reported */
    bool skip_space; /* `run` may set it, to leave measuring the filesystem to a later operation */

    /* The disk sets the rest. */
    struct rfs_cache_disk *disk;
    struct rfs_cache_files files;
    int result;
    uint64_t allocated; /* what `files` take after `run` */
    struct rfs_disk_space space;
    struct rfs_work work;
    struct rfs_disk_call call;
};

/* The caller has set `loop`, `path` and `measured`. Returns 0 or -errno; stop it either way. */
int rfs_cache_disk_start(struct rfs_cache_disk *disk);
/* Waits for the work of `read_threads`, and ends them. */
void rfs_cache_disk_stop_reading(struct rfs_cache_disk *disk);
/* Syncs the catalog and closes the directory. No operation may be under way. */
void rfs_cache_disk_stop(struct rfs_cache_disk *disk);

/* Counts and logs the -errno `result` as "cannot ACTION". */
void rfs_cache_disk_fail(struct rfs_cache_disk *disk, int result, const char *action);

/* `files` are closed, and are copied into the operation. NULL means that it has none. */
void rfs_meta_op_submit(struct rfs_cache_disk *disk, struct rfs_meta_op *op,
                        const struct rfs_cache_files *files);

#endif
