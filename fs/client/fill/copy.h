/* Copies what the disk cache lacks of an open file into it, at the disk's pace.
 *
 * A write to the cache pins a buffer. All copies and the fills behind readers together pin at most
 * a quarter of the buffers, so that a slow disk slows no reader. The copier keeps that count.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_FILL_COPY_H
#define RFS_FS_CLIENT_FILL_COPY_H

#include "common/event/workqueue.h"
#include "fs/cache/cache.h"
#include "fs/client/file/open.h"
#include "fs/client/names/watch.h"

struct rfs_copier {
    struct rfs_client *client;
    struct rfs_cache *cache;
    struct rfs_list copies;
    struct rfs_list steps;
    size_t step_count;
    size_t fill_count;
    struct rfs_timer timer;
    struct rfs_workqueue *checksummers; /* NULL until blocks first need their checksums */
};

struct rfs_copy {
    /* The caller sets these. It keeps the file open until the copy ends. */
    struct rfs_file *file;
    bool only_dropped; /* copy just the blocks in each extent's `dropped`, and clear them */
    /* Runs once, never inside rfs_copy_start. The result is -ENOSPC if the cache would not take
     * something, and -ESTALE if the file was deleted or replaced; any other error is a read's. */
    void (*done)(struct rfs_copy *copy, int result);

    struct rfs_copier *copier;
    uint64_t extents_copied;
    uint64_t next_extent;
    unsigned steps;
    int result;
    struct rfs_name_watch watch;
    struct rfs_list in_copier;
};

void rfs_copier_init(struct rfs_copier *copier, struct rfs_client *client, struct rfs_cache *cache);
/* Every copy must have ended. Writes that are under way go on. */
void rfs_copier_stop(struct rfs_copier *copier);
/* After the stop. Turns the loop until its threads have ended. */
void rfs_copier_finish(struct rfs_copier *copier);

/* Counts a buffer that a fill behind a reader pins. Returns false if the quarter is used up. */
bool rfs_copier_begin_fill(struct rfs_copier *copier);
void rfs_copier_end_fill(struct rfs_copier *copier);
/* Returns the blocks of the extent that a copy is about to store, and gives that copy their sums.
 */
uint32_t rfs_copier_claim(struct rfs_copier *copier, const struct rfs_extent *extent,
                          const struct rfs_extent_sums *sums);

void rfs_copy_start(struct rfs_copy *copy, struct rfs_copier *copier);
/* Its `done` never runs. Does nothing to a copy that has ended, or is zeroed. */
void rfs_copy_cancel(struct rfs_copy *copy);

#endif
