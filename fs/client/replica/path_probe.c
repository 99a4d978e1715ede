#include "fs/client/replica/path_probe.h"

#include "fs/client/replica/replica.h"

#define PATH_PROBE_EVERY_US (100 * RFS_MILLISECOND)

static bool has_cause(const struct rfs_replicas *replicas)
{
    for (size_t i = 0; i < replicas->count; i++) {
        const struct rfs_peer *peer = &replicas->each[i]->peer;
        bool has_other_paths = replicas->count > 1 || peer->session.offer.count > 1;

        if (has_other_paths && rfs_peer_needs_probing(peer))
            return true;
    }
    return false;
}

static void path_probe(struct rfs_timer *timer)
{
    struct rfs_client *client = container_of(timer, struct rfs_client, path_probe_timer);

    if (has_cause(&client->replicas)) {
        for (size_t i = 0; i < client->replicas.count; i++)
            rfs_peer_probe(&client->replicas.each[i]->peer);
    }
    if (client->fetch_count)
        rfs_path_probe_start(client);
}

void rfs_path_probe_start(struct rfs_client *client)
{
    struct rfs_timer *timer = &client->path_probe_timer;

    timer->fire = path_probe;
    if (!rfs_list_linked(&timer->in_loop))
        rfs_timer_start(client->loop, timer, rfs_now_us() + PATH_PROBE_EVERY_US);
}
