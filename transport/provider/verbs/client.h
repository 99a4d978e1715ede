/* A client's verbs link. dial.c connects and closes it, and client.c is its data path.
 *
 * dial.c calls the functions below in their order here. A link that was started is stopped, and
 * every link ends with rfs_verbs_link_destroy_queue, however far it came.
 */
#ifndef RFS_TRANSPORT_PROVIDER_VERBS_CLIENT_H
#define RFS_TRANSPORT_PROVIDER_VERBS_CLIENT_H

#include "transport/provider/verbs/device.h"

#include <pthread.h>

struct rfs_verbs_link {
    struct rfs_link base;
    struct rfs_endpoint endpoint;
    /* Set up by dial.c, for the data path to trigger. */
    struct rfs_timer disrupted; /* reports the link as broken */
    struct rfs_task stopped;

    /* Private to the data path. */
    struct ibv_comp_channel *completions;
    struct ibv_cq *queue;
    int stop_fd;
    pthread_t thread;
    bool thread_running;
};

/* Off the loop, since it waits for the card; the endpoint has its domain. Returns the completion
 * queue for the link's queue pair, or NULL with errno set. */
struct ibv_cq *rfs_verbs_link_create_queue(struct rfs_verbs_link *link);
/* On the loop, once the link is connected. */
int rfs_verbs_link_start(struct rfs_verbs_link *link, struct rfs_error *error);
/* The provider's `post`. */
int rfs_verbs_link_post(struct rfs_link *base, struct rfs_wr *wr);
/* On the loop, with the queue pair in the error state. Posts `stopped` to it once no thread reaps
 * the link's completions any more. READs that are still posted then are flushed when the link
 * closes. */
void rfs_verbs_link_stop(struct rfs_verbs_link *link);
/* Off the loop, after the queue pair has been destroyed. */
void rfs_verbs_link_destroy_queue(struct rfs_verbs_link *link);

#endif
