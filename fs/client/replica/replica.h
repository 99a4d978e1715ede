/* The servers of a client. A replica is one server at one address, with its session, its links and
 * its leases. resolver.h decides which replicas there are.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a removed replica is freed once its links have closed and its leases have ended.
 */
#ifndef RFS_FS_CLIENT_REPLICA_REPLICA_H
#define RFS_FS_CLIENT_REPLICA_REPLICA_H

#include "fs/client/core/settings.h"
#include "fs/client/replica/lease.h"
#include "fs/client/replica/replica_set.h"

struct rfs_client;

/* What is left of a late probe that ended with its worker or its connection. */
struct rfs_inherited_delay {
    uint64_t directory_id;
    enum rfs_message type;
    uint64_t since_us;
    uint64_t until_us; /* after this it counts for nothing */
};

/* How a server's disk has been answering. fs/client/names/delay.h keeps it. */
struct rfs_server_disk {
    /* How long a prompt answer usually takes; 0 until there has been one. */
    uint64_t name_us;
    uint64_t page_us;
    uint64_t lease_us;

    uint64_t answered_us; /* when it last answered about a name or a listing */
    uint64_t waiting_us;  /* when a relay last said that it waits for its origin; 0 for never */
    bool is_cut_off;      /* and that it cannot reach it */

    struct rfs_list probes;
    unsigned slow_probes; /* it is slow while there are any */
    uint64_t slowdowns;
    char slow_path[256]; /* where the last one began */
    bool logged;         /* the last one was */
    uint64_t logged_us;

    struct rfs_inherited_delay inherited[8];
};

/* How far something has come in leaving a draining server. */
enum rfs_departure_state { RFS_LEFT, RFS_LEAVING, RFS_CANNOT_LEAVE };

/* The drain that a server has announced. The session says whether it is draining at all. */
struct rfs_replica_drain {
    bool logged;
    uint64_t number; /* 0 until it has been announced on this connection */
    /* These belong to fs/client/drain. */
    struct rfs_hash reported; /* a hash of the last report */
    char *only_name;          /* a path that no other server has, or NULL */
};

struct rfs_replica {
    struct rfs_client *client;
    uint64_t ranking_key; /* of its server, the same in every client; 0 before its first session */
    struct rfs_peer peer;
    struct rfs_leases leases;
    size_t name_index; /* of its name among the settings' servers */
    unsigned number;   /* below RFS_MAX_REPLICAS, and unique while the replica lasts */
    bool unlisted;     /* its name no longer resolves to it */
    struct rfs_list in_removed;
    uint64_t rank; /* in its group (group.h); 0 if it is in none */

    uint64_t fetch_latency_us; /* of recent fetches, from the lease to the last byte */
    uint64_t progress_us;      /* when it last gave verified bytes */
    struct rfs_server_disk disk;
    struct rfs_replica_drain drain;

    /* For the stats: the files of which it has other bytes than their origin. */
    uint64_t differing_files;
    char *last_differing;
};

/* Where this client, or an earlier one, has found a server. */
struct rfs_former_server {
    struct rfs_hash identity;
    struct rfs_address_text address;
    bool is_departed_relay; /* it was removed, and its group answers for its names */
};

struct rfs_replicas {
    struct rfs_client *client;
    struct rfs_replica *each[RFS_MAX_REPLICAS]; /* in the order that the user gave */
    /* The same in the order in which they are asked about names. It differs within a group. */
    struct rfs_replica *for_names[RFS_MAX_REPLICAS];
    size_t count;
    size_t relay_count;
    uint64_t host_key; /* from this host's name */
    bool numbers_in_use[RFS_MAX_REPLICAS];
    struct rfs_list removed;
    struct rfs_link_counters removed_counters;
    struct rfs_timer reap_timer;
    struct rfs_former_server former[2 * RFS_MAX_REPLICAS]; /* a ring */
    size_t former_count;
    size_t staying;      /* how many are up, and not draining */
    uint64_t changed_us; /* when that last changed, or a drain was announced */
    bool unresolved;     /* some host name has never given an address */
    bool quiet; /* failures to connect are not logged, because the first mount reports them */
};

static inline bool rfs_replica_is_relay(const struct rfs_replica *replica)
{
    return rfs_hash_known(&replica->peer.session.upstream);
}

static inline bool rfs_replica_stays(const struct rfs_replica *replica)
{
    return replica->peer.session.up && !replica->peer.session.draining;
}

/* Whether it is draining while another stays. If all drain, they serve as usual. */
bool rfs_replica_is_avoided(const struct rfs_replica *replica);

/* `replicas` must be zeroed. It starts quiet, with no replica. */
void rfs_replicas_init(struct rfs_replicas *replicas, struct rfs_client *client);
/* Turns the loop until every link is closed. Every replica must have been removed. */
void rfs_replicas_finish(struct rfs_replicas *replicas);
/* From now on, failures to connect are logged. */
void rfs_replicas_start_logging(struct rfs_replicas *replicas);

/* Starts connecting. Does nothing without memory, or if there are RFS_MAX_REPLICAS already. */
void rfs_replicas_add(struct rfs_replicas *replicas, size_t name_index,
                      const union rfs_address *address);
void rfs_replicas_remove(struct rfs_replicas *replicas, size_t index);

/* These two change an array that holds `count` replicas. The second returns the replica's place. */
void rfs_replica_array_insert(struct rfs_replica **array, size_t count, size_t place,
                              struct rfs_replica *replica);
size_t rfs_replica_array_remove(struct rfs_replica **array, size_t count,
                                const struct rfs_replica *replica);

/* The replica that has, or last had, a session with the server of this identity; or NULL. */
struct rfs_replica *rfs_replica_with_identity(const struct rfs_replicas *replicas,
                                              const struct rfs_hash *identity);
/* A server that answers at that address with another identity has taken this one's place. */
void rfs_replicas_note_former(struct rfs_replicas *replicas,
                              const struct rfs_former_server *server);
/* The replica that has taken that server's place, as after a reboot that changed its identity; or
 * NULL. */
struct rfs_replica *rfs_replica_in_place_of(const struct rfs_replicas *replicas,
                                            const struct rfs_hash *identity);
/* Whether that server is one of the replicas, or could be one that has never been reached. A relay
 * that was removed could not, since a fleet nearly always has such a replica. */
bool rfs_replicas_may_include(const struct rfs_replicas *replicas, const struct rfs_hash *identity);
bool rfs_replicas_any_up(const struct rfs_replicas *replicas);
bool rfs_replicas_all_up(const struct rfs_replicas *replicas);
/* Whether there are more than RFS_FEW_STORES replicas that are not known to be relays. */
bool rfs_replicas_have_many_stores(const struct rfs_replicas *replicas);
/* Whether a session is connecting (session.h): `again`, or for the first time. */
bool rfs_replicas_are_connecting(const struct rfs_replicas *replicas, bool again);
/* The replica whose server granted the lease, or was asked for it. */
struct rfs_replica *rfs_lease_replica(const struct rfs_lease *lease);
/* Whether any replica has a path for data. */
bool rfs_replicas_have_path(const struct rfs_replicas *replicas);

/* Finds the servers that lag. If one path has gone silent, tries all paths to all servers at once.
 *
 * Paths fail together: a dead rail takes links and control connections to every server. Without
 * this, each would be found dead only when a read moved to it, one deadline after another. */
void rfs_replicas_probe_paths(struct rfs_replicas *replicas);

#endif
