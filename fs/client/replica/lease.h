/* The client's leases. One that may be wanted again is kept, until it expires or the server asks
 * for room, so that further READs of its extent need no round trip.
 */
#ifndef RFS_FS_CLIENT_REPLICA_LEASE_H
#define RFS_FS_CLIENT_REPLICA_LEASE_H

#include "fs/client/file/file.h"

struct rfs_lease {
    struct rfs_replica *replica;
    struct rfs_source *source; /* NULL once the source has gone or changed */
    struct rfs_extent *extent; /* set while it is the extent's lease */
    bool granted;
    struct rfs_grant grant;
    struct rfs_grant_times times;
    uint64_t expires_us;

    enum rfs_need need;
    uint64_t id;
    uint64_t releases_before; /* the replica's count, when it was asked for */
    bool answer_lost;         /* with the connection, so the server may have granted it */
    uint64_t asked_us;
    uint64_t fresh_until_us;
    struct rfs_call call;
    unsigned holders;
    struct rfs_list waiters;
    struct rfs_list in_replica;
    struct rfs_list in_source;
    struct rfs_list in_idle;
};

/* Someone who waits for a lease or uses it. A zeroed one has none. */
struct rfs_lease_user {
    /* Runs once if the lease was not yet granted, and never inside the call that asks for it.
     * The user still has to let go. */
    void (*answered)(struct rfs_lease_user *user, const struct rfs_error *error);
    struct rfs_lease *lease;
    struct rfs_list in_waiters;
};

/* Asks a reachable source for a lease of the user's own. Returns 0 or -ENOMEM. */
int rfs_lease_request(struct rfs_lease_user *user, struct rfs_source *source,
                      struct rfs_extent *extent, enum rfs_need need);
/* The same, but shares the extent's lease if that will do: it may be granted already. */
int rfs_lease_obtain(struct rfs_lease_user *user, struct rfs_source *source,
                     struct rfs_extent *extent, enum rfs_need need);
/* Asks for the extent's lease ahead of need, if it has none. */
void rfs_lease_look_ahead(struct rfs_source *source, struct rfs_extent *extent);
/* A reader now waits for it. */
void rfs_lease_hurry(struct rfs_lease *lease);
/* With `keep`, the lease is likely to be wanted again. Does nothing for a user without one. */
void rfs_lease_let_go(struct rfs_lease_user *user, bool keep);

void rfs_leases_init(struct rfs_replica *replica);
/* No lease of this source or replica is used again. Waiters on a source's are told so. */
void rfs_leases_drop(struct rfs_source *source);
void rfs_leases_void(struct rfs_replica *replica);
/* The session is resumed: repeats each RELEASE that may not have reached the server. */
void rfs_leases_resume(struct rfs_replica *replica);
/* The server is short of room. */
void rfs_leases_recall(struct rfs_replica *replica);

#endif
