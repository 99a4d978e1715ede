/* UCP contexts: one for each set of devices that links have used, with its registered memory.
 *
 * UCX chooses devices for a whole context, so this is what keeps a link on its rail.
 * Threads: any, between rfs_ucx_enter and rfs_ucx_leave. Calls may block for a while.
 */
#ifndef RFS_TRANSPORT_PROVIDER_UCX_CONTEXT_H
#define RFS_TRANSPORT_PROVIDER_UCX_CONTEXT_H

#include "transport/provider/ucx/library.h"
#include "transport/provider/ucx/ucx.h"

#include <pthread.h>
#include <stdatomic.h>

#define RFS_UCX_DEVICES_SIZE 256

struct rfs_ucx {
    struct rfs_provider provider;
    const char *devices;
    size_t served_count;       /* the loop's */
    atomic_uint waiting_count; /* of served links that have no worker yet */
    pthread_mutex_t lock;      /* guards `contexts` */
    struct rfs_list contexts;
};

struct rfs_ucx_context {
    ucp_context_h handle;
    char devices[RFS_UCX_DEVICES_SIZE];
    const struct rfs_memory *memory;
    struct rfs_list in_ucx;
    pthread_mutex_t lock; /* guards the rest */
    char announced[RFS_UCX_DEVICES_SIZE];
    ucp_mem_h regions[];
};

extern const struct rfs_provider_operations rfs_ucx_operations;

/* The context for the network interface that has the address, and the RDMA device behind it. It
 * lasts as long as `ucx`. */
int rfs_ucx_context_get(struct rfs_ucx *ucx, const union rfs_address *local,
                        struct rfs_ucx_context **out, struct rfs_error *error);

/* Registers a region of the provider's memory, unless that is done. */
int rfs_ucx_context_register(struct rfs_ucx_context *context, const struct rfs_region *region,
                             ucp_mem_h *out, struct rfs_error *error);

/* Logs which of its transports UCX chose for the endpoint, if that differs from the last time. */
void rfs_ucx_context_announce(struct rfs_ucx_context *context, ucp_ep_h endpoint);

#endif
