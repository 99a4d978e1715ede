/* Puts the reads of one file in order, for a filesystem that is fast only when it is read so.
 *
 * A FUSE filesystem over a bucket streams one HTTP answer for each descriptor, and begins another
 * at each seek. So a run reads its extents one at a time, in ascending order, through a descriptor
 * of its own. It reads through a short gap, which costs less than a seek, and leaves the skipped
 * extents in the page cache for whoever asks for them late.
 *
 * Threads:  the loop's thread only, except where a function says otherwise.
 * Lifetime: from rfs_runs_create until rfs_runs_close, which needs every read to have ended.
 */
#ifndef RFS_SERVER_BACKEND_RUNS_H
#define RFS_SERVER_BACKEND_RUNS_H

#include "common/checksum.h"
#include "server/backend/disk.h"

enum {
    RFS_MAX_RUNS = 8,
    /* An extent joins a run if it is at most this far beyond, or this far behind, the run's place
     * or one of its waiting reads. */
    RFS_RUN_GAP = 8,
    RFS_RUN_LAG = 32,
    /* This many later reads may pass one that waits. Readers that share a run thus take turns. */
    RFS_RUN_PASSES = 32,
};

struct rfs_run;
struct rfs_runs;

struct rfs_run_read {
    uint64_t extent;
    /* Its turn has come. It reads the extents from `first` up to its own. */
    void (*start)(struct rfs_run_read *read);

    uint64_t first;
    unsigned times_passed;
    struct rfs_run *run;
    struct rfs_list in_run;
};

/* `fd` is the file's, and must stay open until rfs_runs_close. NULL without memory. */
struct rfs_runs *rfs_runs_create(struct rfs_disk *disk, int fd, const struct rfs_hash *version);
/* Closes the descriptors that it has opened, on the disk's threads. */
void rfs_runs_close(struct rfs_runs *runs);

/* These two may start a read inside the call. */
void rfs_runs_add(struct rfs_runs *runs, struct rfs_run_read *read);
void rfs_runs_end(struct rfs_run_read *read);

/* The descriptor to read through. It is the file's own if no other can be had for this version of
 * the file. Blocks, and is for the job of a read that has started. */
int rfs_run_descriptor(const struct rfs_run_read *read);

#endif
