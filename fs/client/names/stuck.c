#include "fs/client/names/stuck.h"

#include "fs/client/core/context.h"

#include <errno.h>
#include <stdlib.h>

/* Each probe occupies one of its server's disk threads, and every look-up scans them. */
enum { MAX_PROBES = 2 * RFS_MAX_REPLICAS };

struct probe {
    struct rfs_node *directory;
    uint64_t replica; /* its bit */
    struct rfs_call call;
    struct rfs_list in_all;
};

int rfs_call_with_path(struct rfs_session *session, struct rfs_call *call, enum rfs_message type,
                       const struct rfs_node *directory, const char *name,
                       const struct rfs_encoder *more)
{
    uint8_t bytes[PATH_MAX + 64];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    char path[PATH_MAX];

    if (rfs_node_path(directory, name, path))
        return -ENAMETOOLONG;
    rfs_put_text(&body, path);
    if (more)
        rfs_put_bytes(&body, more->data, more->used);
    rfs_session_call(session, call, type, &body);
    return 0;
}

static void answered(struct rfs_call *call, struct rfs_decoder *reply,
                     const struct rfs_error *error)
{
    struct probe *probe = container_of(call, struct probe, call);

    (void)reply;
    (void)error;
    rfs_list_remove(&probe->in_all);
    probe->directory->client->probes->count--;
    rfs_node_put(probe->directory, 1);
    free(probe);
}

uint64_t rfs_working_replicas(const struct rfs_node *directory)
{
    return rfs_replicas_up(directory->client->replicas) & ~rfs_stuck_replicas(directory);
}

void rfs_stuck_probe(struct rfs_node *directory, struct rfs_replica *replica)
{
    struct rfs_stuck_probes *probes = directory->client->probes;
    struct probe *probe;

    if (!replica->peer.session.up || probes->count == MAX_PROBES ||
        rfs_stuck_replicas(directory) & rfs_replica_bit(replica))
        return;
    probe = malloc(sizeof(*probe));
    if (!probe)
        return;
    *probe = (struct probe){ directory, rfs_replica_bit(replica), .call.done = answered };
    if (rfs_call_with_path(&replica->peer.session, &probe->call, RFS_LOOKUP, directory, NULL,
                           NULL)) {
        free(probe);
        return;
    }
    rfs_node_get(directory);
    rfs_list_append(&probes->all, &probe->in_all);
    probes->count++;
}

uint64_t rfs_stuck_replicas(const struct rfs_node *directory)
{
    uint64_t stuck = 0;

    RFS_LIST_EACH (&directory->client->probes->all, probe, struct probe, in_all) {
        for (const struct rfs_node *node = directory; node; node = node->parent)
            stuck |= node == probe->directory ? probe->replica : 0;
    }
    return stuck;
}

void rfs_stuck_init(struct rfs_stuck_probes *probes)
{
    rfs_list_init(&probes->all);
}
