/* The server's end of sessions: their connections, links, open files and requests.
 *
 * A session outlives its control connection by the session timeout, so that a client can resume
 * it over another rail. Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_SESSION_SESSION_H
#define RFS_SERVER_SESSION_SESSION_H

#include "server/server.h"

struct rfs_connection;

struct rfs_client_session {
    struct rfs_server *server;
    struct rfs_table_entry entry; /* its key is the session's id */
    struct rfs_list in_server;
    struct rfs_secret key;
    struct rfs_secret made_with; /* the shared key that `key` comes from */
    bool dismissed;              /* by a reload: it only keeps its files open, until it times out */
    struct rfs_root root;
    struct rfs_connection *connection; /* NULL while the client is away */
    union rfs_address address;         /* of its latest connection */
    uint64_t heard_us;
    struct rfs_lease_holder holder;
    struct rfs_link_slot {
        struct rfs_client_session *session;
        struct rfs_served_link *link;
        uint64_t serial;
    } link_slots[RFS_MAX_LINKS];

    struct rfs_table opens; /* by handle */
    uint64_t inherited_us;  /* opens from before this are those of a process that has gone */
    uint64_t resumed_us;    /* opens from before this are closed unless they are renewed */

    struct rfs_list disk_queue;
    size_t disk_requests;
    size_t disk_requests_running;
    bool ended; /* it is freed with its last disk request */
};

/* session.c */
void rfs_sessions_init(struct rfs_server *server);
/* After a reload: ends the sessions of exports that have gone, and dismisses those whose key has
 * gone or whose export has moved. Returns how many there were of both. */
size_t rfs_sessions_review(struct rfs_server *server);
/* These two are for a channel that has shaken hands, and give a session without a connection. */
struct rfs_client_session *rfs_client_session_create(struct rfs_server *server,
                                                     const struct rfs_channel *channel,
                                                     const char *export_path,
                                                     struct rfs_error *error);
/* NULL if there is no such session, or the proof is not of its key. */
struct rfs_client_session *rfs_client_session_resume(struct rfs_server *server,
                                                     const struct rfs_channel *channel, uint64_t id,
                                                     const struct rfs_secret *proof);
/* Another process carries on with its open files, and without its links and leases. */
void rfs_client_session_pass_to_new_owner(struct rfs_client_session *session,
                                          const struct rfs_channel *channel);
void rfs_client_session_end(struct rfs_client_session *session);
void rfs_client_session_free_if_done(struct rfs_client_session *session);

/* connection.c: control connections. One that has not joined a session is a pending connection. */
void rfs_connections_init(struct rfs_server *server);
/* Hangs up on those whose key has gone. */
void rfs_pending_conns_review(struct rfs_server *server);
void rfs_sessions_accept(struct rfs_gate *gate, int fd);
void rfs_sessions_send_offers(struct rfs_gate *gate);
/* The connection is freed later, so this is safe inside its channel's callbacks. */
void rfs_connection_disconnect(struct rfs_connection *connection);
bool rfs_connection_has_lost_its_key(const struct rfs_connection *connection);
/* These do nothing while the client is away. */
void rfs_client_session_send(struct rfs_client_session *session, enum rfs_message type, uint64_t id,
                             const struct rfs_encoder *body);
void rfs_client_session_refuse(struct rfs_client_session *session, uint64_t id,
                               const struct rfs_error *error);
/* Whether the client has stopped taking its replies. */
bool rfs_client_session_backed_up(const struct rfs_client_session *session);

/* request.c: what a session asks for once it has joined. */
void rfs_request_handle(struct rfs_client_session *session, enum rfs_message type, uint64_t id,
                        struct rfs_decoder *body);
/* Starts those that wait, as far as the session's share of threads and its backlog allow. */
void rfs_requests_start(struct rfs_client_session *session);
/* Drops the disk requests that have not started. */
void rfs_requests_drop(struct rfs_client_session *session);

/* opens.c: the handles by which a client names its open files. */
struct rfs_open {
    struct rfs_client_session *session;
    struct rfs_table_entry entry; /* its key is the handle */
    struct rfs_version *version;  /* NULL while it is being opened */
    struct rfs_list in_version;
    uint64_t request_id;
    uint64_t requested_us;
    bool wants_digest;
};

/* Finds or makes the handle, for request `id`. NULL with `error` set at a limit. */
struct rfs_open *rfs_open_claim(struct rfs_client_session *session, uint64_t handle, uint64_t id,
                                struct rfs_error *error);
struct rfs_open *rfs_open_find(struct rfs_client_session *session, uint64_t handle);
/* Takes the reference to the version, and answers the request. */
void rfs_open_complete(struct rfs_open *open, struct rfs_version *version);
void rfs_open_close(struct rfs_open *open);
void rfs_opens_close_older(struct rfs_client_session *session, uint64_t than_us);
void rfs_opens_announce_digest(struct rfs_version *version);

#endif
