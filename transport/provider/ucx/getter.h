/* What the client's link thread does: connects an endpoint, gets remote keys, and runs the READs.
 */
#ifndef RFS_TRANSPORT_PROVIDER_UCX_GETTER_H
#define RFS_TRANSPORT_PROVIDER_UCX_GETTER_H

#include "transport/provider/ucx/ucx.h"

#include <stdatomic.h>

/* What the loop and the thread share. */
struct rfs_ucx_link {
    struct rfs_link base;
    struct rfs_ucx *ucx;
    struct rfs_watch socket; /* the side channel; shutting it down ends the thread */
    int wake_fd;             /* an eventfd, signalled after each post */
    /* A ring of posted READs. The loop fills each entry, and the thread empties it. */
    _Atomic(struct rfs_wr *) queue[RFS_LINK_DEPTH];
    struct rfs_task connected; /* the thread posts it */
};

/* Runs until the link is of no more use, and says why. READs that did not succeed stay posted,
 * but for one that the server refused; by the time it returns, nothing can touch their buffers. */
void rfs_ucx_run_reads(struct rfs_ucx_link *link, struct rfs_error *cause);

#endif
