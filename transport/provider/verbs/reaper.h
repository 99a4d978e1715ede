/* The threads of one device, which reap the completions of all its links and run `landed`.
 *
 * One thread at a time waits for the device. It verifies what it finds itself, and wakes or starts
 * another only if that is much. So a small READ passes through one thread, and the READs of a
 * single link can keep many busy. They run on the processors next to the device.
 *
 * Threads:  any. Creating and destroying wait for the card, so they belong off the loop.
 * Lifetime: every queue must be destroyed before the reaper.
 */
#ifndef RFS_TRANSPORT_PROVIDER_VERBS_REAPER_H
#define RFS_TRANSPORT_PROVIDER_VERBS_REAPER_H

#include "transport/provider/link.h"

#include <infiniband/verbs.h>

struct rfs_reaper;

/* One link's completion queue. The wr_id of each READ is its struct rfs_wr. */
struct rfs_reaped_queue {
    /* Set by the owner. Runs on a thread of the reaper, for a READ that has failed. */
    enum rfs_status (*translate)(struct rfs_reaped_queue *queue, enum ibv_wc_status status);
    struct ibv_cq *completions;

    struct rfs_reaper *reaper;
    /* Under the reaper's lock. */
    unsigned held; /* READs that were taken from `completions` and are not yet with the loop */
    struct rfs_task *stopped;
};

/* Returns 0 or -errno. */
int rfs_reaper_create(struct rfs_loop *loop, struct ibv_context *device, struct rfs_reaper **out);
void rfs_reaper_destroy(struct rfs_reaper *reaper);

/* Sets `completions`, or leaves it NULL and sets errno. */
void rfs_reaped_queue_create(struct rfs_reaped_queue *queue, struct rfs_reaper *reaper);
/* Reaps no more, and posts `stopped` to the loop after the last READ that was reaped. */
void rfs_reaped_queue_stop(struct rfs_reaped_queue *queue, struct rfs_task *stopped);
/* Its queue pair must be gone. If that has had a READ, the queue must have stopped. */
void rfs_reaped_queue_destroy(struct rfs_reaped_queue *queue);

#endif
