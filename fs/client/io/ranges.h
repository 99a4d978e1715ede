/* Reads ranges of any length into the caller's memory.
 *
 * A range is cut into pieces of at most an extent, each an ordinary read (fs/client/io/read.h).
 * Whole blocks land in place if the memory is registered (transport/provider/user_mr.h). The rest
 * go through the client's buffers, and other threads copy all but the shortest.
 * Enough pieces are under way for leases to arrive well ahead of their READs.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_IO_RANGES_H
#define RFS_FS_CLIENT_IO_RANGES_H

#include "common/event/workqueue.h"
#include "fs/client/file/open.h"
#include "fs/client/io/range_window.h"

struct rfs_ranges {
    struct rfs_client *client;
    struct rfs_workqueue *copiers;
    struct rfs_list queues;            /* those with a range that waits, in their turn */
    struct rfs_list background_queues; /* the same, for those that go after all of these */
    struct rfs_list unended;           /* every range */
    struct rfs_list failed;            /* ranges whose other pieces are still to be stopped */
    struct rfs_list returned;          /* pieces that nothing writes for any more */
    struct rfs_list completed;         /* ranges whose `done` is due */
    struct rfs_timer pump;
    uint64_t under_way_bytes;
    bool has_new_range; /* since the pump last ran */
    struct rfs_range_window window;
    uint64_t parked_bytes; /* of reads that wait for a source */
    uint64_t counted_us;   /* when those and the window's limit were worked out */
};

/* A queue's ranges start in order. Queues take turns, a piece each. A queue may be freed by the
 * `done` of its last range. */
struct rfs_range_queue {
    struct rfs_ranges *ranges;
    struct rfs_list waiting;
    struct rfs_list in_turn;
    /* May be set: this much of the queue is let under way even if other queues fill the window. */
    uint64_t min_window;
    uint64_t under_way_bytes;
    bool background;
    struct rfs_wait *wait;
    uint64_t arrived_bytes; /* of all its ranges so far */
};

/* It starts zeroed but for the first five fields. */
struct rfs_range {
    struct rfs_file *file; /* open; the range holds it from its start */
    char *buffer;
    uint64_t offset;
    uint64_t length; /* cut at the end of the file */
    /* Runs once, never inside a call, when nothing can write to the buffer. `error` may be NULL. */
    void (*done)(struct rfs_range *range, const struct rfs_error *error);

    struct rfs_range_queue *queue;
    struct rfs_user_mr *user_mr;
    uint64_t begun; /* bytes that pieces were made for */
    uint64_t started_us;
    int result;
    struct rfs_list pieces;
    struct rfs_list in_queue;
    struct rfs_list in_failed;
    struct rfs_list in_ranges; /* among the unended or the completed */
};

/* Borrows `copiers`. */
void rfs_ranges_init(struct rfs_ranges *ranges, struct rfs_client *client,
                     struct rfs_workqueue *copiers);
/* Every range must be done. */
void rfs_ranges_finish(struct rfs_ranges *ranges);

void rfs_range_queue_init(struct rfs_range_queue *queue, struct rfs_ranges *ranges);
/* A background queue goes after all others, and after every other read that someone waits for. */
void rfs_range_queue_set_background(struct rfs_range_queue *queue, bool background);
/* The time of its reads is charged to `wait` (fs/client/core/account.h) until this is given NULL.
 */
void rfs_range_queue_set_wait(struct rfs_range_queue *queue, struct rfs_wait *wait);
/* Its ranges end with -ECANCELED, as soon as the READs that were posted for them have. */
void rfs_range_queue_cancel(struct rfs_range_queue *queue);

void rfs_range_start(struct rfs_range *range, struct rfs_range_queue *queue);

#endif
