#include "server/relay/origin.h"

#include "fs/client/fill/caching.h"
#include "fs/client/names/inode.h"
#include "fs/client/names/model.h"
#include "transport/client/identity.h"

#include <errno.h>

/* The client's sources count their handles up from zero, and its probes from 2^63. */
#define FIRST_HANDLE ((uint64_t)1 << 62)
#define SILENT_AFTER_US (500 * RFS_MILLISECOND)

bool rfs_origin_answers(const struct rfs_relay *relay)
{
    const struct rfs_replicas *replicas = rfs_client_replicas(relay->client);

    for (size_t i = 0; i < replicas->count; i++) {
        const struct rfs_session *session = &replicas->each[i]->peer.session;

        if (session->up && !rfs_session_is_silent(session, SILENT_AFTER_US))
            return true;
    }
    return false;
}

bool rfs_relay_is_mute(const struct rfs_relay *relay)
{
    return !rfs_client_has_session(relay->client) && !relay->settings.start_offline;
}

bool rfs_relay_awaits_cache(const struct rfs_relay *relay)
{
    const struct rfs_error *obstacle = rfs_caching_obstacle(relay->client);

    return obstacle && obstacle->code == EINPROGRESS &&
           rfs_list_linked(&relay->cache_patience.in_loop);
}

static struct rfs_hash qualify(const struct rfs_hash *store, const struct rfs_hash *hash)
{
    return rfs_hash_known(hash) ? rfs_hash_xor(store, hash) : *hash;
}

struct rfs_hash rfs_origin_translate(const struct rfs_replica *replica, const struct rfs_hash *hash)
{
    return rfs_replica_is_relay(replica)
               ? *hash
               : qualify(rfs_session_true_identity(&replica->peer.session), hash);
}

static struct rfs_hash translate(const struct rfs_relay *relay, const struct rfs_hash *server,
                                 const struct rfs_hash *hash)
{
    const struct rfs_replica *replica =
        rfs_replica_with_identity(rfs_client_replicas(relay->client), server);

    return replica ? rfs_origin_translate(replica, hash) : qualify(server, hash);
}

struct rfs_hash rfs_origin_version(const struct rfs_relay *relay, const struct rfs_node *node)
{
    return translate(relay, &node->server, &node->attributes.version);
}

static struct rfs_hash show_inode(const struct rfs_relay *relay, const struct rfs_hash *server,
                                  const struct rfs_hash *inode)
{
    const struct rfs_replica *replica =
        rfs_replica_with_identity(rfs_client_replicas(relay->client), server);

    if (replica && rfs_replica_is_relay(replica))
        return *inode;
    return rfs_inode_on_store(replica ? rfs_session_true_identity(&replica->peer.session) : server,
                              inode);
}

struct rfs_attributes rfs_origin_show(const struct rfs_relay *relay, const struct rfs_node *node)
{
    const struct rfs_model *model = node->directory ? node->directory->model : NULL;
    struct rfs_attributes attributes = node->attributes;

    attributes.inode = model && model->files
                           ? show_inode(relay, &model->files->server, &model->files->inode)
                           : show_inode(relay, &node->server, &attributes.inode);
    attributes.version = rfs_hash_known(&node->named.server)
                             ? translate(relay, &node->named.server, &node->named.version)
                             : rfs_origin_version(relay, node);
    return attributes;
}

struct rfs_attributes rfs_origin_show_entry(const struct rfs_relay *relay,
                                            const struct rfs_lookup_result *entry)
{
    struct rfs_attributes attributes = entry->attributes;

    attributes.inode = show_inode(relay, &entry->server, &attributes.inode);
    attributes.version = translate(relay, &entry->server, &attributes.version);
    return attributes;
}

uint64_t rfs_origin_open(struct rfs_relay *relay, struct rfs_replica *replica,
                         struct rfs_call *call, const struct rfs_hash *version, uint32_t flags,
                         const char *path)
{
    const struct rfs_hash theirs = rfs_origin_translate(replica, version);
    struct rfs_remote_file remote;

    rfs_remote_file_init(&remote, &replica->leases, FIRST_HANDLE + relay->last_handle++, NULL);
    rfs_remote_file_open(&remote, call, &theirs, flags, path, NULL);
    return remote.handle;
}
