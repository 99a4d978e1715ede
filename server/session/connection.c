#include "server/session/connection.h"

#include "common/log.h"
#include "server/session/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void drained(struct rfs_stream *stream)
{
    struct rfs_connection *connection = container_of(stream, struct rfs_connection, channel.stream);

    if (connection->session)
        connection->session->root.export->backend->resume(connection->session->queue);
}

static void put_offer(const struct rfs_connection *connection, struct rfs_encoder *body)
{
    struct rfs_offer offer;

    rfs_listener_offer(connection->sessions->context->listener, &connection->local, &offer);
    rfs_put_offer(body, &offer);
}

/* Zero for a local directory. */
static struct rfs_hash upstream_of(const struct rfs_root *root)
{
    const struct rfs_hash both[] = { root->export->upstream,
                                     rfs_hash_of(root->below, strlen(root->below)) };

    return root->export->origin ? rfs_hash_of(both, sizeof(both)) : (struct rfs_hash){ 0 };
}

/* Gives the session this connection, and answers the request to join. */
static void accept_join(struct rfs_connection *connection, struct rfs_client_session *session,
                        uint64_t id)
{
    const struct rfs_hash upstream = upstream_of(&session->root);
    uint64_t drain_number = connection->sessions->drain_number;
    uint8_t bytes[2 * sizeof(struct rfs_offer)];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    rfs_client_session_attach(session, connection);
    rfs_put_u64(&body, session->entry.key);
    rfs_put_hash(&body, &session->context->identity.shared);
    rfs_put_u64(&body, session->context->config->settings.session_timeout_us);
    put_offer(connection, &body);
    rfs_put_hash(&body, &session->context->identity.own);
    rfs_put_hash(&body, &upstream);
    rfs_put_u8(&body, drain_number ? RFS_JOINED_DRAINING : 0);
    rfs_channel_send(&connection->channel, RFS_REPLY, id, &body);
    rfs_client_session_send_chain(session);
    if (drain_number)
        rfs_client_session_announce_drain(session, drain_number);
}

static int join(struct rfs_connection *connection, enum rfs_message type, uint64_t id,
                struct rfs_decoder *body, struct rfs_error *error)
{
    struct rfs_client_session *session;
    char export_path[PATH_MAX];
    struct rfs_secret proof;
    uint64_t earlier_id;
    uint8_t flags;

    rfs_get_text(body, export_path, sizeof(export_path));
    earlier_id = rfs_get_u64(body);
    rfs_get_bytes(body, proof.bytes, sizeof(proof.bytes));
    if (type != RFS_JOIN || body->failed)
        return rfs_fail_malformed(error, "request to join");
    flags = body->left ? rfs_get_u8(body) : 0;
    session =
        rfs_client_session_resume(connection->sessions, &connection->channel, earlier_id, &proof);
    if (session && flags & RFS_JOIN_AS_NEW_OWNER)
        rfs_client_session_pass_to_new_owner(session, &connection->channel);
    if (!session) {
        session = rfs_client_session_create(connection->sessions, &connection->channel, export_path,
                                            error);
        if (!session)
            return -error->code;
    }
    session->knows_drains = flags & RFS_JOIN_KNOWS_DRAINS;
    accept_join(connection, session, id);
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
        rfs_client_session_handle(connection->session, type, id, body);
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
    rfs_sessions_detach(connection);
    free(connection);
}

void rfs_connection_accept(struct rfs_gate *gate, int fd)
{
    struct rfs_sessions *sessions = container_of(gate, struct rfs_sessions, gate);
    struct rfs_connection *connection = calloc(1, sizeof(*connection));

    if (!connection) {
        close(fd);
        return;
    }
    connection->sessions = sessions;
    connection->channel =
        (struct rfs_channel){ .established = established,
                              .received = received,
                              .ended = ended,
                              .abilities = RFS_FOLLOWS_SYMLINKS | RFS_AWAITS_REMOVED_EXPORT |
                                           RFS_LEASES_RANGES };
    connection->channel.stream.drained = drained;
    connection->local = rfs_socket_local(fd);
    connection->peer = rfs_socket_peer(fd);
    if (rfs_channel_accept(&connection->channel, sessions->context->loop, fd,
                           &sessions->context->config->keyring)) {
        free(connection);
        return;
    }
    rfs_conn_limit_add(&sessions->pending_conns, &connection->pending);
}

void rfs_connections_send_offers(struct rfs_gate *gate)
{
    struct rfs_sessions *sessions = container_of(gate, struct rfs_sessions, gate);

    RFS_LIST_EACH (&sessions->all, session, struct rfs_client_session, in_sessions) {
        uint8_t bytes[2 * sizeof(struct rfs_offer)];
        struct rfs_encoder body = RFS_ENCODER(bytes);

        if (!session->connection)
            continue;
        put_offer(session->connection, &body);
        rfs_client_session_send(session, RFS_NOTICE_OFFER, 0, &body);
    }
}
