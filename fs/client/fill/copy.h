/* Brings what the disk cache lacks of an open file into it, at the disk's pace.
 *
 * All copies together, and the fills behind readers, keep within one share of the buffers.
 */
#ifndef RFS_FS_CLIENT_FILL_COPY_H
#define RFS_FS_CLIENT_FILL_COPY_H

#include "fs/client/file/file.h"

struct rfs_copier {
    struct rfs_list copies;
    struct rfs_list steps;
    size_t step_count;
    struct rfs_timer timer;
};

struct rfs_copy {
    struct rfs_file *file;
    bool only_dropped; /* just the blocks in each extent's `dropped`, which it clears */
    /* Runs once, never inside rfs_copy_start. -ENOSPC if the cache would not take something;
     * any other error is a read's. */
    void (*done)(struct rfs_copy *copy, int result);

    uint64_t extents_copied;
    uint64_t next_extent;
    unsigned steps;
    int result;
    struct rfs_list in_copier;
};

void rfs_copier_init(struct rfs_copier *copier);
/* A buffer of the share has come free. */
void rfs_copier_wake(struct rfs_client *client);
/* Returns the blocks of the extent that a copy is about to store, and gives it their sums. */
uint32_t rfs_copier_claim(struct rfs_copier *copier, const struct rfs_extent *extent,
                          const struct rfs_extent_sums *sums);

/* The first three fields must be set. */
void rfs_copy_start(struct rfs_copy *copy);
/* Its `done` never runs. Does nothing to a copy that has ended, or is zeroed. */
void rfs_copy_cancel(struct rfs_copy *copy);

#endif
