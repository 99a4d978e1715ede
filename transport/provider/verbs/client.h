/* A client's verbs link. dial.c connects and closes it, and client.c is its data path.
 *
 * dial.c calls the functions below in their order here. A link that came up is stopped, and
 * every link ends with rfs_verbs_link_destroy_queue, however far it came.
 */
#ifndef RFS_TRANSPORT_PROVIDER_VERBS_CLIENT_H
#define RFS_TRANSPORT_PROVIDER_VERBS_CLIENT_H

#include "transport/provider/verbs/device.h"
#include "transport/provider/verbs/reaper.h"

struct rfs_verbs_link {
    struct rfs_link base;
    struct rfs_endpoint endpoint;
    /* Set up by dial.c, for the data path to trigger. */
    struct rfs_timer disrupted; /* reports the link as broken */
    struct rfs_task stopped;

    struct rfs_reaped_queue queue; /* private to the data path */
};

/* Off the loop, since it waits for the card; the endpoint has its domain. Returns the completion
 * queue for the link's queue pair, or NULL with errno set. */
struct ibv_cq *rfs_verbs_link_create_queue(struct rfs_verbs_link *link);
/* The provider's `post` and `send`. */
int rfs_verbs_link_post(struct rfs_link *base, struct rfs_wr *wr);
void rfs_verbs_link_send(struct rfs_link *base, struct rfs_list *chain);
/* On the loop, with the queue pair in the error state. Posts `stopped` to it once no thread reaps
 * the link's completions any more. READs that are still posted then are flushed when the link
 * closes. */
void rfs_verbs_link_stop(struct rfs_verbs_link *link);
/* Off the loop, after the queue pair has been destroyed. */
void rfs_verbs_link_destroy_queue(struct rfs_verbs_link *link);

#endif
