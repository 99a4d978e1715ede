/* Chooses the identity that a client knows a server by.
 *
 * That is the server's own, unless the client already knows it by the one that it shares with its
 * clones. So the identities in the client's records stay good when either side is upgraded.
 *
 * Threads:  the loop's thread only.
 */
#ifndef RFS_TRANSPORT_CLIENT_IDENTITY_H
#define RFS_TRANSPORT_CLIENT_IDENTITY_H

#include "transport/client/session.h"

/* The identity that all clients agree on, whichever they know the server by. */
static inline const struct rfs_hash *rfs_session_true_identity(const struct rfs_session *session)
{
    return rfs_hash_known(&session->own_identity) ? &session->own_identity
                                                  : &session->server_identity;
}

/* Takes the identities from the answer to a JOIN. An old server's `own` is zero. */
void rfs_session_identify(struct rfs_session *session, const struct rfs_hash *shared,
                          const struct rfs_hash *own);
/* Call it after a join, with each of the client's other sessions. A shared identity that is in use
 * then stands for one server, at all of its addresses, and for none of its clones. */
void rfs_session_settle_identity(struct rfs_session *session, const struct rfs_session *other);

#endif
