/* Keeps a server listening for verbs on the RDMA ports that its addresses cover, as they come, go
 * and move between devices.
 *
 * It listens on the wildcard address, which holds no GID and hears every device, and checks the
 * address of each request itself. The kernel gives a wildcard the whole port, on iWARP devices as
 * well, where that is the TCP port. So beside an iWARP device, or another server with the same
 * port, it binds each address, and lets go of one that is removed.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_TRANSPORT_SERVER_VERBS_LISTENERS_H
#define RFS_TRANSPORT_SERVER_VERBS_LISTENERS_H

#include "common/event/workqueue.h"
#include "transport/provider/verbs/monitor.h"
#include "transport/server/listener.h"

/* An address, with its port, that has had an RDMA device behind it. */
struct rfs_verbs_address {
    union rfs_address address;
    bool listening; /* stays true while the address is away, so that clients keep their rails */
    bool holds_gid;
    char device[RFS_DEVICE_NAME_SIZE];
    struct rfs_port_traits traits;

    bool present;
    bool announced;
    unsigned failures; /* in a row */
};

/* A listener of the provider, on one of those addresses or on a wildcard. */
struct rfs_verbs_binding {
    union rfs_address address;
    bool stale; /* its GID has gone */
    /* These belong to the work item while it runs. */
    bool wanted;
    bool reopen;
    struct rfs_verbs_listener *listener;
    struct rfs_error error;
};

struct rfs_verbs_listeners {
    struct rfs_verbs *verbs; /* NULL for the reason in `why_no_verbs` */
    struct rfs_error why_no_verbs;
    struct rfs_verbs_address addresses[RFS_MAX_ADDRESSES];
    size_t address_count;

    const struct rfs_listener_settings *settings;
    struct rfs_verbs_gate gate;
    struct rfs_monitor *monitor;
    /* For each address one that is going, and one that takes its place. */
    struct rfs_verbs_binding bindings[2 * RFS_MAX_ADDRESSES];
    size_t binding_count;
    struct rfs_work work;
    struct rfs_timer review;
    bool busy;
    bool outdated;      /* something changed while it was busy */
    bool ports_changed; /* since clients were last told */
    bool wildcard_refused;
    bool stopping;
};

/* `listeners` starts zeroed, and the server already listens on TCP. Blocks. Having no RDMA port is
 * no failure. */
int rfs_verbs_listeners_start(struct rfs_verbs_listeners *listeners,
                              const struct rfs_listener_settings *settings,
                              struct rfs_error *error);
/* Every link must have been ended. Turns the loop. Safe without a start, or after a failed one. */
void rfs_verbs_listeners_stop(struct rfs_verbs_listeners *listeners);

/* NULL unless it is one of `addresses`. */
struct rfs_verbs_address *rfs_verbs_listeners_find(const struct rfs_verbs_listeners *listeners,
                                                   const union rfs_address *address);
bool rfs_verbs_listeners_any(const struct rfs_verbs_listeners *listeners);

#endif
