/* The servers of a mount: one replica for each address that its host names resolve to. */
#ifndef RFS_FS_CLIENT_REPLICA_REPLICA_H
#define RFS_FS_CLIENT_REPLICA_REPLICA_H

#include "common/event/workqueue.h"
#include "fs/client/core/settings.h"
#include "transport/client/peer.h"

/* As many leases as a server lets a session have. */
#define RFS_RELEASES_REMEMBERED 4096

struct rfs_client;

struct rfs_replica {
    struct rfs_client *client;
    struct rfs_peer peer;
    size_t name_index; /* among the settings' servers */
    unsigned number;   /* below RFS_MAX_REPLICAS, and its own while it lasts */
    bool unlisted;     /* its name no longer resolves to it */
    struct rfs_list in_retiring;

    /* lease.c */
    struct rfs_list leases;
    struct rfs_list idle_leases; /* least recently used first */
    size_t lease_count;
    size_t idle_lease_count;
    uint64_t recalled_until_us;
    struct rfs_timer lease_timer;
    /* A ring of the last leases released. Those from `releases_arrived` on may have been lost. */
    uint64_t released_ids[RFS_RELEASES_REMEMBERED];
    uint64_t release_count;
    uint64_t releases_arrived;

    /* How long its recent fetches took, from the lease to the last byte. */
    uint64_t fetch_latency_us;
    uint64_t progress_us;
    uint64_t reported_bytes;

    uint64_t differing_files;
    char *last_differing;
};

struct rfs_replicas {
    struct rfs_replica *each[RFS_MAX_REPLICAS]; /* in the order that the user gave */
    size_t count;
    uint64_t numbers_in_use;
    struct rfs_list retiring;
    struct rfs_link_counters retired_counters;
    bool quiet;

    struct rfs_timer resolve_timer;
    struct rfs_timer reap_timer;
    struct rfs_workqueue *resolver;
    struct rfs_resolution *resolution;
};

/* Fails only if no name resolves. Failures to connect are not logged until speak_up. */
int rfs_replicas_start(struct rfs_client *client, struct rfs_error *error);
void rfs_replicas_speak_up(struct rfs_client *client);
/* Turns the loop until every link is closed. Safe without a start. */
void rfs_replicas_stop(struct rfs_client *client);

/* Tells the server how much more has been READ from it, if anything has. */
void rfs_replica_report(struct rfs_replica *replica);

/* The replica that has, or last had, a session with the server of this identity; or NULL. */
struct rfs_replica *rfs_replica_with_identity(const struct rfs_client *client,
                                              const struct rfs_hash *identity);

#endif
