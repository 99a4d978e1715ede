#include "server/session/sessions.h"

#include "common/log.h"
#include "server/session/opens.h"
#include "server/session/request.h"
#include "transport/server/classifier.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SWEEP_EVERY_US (500 * RFS_MILLISECOND)

static struct rfs_sessions *sessions_of(struct rfs_gate *gate)
{
    return container_of(gate, struct rfs_sessions, gate);
}

static struct rfs_client_session *find_session(struct rfs_sessions *sessions, uint64_t id)
{
    return RFS_TABLE_FIND(&sessions->by_id, id, struct rfs_client_session, entry);
}

void rfs_client_session_attach(struct rfs_client_session *session,
                               struct rfs_connection *connection)
{
    union rfs_address host = connection->peer;

    assert(!session->connection && !session->dismissed && !connection->session);
    rfs_conn_limit_remove(&session->sessions->pending_conns, &connection->pending);
    connection->session = session;
    session->connection = connection;
    session->address = connection->peer;
    rfs_address_set_port(&host, 0);
    session->host = rfs_label_of(rfs_address_text(&host).text);
    session->last_proved = connection->channel.key;
    session->client_abilities = connection->channel.peer_abilities;
    session->heard_us = rfs_now_us();
}

void rfs_sessions_detach(struct rfs_connection *connection)
{
    struct rfs_client_session *session = connection->session;

    rfs_conn_limit_remove(&connection->sessions->pending_conns, &connection->pending);
    connection->session = NULL;
    if (!session)
        return;
    assert(session->connection == connection);
    session->connection = NULL;
    rfs_lease_holder_drop(&session->holder, false);
    session->root.export->backend->drop(session->queue);
}

/* The connection is freed later, so this is safe inside its channel's callbacks. */
static void disconnect(struct rfs_connection *connection)
{
    rfs_sessions_detach(connection);
    rfs_stream_fail(&connection->channel.stream, ECONNABORTED);
}

static void evict_pending(struct rfs_conn_limit *limit, struct rfs_limited_conn *conn)
{
    (void)limit;
    disconnect(container_of(conn, struct rfs_connection, pending));
}

static void holder_send(struct rfs_lease_holder *holder, enum rfs_message type, uint64_t id,
                        const struct rfs_encoder *body)
{
    rfs_client_session_send(container_of(holder, struct rfs_client_session, holder), type, id,
                            body);
}

static void holder_refuse(struct rfs_lease_holder *holder, uint64_t id,
                          const struct rfs_error *error)
{
    rfs_client_session_refuse(container_of(holder, struct rfs_client_session, holder), id, error);
}

static void link_ended(struct rfs_gate *gate, struct rfs_served_link *link)
{
    assert(sessions_of(gate)->link_count > 0);
    ((struct rfs_link_slot *)link->owner)->link = NULL;
    sessions_of(gate)->link_count--;
}

static void end_link(struct rfs_link_slot *slot)
{
    struct rfs_served_link *link = slot->link;

    if (!link)
        return;
    link_ended(&slot->session->sessions->gate, link);
    link->end(link);
}

static bool admit(struct rfs_gate *gate, const struct rfs_ticket *ticket,
                  struct rfs_served_link *link)
{
    struct rfs_ticket_claim claim = rfs_ticket_read(ticket);
    struct rfs_client_session *session = find_session(sessions_of(gate), claim.session);
    struct rfs_link_slot *slot;

    if (!session || claim.slot >= RFS_MAX_LINKS || !rfs_ticket_genuine(&session->key, ticket))
        return false;
    slot = &session->link_slots[claim.slot];
    if (claim.serial <= slot->serial)
        return false;
    end_link(slot);
    *slot = (struct rfs_link_slot){ session, link, claim.serial };
    link->owner = slot;
    session->sessions->link_count++;
    return true;
}

/* A card answers a link's READs until another thread has destroyed its queue pair, so one may meet
 * a slot that is being reused. The client's checksums catch that, as after a lease has expired. */
static void end_links_and_leases(struct rfs_client_session *session)
{
    for (size_t i = 0; i < RFS_MAX_LINKS; i++)
        end_link(&session->link_slots[i]);
    rfs_lease_holder_drop(&session->holder, true);
}

/* Nobody can resume a dismissed session. Its files stay open, so that the client's next session
 * finds even those that have lost their names. */
static void dismiss(struct rfs_client_session *session)
{
    if (session->dismissed)
        return;
    if (session->connection)
        disconnect(session->connection);
    end_links_and_leases(session);
    rfs_table_remove(&session->sessions->by_id, &session->entry);
    session->dismissed = true;
}

void rfs_client_session_end(struct rfs_client_session *session)
{
    assert(!session->ended);
    dismiss(session);
    rfs_opens_close_older(session, RFS_NEVER);
    rfs_table_clear(&session->opens, NULL);
    rfs_list_remove(&session->in_sessions);
    session->ended = true;
    rfs_client_session_free_if_done(session);
}

static bool connection_lost_its_key(const struct rfs_connection *connection)
{
    return !connection->channel.expected &&
           !rfs_keyring_holds(&connection->sessions->context->config->keyring,
                              &connection->channel.key);
}

static bool session_lost_its_key(const struct rfs_client_session *session)
{
    return !rfs_keyring_holds(&session->context->config->keyring, &session->made_with) ||
           (session->connection && connection_lost_its_key(session->connection));
}

size_t rfs_sessions_review(struct rfs_sessions *sessions)
{
    size_t count = sessions->by_id.count;

    RFS_LIST_EACH (&sessions->pending_conns.conns, connection, struct rfs_connection,
                   pending.in_limit) {
        if (connection_lost_its_key(connection))
            disconnect(connection);
    }
    RFS_LIST_EACH (&sessions->all, session, struct rfs_client_session, in_sessions) {
        const char *name = session->root.export->name;
        const struct rfs_export *export =
            rfs_exports_find(&sessions->context->config->exports, name, strlen(name));

        if (!export)
            rfs_client_session_end(session);
        else if (export != session->root.export || session_lost_its_key(session))
            dismiss(session);
        else if (sessions->context->config->keyring.count)
            rfs_client_session_send(session, RFS_NOTICE_WHICH_KEY, 0, NULL);
    }
    return count - sessions->by_id.count;
}

void rfs_sessions_announce_drain(struct rfs_sessions *sessions, uint64_t number)
{
    sessions->drain_number = number;
    RFS_LIST_EACH (&sessions->all, session, struct rfs_client_session, in_sessions)
        rfs_client_session_announce_drain(session, number);
}

/* At the limit, a session whose client has gone away gives way to one whose client is here. */
static int make_room(struct rfs_sessions *sessions, struct rfs_error *error)
{
    RFS_LIST_EACH (&sessions->all, session, struct rfs_client_session, in_sessions) {
        if (sessions->by_id.count < sessions->context->config->settings.max_sessions)
            break;
        if (!session->connection && !session->dismissed &&
            rfs_now_us() - session->heard_us > RFS_SECOND)
            rfs_client_session_end(session);
    }
    if (sessions->by_id.count < sessions->context->config->settings.max_sessions)
        return 0;
    return rfs_fail(error, RFS_CAPACITY, EBUSY,
                    "the server is at its limit of %" PRIu64 " sessions; raise --max-sessions",
                    sessions->context->config->settings.max_sessions);
}

struct rfs_client_session *rfs_client_session_create(struct rfs_sessions *sessions,
                                                     const struct rfs_channel *channel,
                                                     const char *export_path,
                                                     struct rfs_error *error)
{
    struct rfs_secret random = rfs_secret_random();
    struct rfs_decoder id = { .data = random.bytes, .left = sizeof(random.bytes) };
    struct rfs_client_session *session = calloc(1, sizeof(*session));

    if (!session) {
        rfs_fail_memory(error);
        return NULL;
    }
    if (rfs_root_parse(&sessions->context->config->exports, export_path, &session->root, error) ||
        make_room(sessions, error) || rfs_client_session_open_queue(session, error)) {
        free(session->root.below);
        free(session);
        return NULL;
    }
    session->context = sessions->context;
    session->sessions = sessions;
    session->key = channel->shared;
    session->made_with = channel->key;
    session->root.follows_symlinks = channel->peer_abilities & RFS_FOLLOWS_SYMLINKS;
    rfs_export_get(session->root.export);
    session->holder = (struct rfs_lease_holder){ .send = holder_send, .refuse = holder_refuse };
    rfs_lease_holder_init(&session->holder, sessions->context->lease_manager);
    rfs_table_insert(&sessions->by_id, &session->entry, rfs_get_u64(&id) | 1);
    rfs_list_append(&sessions->all, &session->in_sessions);
    rfs_timer_advance(sessions->context->loop, &sessions->sweep, rfs_now_us() + SWEEP_EVERY_US);
    return session;
}

struct rfs_client_session *rfs_client_session_resume(struct rfs_sessions *sessions,
                                                     const struct rfs_channel *channel, uint64_t id,
                                                     const struct rfs_secret *proof)
{
    struct rfs_client_session *session = find_session(sessions, id);
    struct rfs_secret wanted;

    if (!session)
        return NULL;
    wanted = rfs_secret_derive(&session->key, "resume", &channel->transcript);
    if (!rfs_secret_equal(proof, &wanted))
        return NULL;
    if (session->connection)
        disconnect(session->connection);
    session->resumed_us = rfs_now_us();
    if (!session->stale_before_us)
        session->stale_before_us = session->resumed_us;
    return session;
}

void rfs_client_session_pass_to_new_owner(struct rfs_client_session *session,
                                          const struct rfs_channel *channel)
{
    end_links_and_leases(session);
    rfs_opens_pass_to_new_owner(session);
    session->root.follows_symlinks = channel->peer_abilities & RFS_FOLLOWS_SYMLINKS;
}

/* A client that resumes again and again must not keep its lost opens for ever. But it can renew the
 * others only over a connection that lasts. */
static bool has_had_time_to_renew(const struct rfs_client_session *session, uint64_t now,
                                  uint64_t timeout_us)
{
    return session->stale_before_us && now - session->stale_before_us > timeout_us &&
           session->heard_us > session->resumed_us + timeout_us / 4;
}

static void sweep_session(struct rfs_client_session *session, uint64_t now)
{
    uint64_t timeout_us = session->context->config->settings.session_timeout_us;

    if (now - session->heard_us > timeout_us) {
        if (!session->dismissed)
            rfs_log("a session on %s has been silent too long; freeing its links and files",
                    session->root.export->name);
        rfs_client_session_end(session);
    } else if (has_had_time_to_renew(session, now, timeout_us)) {
        rfs_opens_close_older(session, session->stale_before_us);
        session->stale_before_us =
            session->resumed_us > session->stale_before_us ? session->resumed_us : 0;
    }
}

static void sweep(struct rfs_timer *timer)
{
    struct rfs_sessions *sessions = container_of(timer, struct rfs_sessions, sweep);
    uint64_t now = rfs_now_us();
    /* After the server itself was stopped, its clients get time to be heard again. */
    bool was_stopped = now - timer->due_us > 2 * SWEEP_EVERY_US;

    RFS_LIST_EACH (&sessions->all, session, struct rfs_client_session, in_sessions) {
        if (was_stopped)
            session->heard_us = now;
        sweep_session(session, now);
    }
    if (!rfs_list_empty(&sessions->all))
        rfs_timer_start(sessions->context->loop, timer, now + SWEEP_EVERY_US);
}

void rfs_sessions_init(struct rfs_sessions *sessions, const struct rfs_session_context *context,
                       struct rfs_memory *memory)
{
    *sessions = (struct rfs_sessions){
        .context = context,
        .gate = { context->loop, memory, (uint8_t)context->config->settings.tos, admit,
                  link_ended },
        .sweep.fire = sweep,
    };
    rfs_list_init(&sessions->all);
    rfs_pending_conns_init(&sessions->pending_conns, context->loop, evict_pending);
}
