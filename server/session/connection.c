/* Control connections: from the handshake, as pending connections, until they have joined a session
 * and end.
 */
#include "server/session/session.h"

#include "common/log.h"
#include "transport/server/classifier.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

struct rfs_connection {
    struct rfs_server *server;
    struct rfs_channel channel;
    struct rfs_client_session *session; /* NULL for a pending connection */
    struct rfs_limited_conn pending;
    union rfs_address local;
    union rfs_address peer;
};

void rfs_client_session_send(struct rfs_client_session *session, enum rfs_message type, uint64_t id,
                             const struct rfs_encoder *body)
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
    struct rfs_connection *connection = container_of(stream, struct rfs_connection, channel.stream);

    if (connection->session)
        rfs_requests_start(connection->session);
}

/* Parts the connection from its session, or from the pending connections. */
static void detach(struct rfs_connection *connection)
{
    struct rfs_client_session *session = connection->session;

    rfs_conn_limit_remove(&connection->server->pending_conns, &connection->pending);
    connection->session = NULL;
    if (!session)
        return;
    session->connection = NULL;
    rfs_lease_holder_drop(&session->holder, false);
    rfs_requests_drop(session);
}

void rfs_connection_disconnect(struct rfs_connection *connection)
{
    detach(connection);
    rfs_stream_fail(&connection->channel.stream, ECONNABORTED);
}

static void put_offer(const struct rfs_connection *connection, struct rfs_encoder *body)
{
    struct rfs_offer offer;

    rfs_listener_offer(connection->server->listener, &connection->local, &offer);
    rfs_put_offer(body, &offer);
}

static void welcome(struct rfs_connection *connection, struct rfs_client_session *session,
                    uint64_t id)
{
    uint8_t bytes[2 * sizeof(struct rfs_offer)];
    struct rfs_encoder body = RFS_ENCODER(bytes);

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
                struct rfs_decoder *body, struct rfs_error *error)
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
    session =
        rfs_client_session_resume(connection->server, &connection->channel, earlier_id, &proof);
    if (session && body->left && (rfs_get_u8(body) & RFS_JOIN_AS_NEW_OWNER))
        rfs_client_session_pass_to_new_owner(session, &connection->channel);
    if (!session)
        session =
            rfs_client_session_create(connection->server, &connection->channel, export_path, error);
    if (!session)
        return -error->code;
    welcome(connection, session, id);
    return 0;
}

static void received(struct rfs_channel *channel, enum rfs_message type, uint64_t id,
                     struct rfs_decoder *body)
{
    struct rfs_connection *connection = container_of(channel, struct rfs_connection, channel);
    struct rfs_error error;

    if (connection->session && type == RFS_LEAVE) {
        rfs_client_session_end(connection->session);
    } else if (connection->session) {
        connection->session->heard_us = rfs_now_us();
        rfs_request_handle(connection->session, type, id, body);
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
    struct rfs_connection *connection = container_of(channel, struct rfs_connection, channel);
    struct rfs_error error = *cause;

    if (connection->session || cause->category != RFS_NETWORK) {
        rfs_error_prefix(&error, "client %s", rfs_address_text(&connection->peer).text);
        rfs_error_report(&error);
    }
    detach(connection);
    free(connection);
}

static void evict(struct rfs_conn_limit *limit, struct rfs_limited_conn *conn)
{
    (void)limit;
    rfs_connection_disconnect(container_of(conn, struct rfs_connection, pending));
}

void rfs_sessions_accept(struct rfs_gate *gate, int fd)
{
    struct rfs_server *server = container_of(gate, struct rfs_server, gate);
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
    connection->local = rfs_socket_local(fd);
    connection->peer = rfs_socket_peer(fd);
    if (rfs_channel_accept(&connection->channel, server->loop, fd, &server->keyring)) {
        free(connection);
        return;
    }
    rfs_conn_limit_add(&server->pending_conns, &connection->pending);
}

void rfs_sessions_send_offers(struct rfs_gate *gate)
{
    struct rfs_server *server = container_of(gate, struct rfs_server, gate);

    RFS_LIST_EACH (&server->session_list, session, struct rfs_client_session, in_server) {
        uint8_t bytes[2 * sizeof(struct rfs_offer)];
        struct rfs_encoder body = RFS_ENCODER(bytes);

        if (!session->connection)
            continue;
        put_offer(session->connection, &body);
        rfs_client_session_send(session, RFS_NOTICE_OFFER, 0, &body);
    }
}

bool rfs_connection_has_lost_its_key(const struct rfs_connection *connection)
{
    return !connection->channel.expected &&
           !rfs_keyring_holds(&connection->server->keyring, &connection->channel.key);
}

void rfs_pending_conns_review(struct rfs_server *server)
{
    RFS_LIST_EACH (&server->pending_conns.conns, connection, struct rfs_connection,
                   pending.in_limit) {
        if (rfs_connection_has_lost_its_key(connection))
            rfs_connection_disconnect(connection);
    }
}

void rfs_connections_init(struct rfs_server *server)
{
    rfs_pending_conns_init(&server->pending_conns, server->loop, evict);
}
