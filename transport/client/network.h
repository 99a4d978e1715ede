/* What all of a client's servers share: the buffers, the providers and the local ports.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_TRANSPORT_CLIENT_NETWORK_H
#define RFS_TRANSPORT_CLIENT_NETWORK_H

#include "transport/client/rail_rules.h"
#include "transport/client/session.h"
#include "transport/provider/tcp/tcp.h"
#include "transport/provider/ucx/ucx.h"
#include "transport/provider/verbs/verbs.h"

/* A client that has had more servers than this has many: it paces its dialing, makes its links
 * to relays on demand, and lets its sessions with them go dormant. */
#define RFS_FEW_SERVERS 8
/* With more than this, it costs too much to treat each store as it would be treated alone. Up to
 * here a store keeps all its links and has every open file open, since it may be the only one that
 * has a file, or the last. */
#define RFS_FEW_STORES 64

struct rfs_monitor;

/* In the order of the `transport` option's choices. */
enum rfs_transport {
    RFS_TRANSPORT_AUTO,
    RFS_TRANSPORT_VERBS,
    RFS_TRANSPORT_TCP,
    RFS_TRANSPORT_UCX
};

struct rfs_network {
    /* Set by the owner before rfs_network_start. */
    struct rfs_session_settings session;
    enum rfs_transport transport;
    const char *devices; /* NULL for all */
    const char *rails;   /* the option, or NULL */
    unsigned links_each; /* 0: as many as the rails need */
    unsigned link_attempts;
    uint8_t ack_timeout;
    void (*ports_changed)(struct rfs_network *network);

    struct rfs_rail_rules rules;
    struct rfs_memory memory;
    struct rfs_tcp_client tcp;
    struct rfs_ucx *ucx;     /* NULL unless it is the transport */
    struct rfs_verbs *verbs; /* NULL for the reason in `why_no_verbs` */
    struct rfs_error why_no_verbs;
    struct rfs_ports ports; /* every one ever seen, since a removed device may return */
    struct rfs_monitor *monitor;
    uint64_t next_link_id;
    size_t peer_count;
    struct rfs_pacer pacer;
    unsigned turn_of_rails; /* of the next server that needs a link */
    bool logged_verbs;      /* of the servers on demand, only the first announces a transport */
    bool logged_tcp;
};

static inline bool rfs_network_has_many_servers(const struct rfs_network *network)
{
    return network->session.pacer != NULL;
}

/* Takes up to `memory_bytes` for buffers. Fails if a named transport cannot work here. */
int rfs_network_start(struct rfs_network *network, uint64_t memory_bytes, struct rfs_error *error);
/* Every link must be closed. Turns the loop until the providers' threads have no work left. */
void rfs_network_drain(struct rfs_network *network);
/* Drains it first, if need be. Safe after a failed start. */
void rfs_network_stop(struct rfs_network *network);

#endif
