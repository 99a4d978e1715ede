/* Lands the other shards of a model while a loader works on one.
 *
 * The first open of a shard starts a search for the rest. They land one at a time, beginning after
 * the shard that was opened last and going round to the first, so any order of opens is served.
 * Each is landed once for each load, and only into room that nothing else has a claim on. A load is
 * over once none of its shards has been in use for a while.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_RESIDENT_LOOKAHEAD_H
#define RFS_FS_RESIDENT_LOOKAHEAD_H

#include "fs/resident/resident.h"

struct rfs_lookahead {
    struct rfs_resident *resident;
    uint64_t idle_us;
    struct rfs_list loads; /* least recently opened first */
    unsigned load_count;
};

/* A load also ends when no shard of it has been opened for `idle_us`. */
void rfs_lookahead_init(struct rfs_lookahead *lookahead, struct rfs_resident *resident,
                        uint64_t idle_us);
/* Ends all its requests. */
void rfs_lookahead_finish(struct rfs_lookahead *lookahead);

/* A reader's open of the file is about to be answered, and has not been counted yet. */
void rfs_lookahead_note_open(struct rfs_lookahead *lookahead, struct rfs_node *node);

#endif
