#include "server/session.h"

#include "common/log.h"
#include "transport/greeter.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SWEEP_EVERY_US (500 * RFS_MILLISECOND)

struct rfs_connection {
    struct rfs_server *server;
    struct rfs_channel channel;
    struct rfs_client_session *session; /* NULL for a stranger */
    struct rfs_list in_strangers;
    uint64_t accepted_us;
    union rfs_address local;
    union rfs_address peer;
};

static struct rfs_server *server_of(struct rfs_gate *gate)
{
    return RFS_OWNER(gate, struct rfs_server, gate);
}

static struct rfs_client_session *find_session(struct rfs_server *server, uint64_t id)
{
    return RFS_TABLE_FIND(&server->sessions, id, struct rfs_client_session, entry);
}

void rfs_client_session_send(struct rfs_client_session *session, enum rfs_message type, uint64_t id,
                             const struct rfs_writer *body)
{
    if (session->connection)
        rfs_channel_send(&session->connection->channel, type, id, body);
}

void rfs_client_session_refuse(struct rfs_client_session *session, uint64_t id,
                               const struct rfs_error *error)
{
    if (session->connection)
        rfs_channel_send_failure(&session->connection->channel, id, error);
}

bool rfs_client_session_backed_up(const struct rfs_client_session *session)
{
    return session->connection && rfs_stream_backed_up(&session->connection->channel.stream);
}

static void drained(struct rfs_stream *stream)
{
    struct rfs_connection *connection = RFS_OWNER(stream, struct rfs_connection, channel.stream);

    if (connection->session)
        rfs_requests_start(connection->session);
}

static void holder_send(struct rfs_holder *holder, enum rfs_message type, uint64_t id,
                        const struct rfs_writer *body)
{
    rfs_client_session_send(RFS_OWNER(holder, struct rfs_client_session, holder), type, id, body);
}

static void holder_refuse(struct rfs_holder *holder, uint64_t id, const struct rfs_error *error)
{
    rfs_client_session_refuse(RFS_OWNER(holder, struct rfs_client_session, holder), id, error);
}

static void link_ended(struct rfs_gate *gate, struct rfs_served_link *link)
{
    ((struct rfs_link_slot *)link->owner)->link = NULL;
    server_of(gate)->link_count--;
}

static void end_link(struct rfs_link_slot *slot)
{
    struct rfs_served_link *link = slot->link;

    if (!link)
        return;
    link_ended(&slot->session->server->gate, link);
    link->end(link);
}

static bool admit(struct rfs_gate *gate, const struct rfs_ticket *ticket,
                  struct rfs_served_link *link)
{
    struct rfs_ticket_claim claim = rfs_ticket_read(ticket);
    struct rfs_client_session *session = find_session(server_of(gate), claim.session);
    struct rfs_link_slot *slot;

    if (!session || claim.slot >= RFS_MOST_LINKS || !rfs_ticket_genuine(&session->key, ticket))
        return false;
    slot = &session->link_slots[claim.slot];
    if (claim.serial <= slot->serial)
        return false;
    end_link(slot);
    *slot = (struct rfs_link_slot){ session, link, claim.serial };
    link->owner = slot;
    session->server->link_count++;
    return true;
}

/* Parts the connection from its session, or from the strangers. */
static void detach(struct rfs_connection *connection)
{
    struct rfs_client_session *session = connection->session;

    connection->server->stranger_count -= rfs_list_linked(&connection->in_strangers);
    rfs_list_remove(&connection->in_strangers);
    connection->session = NULL;
    if (!session)
        return;
    session->connection = NULL;
    rfs_holder_drop(&session->holder, false);
    rfs_requests_drop(session);
}

/* The channel frees the connection later, so this is safe inside its callbacks. */
static void hang_up(struct rfs_connection *connection)
{
    detach(connection);
    rfs_stream_fail(&connection->channel.stream, ECONNABORTED);
}

void rfs_client_session_free_if_done(struct rfs_client_session *session)
{
    if (!session->ended || session->disk_requests)
        return;
    rfs_export_put(session->root.export);
    free(session->root.below);
    free(session);
}

/* Links go first, so that no READ meets a slot whose lease has ended. */
static void end_links_and_leases(struct rfs_client_session *session)
{
    for (size_t i = 0; i < RFS_MOST_LINKS; i++)
        end_link(&session->link_slots[i]);
    rfs_holder_drop(&session->holder, true);
}

/* Nobody can use it again. Its files stay open, so that the client's next session finds even those
 * that have lost their names. */
static void dismiss(struct rfs_client_session *session)
{
    if (session->dismissed)
        return;
    if (session->connection)
        hang_up(session->connection);
    end_links_and_leases(session);
    rfs_table_remove(&session->server->sessions, &session->entry);
    session->dismissed = true;
}

static void end_session(struct rfs_client_session *session)
{
    dismiss(session);
    rfs_opens_close_older(session, RFS_NEVER);
    rfs_table_clear(&session->opens, NULL);
    rfs_list_remove(&session->in_server);
    session->ended = true;
    rfs_client_session_free_if_done(session);
}

static bool has_lost_its_key(const struct rfs_client_session *session)
{
    const struct rfs_keyring *keyring = &session->server->keyring;

    return !rfs_keyring_holds(keyring, &session->made_with) ||
           (session->connection && !rfs_keyring_holds(keyring, &session->connection->channel.key));
}

size_t rfs_sessions_review(struct rfs_server *server)
{
    size_t count = server->sessions.count;

    RFS_LIST_EACH (&server->strangers, connection, struct rfs_connection, in_strangers) {
        if (!connection->channel.expected &&
            !rfs_keyring_holds(&server->keyring, &connection->channel.key))
            hang_up(connection);
    }
    RFS_LIST_EACH (&server->session_list, session, struct rfs_client_session, in_server) {
        const char *name = session->root.export->name;
        const struct rfs_export *export = rfs_exports_find(&server->exports, name, strlen(name));

        if (!export)
            end_session(session);
        else if (export != session->root.export || has_lost_its_key(session))
            dismiss(session);
    }
    return count - server->sessions.count;
}

/* At the limit, a session whose client has gone away gives way to one whose client is here. */
static int make_room(struct rfs_server *server, struct rfs_error *error)
{
    RFS_LIST_EACH (&server->session_list, session, struct rfs_client_session, in_server) {
        if (server->sessions.count < server->settings.max_sessions)
            break;
        if (!session->connection && !session->dismissed &&
            rfs_now_us() - session->heard_us > RFS_SECOND)
            end_session(session);
    }
    if (server->sessions.count < server->settings.max_sessions)
        return 0;
    return rfs_fail(error, RFS_CAPACITY, EBUSY,
                    "the server is at its limit of %" PRIu64 " sessions; raise --max-sessions",
                    server->settings.max_sessions);
}

static struct rfs_client_session *create_session(struct rfs_connection *connection,
                                                 const char *export_path, struct rfs_error *error)
{
    struct rfs_server *server = connection->server;
    struct rfs_secret random = rfs_secret_random();
    struct rfs_reader id = { .data = random.bytes, .left = sizeof(random.bytes) };
    struct rfs_client_session *session = calloc(1, sizeof(*session));

    if (!session) {
        rfs_fail_memory(error);
        return NULL;
    }
    if (rfs_root_parse(&server->exports, export_path, &session->root, error) ||
        make_room(server, error)) {
        free(session->root.below);
        free(session);
        return NULL;
    }
    session->server = server;
    session->key = connection->channel.shared;
    session->made_with = connection->channel.key;
    session->root.follows_symlinks = connection->channel.peer_abilities & RFS_FOLLOWS_SYMLINKS;
    rfs_export_get(session->root.export);
    session->holder = (struct rfs_holder){ .send = holder_send, .refuse = holder_refuse };
    rfs_holder_init(&session->holder, &server->lessor);
    rfs_list_init(&session->disk_queue);
    rfs_table_insert(&server->sessions, &session->entry, rfs_get_u64(&id) | 1);
    rfs_list_append(&server->session_list, &session->in_server);
    return session;
}

static struct rfs_client_session *resume_session(struct rfs_connection *connection, uint64_t id,
                                                 const struct rfs_secret *proof)
{
    struct rfs_client_session *session = find_session(connection->server, id);
    struct rfs_secret wanted;

    if (!session)
        return NULL;
    wanted = rfs_secret_derive(&session->key, "resume", &connection->channel.transcript);
    if (!rfs_secret_equal(proof, &wanted))
        return NULL;
    if (session->connection)
        hang_up(session->connection);
    session->resumed_us = rfs_now_us();
    return session;
}

static void put_offer(const struct rfs_connection *connection, struct rfs_writer *body)
{
    struct rfs_offer offer;

    rfs_listener_offer(connection->server->listener, &connection->local, &offer);
    rfs_put_offer(body, &offer);
}

static void welcome(struct rfs_connection *connection, struct rfs_client_session *session,
                    uint64_t id)
{
    uint8_t bytes[2 * sizeof(struct rfs_offer)];
    struct rfs_writer body = RFS_WRITER(bytes);

    detach(connection);
    connection->session = session;
    session->connection = connection;
    session->address = connection->peer;
    session->heard_us = rfs_now_us();
    rfs_put_u64(&body, session->entry.key);
    rfs_put_hash(&body, &connection->server->identity);
    rfs_put_u64(&body, connection->server->settings.session_timeout_us);
    put_offer(connection, &body);
    rfs_channel_send(&connection->channel, RFS_REPLY, id, &body);
}

static int join(struct rfs_connection *connection, enum rfs_message type, uint64_t id,
                struct rfs_reader *body, struct rfs_error *error)
{
    struct rfs_client_session *session;
    char export_path[PATH_MAX];
    struct rfs_secret proof;
    uint64_t earlier_id;

    rfs_get_text(body, export_path, sizeof(export_path));
    earlier_id = rfs_get_u64(body);
    rfs_get_bytes(body, proof.bytes, sizeof(proof.bytes));
    if (type != RFS_JOIN || body->failed)
        return rfs_fail_malformed(error, "request to join");
    session = resume_session(connection, earlier_id, &proof);
    if (session && body->left && (rfs_get_u8(body) & RFS_JOIN_AS_HEIR)) {
        end_links_and_leases(session);
        session->inherited_us = session->resumed_us;
        session->root.follows_symlinks = connection->channel.peer_abilities & RFS_FOLLOWS_SYMLINKS;
    }
    if (!session)
        session = create_session(connection, export_path, error);
    if (!session)
        return -error->code;
    welcome(connection, session, id);
    return 0;
}

static void received(struct rfs_channel *channel, enum rfs_message type, uint64_t id,
                     struct rfs_reader *body)
{
    struct rfs_connection *connection = RFS_OWNER(channel, struct rfs_connection, channel);
    struct rfs_error error;

    if (connection->session && type == RFS_LEAVE) {
        end_session(connection->session);
    } else if (connection->session) {
        connection->session->heard_us = rfs_now_us();
        rfs_request_take(connection->session, type, id, body);
    } else if (join(connection, type, id, body, &error)) {
        rfs_channel_send_failure(channel, id, &error);
        rfs_channel_end(channel, &error);
    }
}

static void established(struct rfs_channel *channel)
{
    (void)channel;
}

static void ended(struct rfs_channel *channel, const struct rfs_error *cause)
{
    struct rfs_connection *connection = RFS_OWNER(channel, struct rfs_connection, channel);
    struct rfs_error error = *cause;

    if (connection->session || cause->category != RFS_NETWORK) {
        rfs_error_prefix(&error, "client %s", rfs_address_text(&connection->peer).text);
        rfs_error_report(&error);
    }
    detach(connection);
    free(connection);
}

static void sweep_session(struct rfs_client_session *session, uint64_t now)
{
    uint64_t timeout_us = session->server->settings.session_timeout_us;

    if (now - session->heard_us > timeout_us) {
        if (!session->dismissed)
            rfs_log("a session on %s has been silent too long; freeing its links and files",
                    session->root.export->name);
        end_session(session);
    } else if (session->resumed_us && now - session->resumed_us > timeout_us) {
        rfs_opens_close_older(session, session->resumed_us);
        session->resumed_us = 0;
    }
}

static void drop_strangers(struct rfs_server *server, uint64_t now)
{
    RFS_LIST_EACH (&server->strangers, connection, struct rfs_connection, in_strangers) {
        if (server->stranger_count <= server->most_strangers &&
            now - connection->accepted_us < RFS_STRANGER_TIME_US)
            break;
        hang_up(connection);
    }
}

static void sweep(struct rfs_timer *timer)
{
    struct rfs_server *server = RFS_OWNER(timer, struct rfs_server, sweep);
    uint64_t now = rfs_now_us();
    /* After the server itself was stopped, its clients get time to be heard again. */
    bool was_stopped = now - timer->due_us > 2 * SWEEP_EVERY_US;

    drop_strangers(server, now);
    RFS_LIST_EACH (&server->session_list, session, struct rfs_client_session, in_server) {
        if (was_stopped)
            session->heard_us = now;
        sweep_session(session, now);
    }
    if (!rfs_list_empty(&server->session_list) || server->stranger_count)
        rfs_timer_start(server->loop, timer, now + SWEEP_EVERY_US);
}

void rfs_sessions_take_connection(struct rfs_gate *gate, int fd)
{
    struct rfs_server *server = server_of(gate);
    struct rfs_connection *connection = calloc(1, sizeof(*connection));

    if (!connection) {
        close(fd);
        return;
    }
    connection->server = server;
    connection->channel = (struct rfs_channel){ .established = established,
                                                .received = received,
                                                .ended = ended,
                                                .abilities = RFS_FOLLOWS_SYMLINKS };
    connection->channel.stream.drained = drained;
    connection->accepted_us = rfs_now_us();
    connection->local = rfs_socket_local(fd);
    connection->peer = rfs_socket_peer(fd);
    if (rfs_channel_accept(&connection->channel, server->loop, fd, &server->keyring)) {
        free(connection);
        return;
    }
    rfs_list_append(&server->strangers, &connection->in_strangers);
    server->stranger_count++;
    drop_strangers(server, connection->accepted_us);
    rfs_timer_advance(server->loop, &server->sweep, rfs_now_us() + SWEEP_EVERY_US);
}

void rfs_sessions_send_offers(struct rfs_gate *gate)
{
    RFS_LIST_EACH (&server_of(gate)->session_list, session, struct rfs_client_session, in_server) {
        uint8_t bytes[2 * sizeof(struct rfs_offer)];
        struct rfs_writer body = RFS_WRITER(bytes);

        if (!session->connection)
            continue;
        put_offer(session->connection, &body);
        rfs_client_session_send(session, RFS_NOTICE_OFFER, 0, &body);
    }
}

void rfs_sessions_init(struct rfs_server *server)
{
    server->gate = (struct rfs_gate){ server->loop, &server->memory, (uint8_t)server->settings.tos,
                                      admit, link_ended };
    server->sweep.fire = sweep;
    server->most_strangers = rfs_most_strangers();
    rfs_list_init(&server->session_list);
    rfs_list_init(&server->strangers);
}
