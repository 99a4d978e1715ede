/* What the client's parts share. Only .c files under fs/client include this header, so the client
 * is opaque to its users.
 */
#ifndef RFS_FS_CLIENT_CORE_CONTEXT_H
#define RFS_FS_CLIENT_CORE_CONTEXT_H

#include "fs/client/core/account.h"
#include "fs/client/core/observer.h"
#include "transport/client/network.h"

#include <assert.h>

struct rfs_client {
    struct rfs_loop *loop;
    const struct rfs_client_settings *settings;
    struct rfs_network network;
    struct rfs_list observers;
    struct rfs_account account;
    bool stopping;

    /* Each part's state, from the lowest part to the highest. A part changes only its own, and can
     * see the definitions of those before it. */
    struct rfs_replicas *replicas;
    struct rfs_resolver *resolver;
    struct rfs_nodes *nodes;
    struct rfs_delay_probes *probes;
    struct rfs_surveys *surveys;
    struct rfs_models *models;
    struct rfs_saved_names *saved;
    struct rfs_queries *queries;
    struct rfs_sources *sources;
    struct rfs_open_files *open_files;
    struct rfs_model_failovers *model_failovers;
    struct rfs_lag_records *lag_records;
    struct rfs_buffers *buffers;
    struct rfs_fetches *fetches;
    struct rfs_reads *reads;
    struct rfs_offline *offline;
    struct rfs_caching *caching; /* NULL without a disk cache */
    struct rfs_documents *documents;
    struct rfs_prefetch *prefetch;

    struct rfs_client_counters {
        uint64_t cache_bytes;
        uint64_t delivered_bytes;
        uint64_t direct_bytes; /* the delivered bytes that arrived in place, and were not copied */
        uint64_t lease_expiries;
        uint64_t origin_changes; /* successful failovers of files; `takeovers` in the stats */
    } counters;
};

/* Raises one of the events of struct rfs_observer_ops. */
#define RFS_RAISE(client, event, ...)                                                              \
    do {                                                                                           \
        RFS_LIST_EACH (&(client)->observers, listener, struct rfs_observer, in_client) {           \
            if (listener->ops->event)                                                              \
                listener->ops->event(listener, __VA_ARGS__);                                       \
        }                                                                                          \
    } while (0)

#endif
