/* The client's end of a session: one control connection, kept up over any of a server's addresses.
 *
 * In a client with many servers, a session with a relay goes dormant while it has no open file and
 * no call: it leaves the relay, and has no connection. It stays `up`, with the same `up_since_us`.
 * The next call wakes it and waits. If the relay is gone, that is like a lost connection.
 *
 * Threads:  the loop's thread only. No callback runs inside a call.
 * Lifetime: embedded in its owner, which stops it before freeing it, and not from a callback.
 */
#ifndef RFS_TRANSPORT_CLIENT_SESSION_H
#define RFS_TRANSPORT_CLIENT_SESSION_H

#include "common/table.h"
#include "transport/client/dialer.h"
#include "transport/client/dormancy.h"
#include "transport/proto/key_reader.h"

/* A session goes dormant this long after it was last used. */
#define RFS_IDLE_SESSION_US (2 * RFS_SECOND)

/* All nodes share a relay's port, and all relays their origin's, so TCP there backs off for
 * seconds. To give up costs the origin a second copy, so such a connection and its links may be
 * silent for this long. */
#define RFS_RELAY_DEADLINE_US (4 * RFS_SECOND)

struct rfs_session;

struct rfs_session_settings {
    struct rfs_loop *loop;
    struct rfs_keyring keyring;
    char key_file[PATH_MAX];       /* read again for each handshake, unless this is empty */
    struct rfs_kept_key *kept_key; /* NULL, or where the sessions note what `key_file` gives */
    bool follows_symlinks;
    bool of_relay;           /* the client is a relay's */
    const char *export_path; /* NAME or NAME/SUBDIR */
    uint8_t tos;
    bool handed_over; /* another process will resume the sessions, so nothing is closed or ended */
    struct rfs_pacer *pacer; /* NULL unless the client has many servers */
    bool stores_on_demand;   /* it has had more servers than RFS_FEW_STORES */
};

struct rfs_session_events {
    /* Leases and links from before are still good only if it is `resumed`. Open files are to be
     * opened again either way. It also runs when the session has been `woken`. */
    void (*up)(struct rfs_session *session, bool resumed);
    /* The connection was lost (`was_up`), or an attempt to connect or to wake failed. Calls fail
     * after this. */
    void (*down)(struct rfs_session *session, bool was_up);
    void (*notice)(struct rfs_session *session, enum rfs_message type, uint64_t id,
                   struct rfs_decoder *body);
    /* Called for each message, for fault injection. Returning true fails the connection. */
    bool (*receive_fails)(struct rfs_session *session);
    /* With many servers: closes the links and returns true, unless they still have work. */
    bool (*go_dormant)(struct rfs_session *session);
};

/* A request. It starts zeroed, and may be used again from its `done` on. */
struct rfs_call {
    /* Exactly one of `reply` and `error` is set, and lasts only for the call. */
    void (*done)(struct rfs_call *call, struct rfs_decoder *reply, const struct rfs_error *error);
    struct rfs_session *session;  /* NULL unless it is outstanding */
    struct rfs_table_entry entry; /* its key is the request's id */
    struct rfs_list in_session;
};

struct rfs_session {
    /* For the owner to read. */
    bool up;
    bool dormant; /* or still being woken */
    bool woken;   /* its connection, or the attempt at one, is that of a dormant session */
    union rfs_address first_address;
    /* What the client knows the server by: one of the next two (identity.h). */
    struct rfs_hash server_identity;
    struct rfs_hash shared_identity; /* the server's clones have it too; zero before a join */
    struct rfs_hash own_identity;    /* zero until a server has sent one, as old ones do not */
    struct rfs_hash upstream;        /* equal on the relays of one group; zero on a store */
    bool draining;             /* as the server last said, so it is no fault if it has gone since */
    struct rfs_offer offer;    /* `this_connection` has the address that we connected to */
    uint64_t server_abilities; /* from the latest handshake */
    struct rfs_error last_error;
    uint64_t round_trip_us;       /* smoothed, with the time in queues; 0 until it is measured */
    uint64_t least_round_trip_us; /* on the latest connection, or inherited; 0 if unknown */

    const struct rfs_session_settings *settings;
    const struct rfs_session_events *events;
    struct rfs_dialer dialer;
    struct rfs_dial *connection; /* NULL while the dialer looks for one */
    struct rfs_keyring keyring;
    struct rfs_key_reader key_reader;
    bool key_file_failed;
    union rfs_address connected_to;
    uint64_t id;
    struct rfs_secret key;
    bool inherited; /* from another process, and not yet joined by this one */
    uint64_t last_id;
    struct rfs_table calls;
    struct rfs_list call_list;
    struct rfs_call own_call; /* JOIN, and then each PING */
    struct rfs_timer timer;
    uint64_t last_round_trip_us;
    uint64_t idle_ping_us;
    uint64_t asked_us;
    uint64_t heard_us;
    uint64_t traffic_us;
    uint64_t traffic_latency_us;
    uint64_t up_since_us;
    uint64_t connecting_until_us;
    uint64_t busy_until_us;
    uint64_t needed_until_us; /* it does not go dormant before this */
    uint64_t woken_by_us;     /* the deadline while it is being woken; else 0 */
    struct rfs_dormancy dormancy;
    bool lacked_memory;
};

/* Whether it is down, but its first attempt since the start, or since it lost a steady connection,
 * may yet succeed. One address that fails says nothing about the server's others. */
static inline bool rfs_session_is_connecting(const struct rfs_session *session)
{
    if (rfs_pacer_awaits_first_attempt(&session->dialer.place))
        return true;
    return !session->up && rfs_now_us() < session->connecting_until_us &&
           (session->connection || !rfs_dialer_has_failed(&session->dialer));
}

/* Whether either end is a relay, so that RFS_RELAY_DEADLINE_US applies. */
static inline bool rfs_session_has_relay(const struct rfs_session *session)
{
    return rfs_hash_known(&session->upstream) || session->settings->of_relay;
}

/* Whether the server has links only while it is read from, and is seldom pinged meanwhile. */
static inline bool rfs_session_is_on_demand(const struct rfs_session *session)
{
    return session->settings->stores_on_demand ||
           (session->settings->pacer && rfs_hash_known(&session->upstream));
}

/* Loads the key into the settings; NULL for none. A relative path is from the present directory. */
int rfs_session_settings_load_key(struct rfs_session_settings *settings, const char *key_file,
                                  struct rfs_error *error);
/* For settings that have a key already: the file is first read when a server answers. */
void rfs_session_settings_name_key_file(struct rfs_session_settings *settings,
                                        const char *key_file);

/* `settings` and `events` must outlive the session. */
void rfs_session_start(struct rfs_session *session, const struct rfs_session_settings *settings,
                       const struct rfs_session_events *events, const union rfs_address *address);
/* Resumes another process's session, with its open files but without its links and leases. Call
 * it before the first connection, and raise `last_id` above every id that the other process
 * used. The addresses in `offer` are dialed beside the first. `round_trip_us` is 0 if unknown. */
void rfs_session_inherit(struct rfs_session *session, uint64_t id, const struct rfs_secret *key,
                         const struct rfs_hash *server_identity, const struct rfs_offer *offer,
                         uint64_t round_trip_us);
/* Notifies the server. Outstanding calls fail before this function returns. */
void rfs_session_stop(struct rfs_session *session);

/* The session must be up. `body` may be NULL. Returns the request's id. */
uint64_t rfs_session_call(struct rfs_session *session, struct rfs_call *call, enum rfs_message type,
                          const struct rfs_encoder *body);
/* The first half of that: the caller sends the request, with the id that this returns, before the
 * loop next sleeps. */
uint64_t rfs_session_begin_call(struct rfs_session *session, struct rfs_call *call);
/* `done` will not run. Does nothing to a call that is not outstanding. */
void rfs_call_cancel(struct rfs_call *call);
/* `body` may be NULL. Does nothing while the session is down. */
void rfs_session_send(struct rfs_session *session, enum rfs_message type, uint64_t id,
                      const struct rfs_encoder *body);

/* Sends a message that has no body and no answer. */
static inline void rfs_session_notify(struct rfs_session *session, enum rfs_message type,
                                      uint64_t id)
{
    rfs_session_send(session, type, id, NULL);
}

/* Someone is waiting for this server, so its silence should be noticed quickly. */
void rfs_session_watch_closely(struct rfs_session *session);

/* Whether a ping is out or it is being woken, and nothing has come for `min_us`, nor for two round
 * trips. */
bool rfs_session_is_silent(const struct rfs_session *session, uint64_t min_us);

/* Data has arrived on a link, and a ping may spend `latency_us` in the queue behind more of it. */
void rfs_session_note_traffic(struct rfs_session *session, uint64_t latency_us);

struct rfs_ticket rfs_session_ticket(struct rfs_session *session, uint16_t slot);

#endif
