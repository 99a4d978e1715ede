#include "transport/client/identity.h"

void rfs_session_identify(struct rfs_session *session, const struct rfs_hash *shared,
                          const struct rfs_hash *own)
{
    bool is_another =
        rfs_hash_known(&session->own_identity) && !rfs_hash_equal(&session->own_identity, own);

    if (!rfs_hash_known(own)) {
        if (rfs_hash_equal(&session->shared_identity, shared))
            return;
        session->server_identity = *shared;
    } else if (is_another || !rfs_hash_equal(&session->server_identity, shared)) {
        session->server_identity = *own;
    }
    session->shared_identity = *shared;
    session->own_identity = *own;
}

void rfs_session_settle_identity(struct rfs_session *session, const struct rfs_session *other)
{
    if (!rfs_hash_known(&session->own_identity) || !rfs_hash_known(&other->own_identity) ||
        !rfs_hash_equal(&other->server_identity, &session->shared_identity))
        return;
    session->server_identity = rfs_hash_equal(&other->own_identity, &session->own_identity)
                                   ? session->shared_identity
                                   : session->own_identity;
}
