/* The kernel's requests, while they wait for the client.
 *
 * An INTERRUPT is never a reason to fail a request: a handled signal sends one too, and a killed
 * O_DIRECT reader may send none. Instead, the caller of a request that has stalled is watched, and
 * the request is ended once that caller is killed or exits. A caller in another pid namespace
 * cannot be watched, so after an INTERRUPT its request stops waiting, if it can succeed in another
 * way.
 *
 * Threads: the loop's only.
 */
#ifndef RFS_FS_MOUNT_FUSE_REQUEST_H
#define RFS_FS_MOUNT_FUSE_REQUEST_H

#include "fs/mount/fuse/mount.h"

struct rfs_request {
    struct rfs_mount *mount;
    fuse_req_t fuse;
    struct rfs_inflight_entry *entry; /* freed with the request */
    /* Ends the work, so that no callback follows. */
    void (*cancel)(struct rfs_request *request);
    /* Makes the request succeed soon in another way; may be NULL. It may answer this request and
     * others. */
    void (*stop_waiting)(struct rfs_request *request);
    bool interrupted; /* and its caller cannot be watched */
    struct rfs_list in_mount;
    uint64_t started_us;
    _Atomic uint64_t answered_us; /* a replier sets it, since the loop may hear of that late */
    struct rfs_wait wait;         /* these five are activity.c's */
    bool has_ended;
    bool is_read;
    bool is_landing;
    bool is_slow_lookup;
};

/* Makes a zeroed structure of `size` that starts with a struct rfs_request. Without memory, answers
 * the kernel and returns NULL. */
void *rfs_request_create(fuse_req_t fuse, size_t size, void (*cancel)(struct rfs_request *request));
/* The answer is about to be sent, so the request is no longer cancelled. */
void rfs_request_commit(struct rfs_request *request);
/* Call once the request has been answered. */
void rfs_request_destroy(struct rfs_request *request);
/* Answers with `code`, a positive errno, and destroys it. */
void rfs_request_fail(struct rfs_request *request, int code);

/* The node that a request names. If there is none, answers the kernel and returns NULL. */
struct rfs_node *rfs_request_node(fuse_req_t fuse, fuse_ino_t id);

void rfs_requests_init(struct rfs_mount *mount);
/* Ends the waits of the requests that repliers have answered. Call it before new ones begin, so
 * that the time between is charged to the reader. */
void rfs_requests_note_answered(struct rfs_mount *mount);
/* The kernel has sent an INTERRUPT for the request with that number. */
void rfs_requests_interrupt(struct rfs_mount *mount, uint64_t number);
/* Fails every request that still waits if the mount has ended; else leaves them in the inflight
 * table. */
void rfs_requests_stop(struct rfs_mount *mount);

#endif
