#include "server/session/session.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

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

void rfs_client_session_send_chain(struct rfs_client_session *session)
{
    const struct rfs_export *export = session->root.export;

    if (export->origin)
        rfs_client_session_send(session, RFS_NOTICE_CHAIN, 0, &export->chain);
}

void rfs_client_session_announce_drain(struct rfs_client_session *session, uint64_t number)
{
    free(session->departure.path);
    session->departure = (struct rfs_departure){ .number = number, .told_us = rfs_now_us() };
    if (session->knows_drains)
        rfs_client_session_send(session, RFS_NOTICE_DRAIN, number, NULL);
}

void rfs_client_session_take_report(struct rfs_client_session *session, uint64_t number,
                                    struct rfs_decoder *body)
{
    struct rfs_departure *departure = &session->departure;
    uint8_t flags = rfs_get_u8(body);
    char path[PATH_MAX];

    rfs_get_text(body, path, sizeof(path));
    if (body->failed || !number || number != departure->number)
        return;
    free(departure->path);
    departure->path = strdup(path);
    departure->flags = flags;
    departure->reported = true;
}

void rfs_client_session_take_key_report(struct rfs_client_session *session,
                                        struct rfs_decoder *body)
{
    const struct rfs_keyring *keyring = &session->context->config->keyring;
    struct rfs_secret proof;

    rfs_get_bytes(body, proof.bytes, sizeof(proof.bytes));
    if (body->failed)
        return;
    session->last_proved = (struct rfs_secret){ 0 };
    for (size_t i = 0; i < keyring->count; i++) {
        const struct rfs_secret wanted = rfs_secret_derive(
            &keyring->keys[i], "key report", &session->connection->channel.transcript);

        if (rfs_secret_equal(&proof, &wanted))
            session->last_proved = keyring->keys[i];
    }
}

void rfs_client_session_free_if_done(struct rfs_client_session *session)
{
    if (!session->ended || session->requests)
        return;
    assert(!session->connection && session->opens.count == 0 && session->holder.slots_held == 0);
    rfs_timer_stop(&session->vacant_retry);
    rfs_timer_stop(&session->waiting_notice);
    session->root.export->backend->destroy_queue(session->queue);
    rfs_export_put(session->root.export);
    free(session->departure.path);
    free(session->root.below);
    free(session);
}
