/* Writes what the disk cache lacks of a resident file, straight from the file's pages and at the
 * disk's pace. What the cache refuses, for lack of room or for a failing disk, is left out.
 *
 * Threads: call in only from the loop's thread. The workqueue computes the checksums.
 */
#ifndef RFS_FS_RESIDENT_WRITEBACK_H
#define RFS_FS_RESIDENT_WRITEBACK_H

#include "common/event/workqueue.h"
#include "fs/cache/cache.h"
#include "fs/client/file/file.h"

/* It starts zeroed but for the first four fields. */
struct rfs_writeback {
    struct rfs_file *file; /* every extent's hash is fixed; its node must last until `done` */
    int fd;                /* the resident file; borrowed until `done` */
    struct rfs_workqueue *workqueue;
    /* Runs once, never inside a call, when nothing reads the resident file any more. */
    void (*done)(struct rfs_writeback *writeback);

    uint64_t progress_us; /* when it began, or the disk last got its only write or ended one */
    bool crawls;          /* the last write was slow */
    struct rfs_cache_entry *entry;
    char *mapping;
    uint64_t next_extent;
    unsigned writes;
    unsigned checksums; /* of those, the ones that the cache has not been given yet */
    bool cancelled;
    struct rfs_cache_wait settle;
    struct rfs_work unmap;
};

/* The client must have a disk cache. Returns false, and `done` never runs, if the file cannot or
 * must not be cached. */
bool rfs_writeback_start(struct rfs_writeback *writeback);
/* Whether the disk is so slow that no open should wait for the writeback. */
bool rfs_writeback_is_stalled(const struct rfs_writeback *writeback);
/* It starts no further write. */
void rfs_writeback_cancel(struct rfs_writeback *writeback);

#endif
