/* The handles by which a client names its open files.
 *
 * Threads:  the loop's thread only.
 * Lifetime: an open lasts until the client closes it, or its session ends.
 */
#ifndef RFS_SERVER_SESSION_OPENS_H
#define RFS_SERVER_SESSION_OPENS_H

#include "server/session/session.h"

struct rfs_open {
    struct rfs_client_session *session;
    struct rfs_table_entry entry; /* its key is the handle */
    struct rfs_version *version;  /* NULL while it is being opened */
    struct rfs_list in_version;
    uint64_t request_id;
    uint64_t requested_us;
    bool wants_digest;
    bool again;         /* the client had it open here before, as when the server has restarted */
    bool awaits_answer; /* until its version no longer awaits its stored digest */
    bool inherited;     /* from a client process that has gone */
};

/* Finds or makes the handle, for request `id`. NULL with `error` set at a limit. */
struct rfs_open *rfs_open_claim(struct rfs_client_session *session, uint64_t handle, uint64_t id,
                                struct rfs_error *error);
struct rfs_open *rfs_open_find(struct rfs_client_session *session, uint64_t handle);
/* Takes the reference to the version, and answers the request, now or shortly. */
void rfs_open_complete(struct rfs_open *open, struct rfs_version *version, const char *path);
void rfs_open_close(struct rfs_open *open);
/* Closes those that were last asked for before `than_us`. */
void rfs_opens_close_older(struct rfs_client_session *session, uint64_t than_us);
/* The session's opens are now inherited, and so no longer count towards its limit. */
void rfs_opens_pass_to_new_owner(struct rfs_client_session *session);
/* Answers the version's opens that can be answered now, and sends the digest, if it is known, to
 * the clients that were answered before. */
void rfs_opens_announce_digest(struct rfs_version *version);

#endif
