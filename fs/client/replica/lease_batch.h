/* Sends the requests for leases and their releases, many in one message where the server can take
 * that. Only lease.c uses it.
 *
 * A request leaves in the turn of the loop in which it was made. A release goes with the next
 * request, and otherwise within RFS_RELEASE_WITHIN_US.
 */
#ifndef RFS_FS_CLIENT_REPLICA_LEASE_BATCH_H
#define RFS_FS_CLIENT_REPLICA_LEASE_BATCH_H

#include "common/list.h"
#include "transport/client/session.h"

/* As many leases as a server lets a session have. */
#define RFS_RELEASES_REMEMBERED 4096
#define RFS_RELEASE_WITHIN_US (100 * RFS_MILLISECOND)

struct rfs_lease_batch {
    struct rfs_loop *loop;
    struct rfs_session *session;
    struct rfs_timer send;
    struct rfs_list requests;

    /* A ring of the last leases released. The release of those from `releases_arrived` on may have
     * been lost with a connection. */
    uint64_t released_ids[RFS_RELEASES_REMEMBERED];
    uint64_t release_count;
    uint64_t releases_sent;
    uint64_t releases_arrived;
};

/* It may be changed, or taken off the list, for as long as it is on it. */
struct rfs_batched_request {
    uint64_t id;
    uint64_t handle;
    uint64_t extent;
    enum rfs_need need;
    struct rfs_list in_batch; /* linked until it is sent */
    uint64_t releases_before; /* how many were sent before it */
};

void rfs_lease_batch_init(struct rfs_lease_batch *batch, struct rfs_loop *loop,
                          struct rfs_session *session);
void rfs_lease_batch_finish(struct rfs_lease_batch *batch);

void rfs_lease_batch_request(struct rfs_lease_batch *batch, struct rfs_batched_request *request);
void rfs_lease_batch_release(struct rfs_lease_batch *batch, uint64_t id);
/* These two send all that waits: inside the call, or before the loop next sleeps. */
void rfs_lease_batch_send(struct rfs_lease_batch *batch);
void rfs_lease_batch_send_soon(struct rfs_lease_batch *batch);

/* The server has granted the request, so it has had the releases that went before. */
void rfs_lease_batch_note_grant(struct rfs_lease_batch *batch,
                                const struct rfs_batched_request *request);
/* Repeats each release that may not have reached the server. */
void rfs_lease_batch_resume(struct rfs_lease_batch *batch);
/* Forgets the releases, since their session has ended. */
void rfs_lease_batch_void(struct rfs_lease_batch *batch);

#endif
