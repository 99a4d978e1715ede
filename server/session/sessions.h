/* All of a server's sessions: it creates, resumes, times out and ends them, and admits their links.
 *
 * Threads:  the loop's thread only.
 * Lifetime: as long as the process.
 */
#ifndef RFS_SERVER_SESSION_SESSIONS_H
#define RFS_SERVER_SESSION_SESSIONS_H

#include "server/session/session.h"

struct rfs_sessions {
    const struct rfs_session_context *context;
    struct rfs_gate gate;   /* for the listener, which asks it to admit each link */
    struct rfs_table by_id; /* without the dismissed sessions */
    struct rfs_list all;    /* oldest first, with the dismissed sessions */
    struct rfs_conn_limit pending_conns;
    size_t link_count;
    uint64_t drain_number; /* of the present drain; 0 if there is none */
    struct rfs_timer sweep;
};

/* `memory` is what the sessions' links may READ. */
void rfs_sessions_init(struct rfs_sessions *sessions, const struct rfs_session_context *context,
                       struct rfs_memory *memory);
/* Call it after a reload. It ends the sessions of exports that have gone, and dismisses those whose
 * key has gone or whose export has moved. Returns how many there were of both. It also disconnects
 * the pending connections whose key has gone, and asks the other clients which key they have. */
size_t rfs_sessions_review(struct rfs_sessions *sessions);
/* Begins the drain with that number, or for 0 ends it, and tells every client. */
void rfs_sessions_announce_drain(struct rfs_sessions *sessions, uint64_t number);

/* These two need a channel whose handshake is complete, and give a session without a connection.
 * Create returns NULL with `error` set. Resume returns NULL if there is no such session, or if the
 * proof is not of its key. */
struct rfs_client_session *rfs_client_session_create(struct rfs_sessions *sessions,
                                                     const struct rfs_channel *channel,
                                                     const char *export_path,
                                                     struct rfs_error *error);
struct rfs_client_session *rfs_client_session_resume(struct rfs_sessions *sessions,
                                                     const struct rfs_channel *channel, uint64_t id,
                                                     const struct rfs_secret *proof);
/* Another client process carries on with its open files, but without its links and leases. */
void rfs_client_session_pass_to_new_owner(struct rfs_client_session *session,
                                          const struct rfs_channel *channel);
/* May free the session. Its connection is freed later, so this is safe in the channel's callbacks.
 */
void rfs_client_session_end(struct rfs_client_session *session);

/* Makes a pending connection the session's. */
void rfs_client_session_attach(struct rfs_client_session *session,
                               struct rfs_connection *connection);
/* Takes a connection from its session, or from the pending connections. The session's requests that
 * still wait are dropped, but its granted leases stay. */
void rfs_sessions_detach(struct rfs_connection *connection);

#endif
