/* One end of a link: a UCP worker of its own, driven by the link's thread.
 *
 * Destroying a worker is the one thing that surely ends all that UCX does with a peer, whatever
 * state the peer is in. That is why links share none. Threads: the link's thread only.
 */
#ifndef RFS_TRANSPORT_PROVIDER_UCX_WORKER_H
#define RFS_TRANSPORT_PROVIDER_UCX_WORKER_H

#include "transport/provider/ucx/context.h"
#include "transport/provider/ucx/ports.h"

struct rfs_ucx_worker {
    struct rfs_ucx_context *context;
    ucp_worker_h handle;
    ucp_address_t *address;
    size_t address_size;
    struct rfs_ucx_ports ports;

    struct rfs_ucx_user user;
    int event_fd;
};

/* Does the slow part, which opens no port. `worker` is zeroed, and `socket` is the connected side
 * channel. Stop it even after a failure. */
int rfs_ucx_worker_prepare(struct rfs_ucx_worker *worker, struct rfs_ucx *ucx, int socket,
                           struct rfs_error *error);
int rfs_ucx_worker_start(struct rfs_ucx_worker *worker, struct rfs_error *error);
/* Afterwards nothing is read or written on its behalf. */
void rfs_ucx_worker_stop(struct rfs_ucx_worker *worker);

/* Lets UCX work. If it had nothing to do, sleeps until it has, the side channel or the eventfd
 * `wake_fd` (-1 for none) is readable, or `due_us` has come. Returns whether the side channel is.
 */
bool rfs_ucx_worker_turn(struct rfs_ucx_worker *worker, int wake_fd, uint64_t due_us);

#endif
