/* The server's end of one session, and how to send to its client.
 *
 * A session outlives its control connection by the session timeout, so that a client can resume
 * it over another rail. In this folder connection.c calls sessions.c, which calls request.c, which
 * calls opens.c; each of them may call session.c.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a session is freed once it has ended and its last request is done.
 */
#ifndef RFS_SERVER_SESSION_SESSION_H
#define RFS_SERVER_SESSION_SESSION_H

#include "common/event/conn_limit.h"
#include "server/config/config.h"
#include "server/lease/lease.h"
#include "server/session/identity.h"

struct rfs_sessions;

/* The parts of the server that sessions use. They outlive every session. */
struct rfs_session_context {
    struct rfs_loop *loop;
    const struct rfs_server_config *config;
    struct rfs_versions *versions;
    struct rfs_lease_manager *lease_manager;
    struct rfs_listener *listener;
    struct rfs_server_identity identity;
    size_t max_open_files; /* for all sessions together */
};

/* A control connection. It is pending until it has joined a session. */
struct rfs_connection {
    struct rfs_sessions *sessions;
    struct rfs_channel channel;
    struct rfs_client_session *session; /* NULL while it is pending, and once it is detached */
    struct rfs_limited_conn pending;
    union rfs_address local;
    union rfs_address peer;
};

struct rfs_client_session {
    const struct rfs_session_context *context;
    struct rfs_sessions *sessions;
    struct rfs_table_entry entry; /* its key is the session's id */
    struct rfs_list in_sessions;
    struct rfs_secret key;
    struct rfs_secret made_with; /* the shared key that `key` comes from */
    bool dismissed;              /* by a reload: it only keeps its files open, until it times out */
    struct rfs_root root;
    uint64_t client_abilities;         /* of its latest connection */
    struct rfs_connection *connection; /* NULL while the client is away */
    union rfs_address address;         /* of its latest connection */
    struct rfs_label host;             /* that address without its port */
    struct rfs_secret last_proved;     /* the shared key of its latest connection or KEY_REPORT */
    uint64_t heard_us;
    bool knows_drains; /* its client reports on them */
    /* What the client has said about the present drain, on its latest connection. */
    struct rfs_departure {
        uint64_t number; /* the drain's */
        uint64_t told_us;
        bool reported;
        uint8_t flags;
        char *path; /* may be NULL */
    } departure;
    struct rfs_lease_holder holder;
    struct rfs_link_slot {
        struct rfs_client_session *session;
        struct rfs_served_link *link;
        uint64_t serial;
    } link_slots[RFS_MAX_LINKS];

    struct rfs_table opens; /* by handle */
    size_t inherited_opens; /* those of them that a process that has gone left behind */
    uint64_t resumed_us;
    uint64_t stale_before_us; /* opens from before this are closed unless they are renewed */

    struct rfs_request_queue *queue; /* of its export's backend */
    struct rfs_timer vacant_retry;   /* the queue is paused until then */
    struct rfs_timer waiting_notice;
    size_t requests; /* on the queue */
    bool ended;      /* it is freed with its last request */
};

/* These two do nothing while the client is away. */
void rfs_client_session_send(struct rfs_client_session *session, enum rfs_message type, uint64_t id,
                             const struct rfs_encoder *body);
void rfs_client_session_refuse(struct rfs_client_session *session, uint64_t id,
                               const struct rfs_error *error);
/* Whether the client has stopped reading its replies. */
bool rfs_client_session_backed_up(const struct rfs_client_session *session);

/* Sends a relay's chain; does nothing for a local directory. */
void rfs_client_session_send_chain(struct rfs_client_session *session);

/* Tells the client of the drain with that number, or for 0 that there is none any more. */
void rfs_client_session_announce_drain(struct rfs_client_session *session, uint64_t number);
/* Takes a DRAIN_REPORT, unless it is malformed or about an earlier drain. */
void rfs_client_session_take_report(struct rfs_client_session *session, uint64_t number,
                                    struct rfs_decoder *body);

/* Takes a KEY_REPORT. A key that the server does not have leaves `last_proved` zero. */
void rfs_client_session_take_key_report(struct rfs_client_session *session,
                                        struct rfs_decoder *body);

/* Frees the session if it has ended and has no request left. */
void rfs_client_session_free_if_done(struct rfs_client_session *session);

#endif
