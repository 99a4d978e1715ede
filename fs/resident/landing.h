/* A landing reads all of a file into a file of the tmpfs, with no copy in between.
 *
 * It goes a segment at a time. A thread of the workqueue faults a segment's pages in, the RDMA
 * devices register them, the client reads into them as into any range (fs/client/io/ranges.h), and
 * the devices deregister them again. Several segments are at each step at once.
 *
 * Threads: call in only from the loop's thread.
 */
#ifndef RFS_FS_RESIDENT_LANDING_H
#define RFS_FS_RESIDENT_LANDING_H

#include "common/event/workqueue.h"
#include "fs/client/io/ranges.h"
#include "fs/client/names/watch.h"

/* Shares out the segments among one client's landings. */
struct rfs_landings {
    struct rfs_workqueue *workqueue;
    unsigned thread_count;
    struct rfs_ranges ranges;
    struct rfs_list unfinished; /* those with segments still to begin */
    struct rfs_timer schedule;
    uint64_t segment_bytes;  /* of the segments that exist */
    uint64_t lockable_bytes; /* the most that may be registered */

    uint64_t unbegun_bytes;    /* what the landings under way have yet to allocate */
    uint64_t small_page_bytes; /* ever landed, for lack of huge pages */
};

/* It starts zeroed but for the first three fields. */
struct rfs_landing {
    struct rfs_node *node;
    int fd; /* writable and of the node's size; borrowed until `done` */
    /* Runs once, never inside a call, when nothing can write to the file any more. If `error` is
     * NULL, all of the file is there and verified. */
    void (*done)(struct rfs_landing *landing, const struct rfs_error *error);

    struct rfs_landings *landings;
    struct rfs_file *file;
    char *mapping;
    struct rfs_range_queue queue;
    uint64_t begun_bytes;
    unsigned segment_count;
    struct rfs_error error; /* if its code is set */
    struct rfs_list in_unfinished;
    struct rfs_name_watch watch;
    struct rfs_work unmap;
};

/* Borrows the workqueue, which has that many threads. */
void rfs_landings_init(struct rfs_landings *landings, struct rfs_client *client,
                       struct rfs_workqueue *workqueue, unsigned thread_count);
/* Every landing must be done. */
void rfs_landings_finish(struct rfs_landings *landings);

/* It starts in the background, where it fails with ESTALE once its file is deleted or replaced.
 * After a failure of this call, `done` never runs. */
int rfs_landing_start(struct rfs_landing *landing, struct rfs_landings *landings,
                      struct rfs_error *error);
/* With a `wait`, it goes ahead of all background landings, and its time is charged to that wait.
 * NULL puts it in the background again. */
void rfs_landing_set_wait(struct rfs_landing *landing, struct rfs_wait *wait);
/* Its `done` runs with an error, once the READs that were posted for it have ended. */
void rfs_landing_cancel(struct rfs_landing *landing);

#endif
