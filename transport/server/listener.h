/* Listens for TCP and verbs connections on each of a server's addresses.
 *
 * It hands control connections to the server, and asks the gate to admit each link. It follows RDMA
 * devices that come and go.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_TRANSPORT_SERVER_LISTENER_H
#define RFS_TRANSPORT_SERVER_LISTENER_H

#include "transport/proto/wire.h"
#include "transport/provider/gate.h"
#include "transport/provider/verbs/registration.h"

struct rfs_listener;

struct rfs_listener_settings {
    struct rfs_gate *gate; /* must outlive the listener */
    union rfs_address addresses[RFS_MAX_ADDRESSES];
    size_t address_count;
    const char *devices; /* NULL for all */
    bool ucx;            /* also take UCX links */
    /* Takes a control connection whose greeting has been read. */
    void (*control_connection)(struct rfs_gate *gate, int fd);
    /* What rfs_listener_offer says has changed. */
    void (*offer_changed)(struct rfs_gate *gate);
};

/* How many RDMA devices a listener with these settings would register its memory with. */
size_t rfs_listener_device_count(const struct rfs_listener_settings *settings);

int rfs_listener_create(const struct rfs_listener_settings *settings, struct rfs_listener **out,
                        struct rfs_error *error);
/* Every admitted link must have been ended. Turns the loop until they are gone. */
void rfs_listener_destroy(struct rfs_listener *listener);

/* The addresses to tell a client whose control connection came in on `local`. */
void rfs_listener_offer(const struct rfs_listener *listener, const union rfs_address *local,
                        struct rfs_offer *offer);
/* Of the RDMA ports that it listens on, each device counted once; 0 without any. */
uint64_t rfs_listener_speed_mbps(const struct rfs_listener *listener);
/* Whether each device that has a link has registered the slot at `address`, or cannot. If not, the
 * waiter is told when to ask again. */
bool rfs_listener_has_keys(struct rfs_listener *listener, const void *address,
                           struct rfs_registration_waiter *waiter);
/* The keys with which links may READ the slot at `address`. */
void rfs_listener_keys(struct rfs_listener *listener, const void *address, struct rfs_keys *keys);

/* [{"address", "verbs", "ucx"}] */
json_t *rfs_listener_stats(const struct rfs_listener *listener);

#endif
