/* The leases that the client holds on one server.
 *
 * A lease lets the client READ one extent from the server's memory until the lease expires. A lease
 * that may be wanted again is kept idle, until it expires or the server asks for room, so that
 * further READs of its extent need no round trip. A lease that is in use is renewed while data
 * keeps arriving from the server, since on a thin link an extent takes longer than a lease lasts.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a lease lasts while it has a user, or while it is idle.
 */
#ifndef RFS_FS_CLIENT_REPLICA_LEASE_H
#define RFS_FS_CLIENT_REPLICA_LEASE_H

#include "common/admin/histogram.h"
#include "fs/client/replica/lease_batch.h"
#include "transport/client/peer.h"

#define RFS_RENEWALS_A_TERM 5

/* How often `check_stall` runs for a lease that someone waits for. */
#define RFS_LEASE_POLL_US (50 * RFS_MILLISECOND)

struct rfs_lease;

struct rfs_leases {
    struct rfs_loop *loop;
    struct rfs_peer *peer;
    struct rfs_histogram *latency;
    struct rfs_list all;
    struct rfs_list idle; /* least recently used first */
    size_t count;
    size_t idle_count;
    uint64_t recalled_until_us; /* no lease is kept idle until then */
    uint64_t reported_bytes;    /* how much the server has been told was READ from it */
    uint64_t reported_us;
    struct rfs_timer timer;
    struct rfs_lease_batch batch;
};

/* A file that is open on the server, embedded in its owner. */
struct rfs_remote_file {
    const struct rfs_remote_file_ops *ops; /* may be NULL */
    struct rfs_leases *leases;
    uint64_t handle;
    struct rfs_list leased;
};

struct rfs_remote_file_ops {
    /* The server has granted a lease on the file, or refused one. The lease's users hear next. */
    void (*granted)(struct rfs_remote_file *file, const struct rfs_lease *lease);
    void (*refused)(struct rfs_remote_file *file, const struct rfs_error *error);
    /* Someone still waits for the lease. Returns whether to drop the file's leases. */
    bool (*check_stall)(struct rfs_remote_file *file, const struct rfs_lease *lease);
};

struct rfs_lease {
    struct rfs_leases *leases;
    struct rfs_remote_file *file; /* NULL once the file's leases have been dropped */
    uint64_t extent;
    uint64_t asked_us;
    bool granted; /* the next three fields are valid once this is set */
    struct rfs_grant grant;
    struct rfs_grant_times times;
    uint64_t expires_us;

    /* The rest is private. */
    struct rfs_lease **shared_at; /* where new users find the lease; NULL if they may not */
    struct rfs_batched_request request;
    bool hurried;
    bool answer_lost;        /* the connection broke first, so the server may have granted it */
    uint64_t fresh_until_us; /* later, too little of its time is left for a new user */
    struct rfs_call call;
    /* Renewals overlap, because an answer may queue behind data for most of a lease's time. */
    struct rfs_renewal {
        struct rfs_call call;
        struct rfs_lease *lease;
        uint64_t asked_us;
    } renewals[RFS_RENEWALS_A_TERM];
    unsigned renewal_count;
    uint64_t renewed_us; /* when the request, or the latest renewal, was sent */
    unsigned holders;
    struct rfs_list waiters;
    struct rfs_list in_all;
    struct rfs_list in_file;
    struct rfs_list in_idle;
};

/* Someone who waits for a lease or uses it. A zeroed user has no lease. */
struct rfs_lease_user {
    /* Runs once if the lease was not yet granted, and never inside the call that asks for it. The
     * user must still call rfs_lease_put. */
    void (*answered)(struct rfs_lease_user *user, const struct rfs_error *error);
    struct rfs_lease *lease;
    struct rfs_list in_waiters; /* linked until `answered` runs */
};

/* `latency` gets the time that each grant took. */
void rfs_leases_init(struct rfs_leases *leases, struct rfs_loop *loop, struct rfs_peer *peer,
                     struct rfs_histogram *latency);
/* No lease may be left. */
void rfs_leases_finish(struct rfs_leases *leases);
/* The session has ended, so no lease of it is used again. */
void rfs_leases_void(struct rfs_leases *leases);
/* The session is resumed: repeats each RELEASE that may not have reached the server. */
void rfs_leases_resume(struct rfs_leases *leases);
/* The server is short of room: releases the idle leases, and for a while keeps none and puts off no
 * release. */
void rfs_leases_recall(struct rfs_leases *leases);
/* Takes the body of a GRANTS. */
void rfs_leases_handle_grants(struct rfs_leases *leases, struct rfs_decoder *body);

void rfs_remote_file_init(struct rfs_remote_file *file, struct rfs_leases *leases, uint64_t handle,
                          const struct rfs_remote_file_ops *ops);
/* Sends the OPEN. The session must be up. A zero `version` asks for whatever the path leads to.
 * `more` follows the path, unless it is NULL. */
void rfs_remote_file_open(struct rfs_remote_file *file, struct rfs_call *call,
                          const struct rfs_hash *version, uint32_t flags, const char *path,
                          const struct rfs_encoder *more);
/* No lease that the file has now is used again. Users that wait for one get -ECANCELED. */
void rfs_remote_file_drop_leases(struct rfs_remote_file *file);

/* Asks for a lease of the user's own on an extent. Returns 0 or -ENOMEM. */
int rfs_lease_request(struct rfs_lease_user *user, struct rfs_remote_file *file, uint64_t extent,
                      enum rfs_need need);
/* The same, but uses the lease in *shared if that is of this file and fresh, and otherwise puts the
 * new lease there. The lease may be granted already. It clears *shared when it ends. */
int rfs_lease_obtain(struct rfs_lease_user *user, struct rfs_remote_file *file, uint64_t extent,
                     struct rfs_lease **shared, enum rfs_need need);
/* Fills an empty *shared ahead of need, so that the server reads its disk early. */
void rfs_lease_look_ahead(struct rfs_remote_file *file, uint64_t extent, struct rfs_lease **shared);
/* Tells the server that a reader now waits for a lease that was asked for ahead of need. */
void rfs_lease_hurry(struct rfs_lease *lease);
/* Ends the use. With `keep`, the lease is likely to be wanted again. Does nothing for a user
 * without a lease. */
void rfs_lease_put(struct rfs_lease_user *user, bool keep);

#endif
