#include "server/relay/seek.h"

#include "common/text.h"

#include <stdlib.h>
#include <string.h>

struct rfs_seek_call {
    struct rfs_call call;
    struct rfs_seek *seek;
    struct rfs_replica *replica;
    uint64_t handle;
};

void rfs_seek_cancel(struct rfs_seek *seek)
{
    if (!seek->calls)
        return;
    for (size_t i = 0; i < seek->count; i++) {
        struct rfs_session *session = seek->calls[i].call.session;

        rfs_call_cancel(&seek->calls[i].call);
        if (session)
            rfs_session_notify(session, RFS_CLOSE, seek->calls[i].handle);
    }
    free(seek->calls);
    seek->calls = NULL;
    rfs_node_put(seek->parent, 1);
}

/* NULL unless the server has opened the version, and not what is at the path. */
static struct rfs_node *node_in(const struct rfs_seek_call *asked, struct rfs_decoder *reply)
{
    const struct rfs_seek *seek = asked->seek;
    struct rfs_lookup_result seen = { .server = asked->replica->peer.session.server_identity };
    struct rfs_hash version;

    rfs_get_lookup_result(reply, &seen);
    version = rfs_origin_translate(asked->replica, &seen.attributes.version);
    if (reply->failed || !S_ISREG(seen.attributes.mode) ||
        !rfs_hash_equal(&version, &seek->version))
        return NULL;
    memcpy(seen.name, seek->name, sizeof(seen.name));
    return rfs_node_create_disowned(seek->parent, &seen);
}

static void answered(struct rfs_call *call, struct rfs_decoder *reply,
                     const struct rfs_error *error)
{
    const struct rfs_seek_call asked = *container_of(call, struct rfs_seek_call, call);
    struct rfs_node *node = error ? NULL : node_in(&asked, reply);

    if (--asked.seek->unanswered == 0 || node) {
        rfs_seek_cancel(asked.seek);
        asked.seek->done(asked.seek, node, asked.replica);
    }
    rfs_session_notify(&asked.replica->peer.session, RFS_CLOSE, asked.handle);
}

/* A relay seeks the version at its own origin, so two of a group will do. */
static bool has_asked_its_group(const struct rfs_seek *seek, const struct rfs_replica *replica)
{
    size_t asked = 0;

    for (size_t i = 0; i < seek->count && rfs_replica_is_relay(replica); i++)
        asked += rfs_hash_equal(&seek->calls[i].replica->peer.session.upstream,
                                &replica->peer.session.upstream);
    return asked >= 2;
}

bool rfs_seek_start(struct rfs_seek *seek, struct rfs_relay *relay, const struct rfs_hash *version,
                    struct rfs_node *parent, const char *name)
{
    const struct rfs_replicas *replicas = rfs_client_replicas(relay->client);
    char path[PATH_MAX];

    if (!rfs_replicas_any_up(replicas) || !rfs_name_valid(name) ||
        !rfs_text_format(seek->name, sizeof(seek->name), "%s", name) ||
        rfs_node_path(parent, name, path))
        return false;
    seek->calls = calloc(replicas->count, sizeof(*seek->calls));
    if (!seek->calls)
        return false;
    seek->version = *version;
    seek->parent = rfs_node_get(parent);
    seek->count = 0;
    for (size_t i = 0; i < replicas->count; i++) {
        struct rfs_replica *replica = replicas->each[i];
        struct rfs_seek_call *asked = &seek->calls[seek->count];

        if (!replica->peer.session.up || has_asked_its_group(seek, replica))
            continue;
        *asked = (struct rfs_seek_call){ .call.done = answered, .seek = seek, .replica = replica };
        asked->handle = rfs_origin_open(relay, replica, &asked->call, version, 0, path);
        seek->count++;
    }
    seek->unanswered = seek->count;
    return true;
}
