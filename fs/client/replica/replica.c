#include "fs/client/client.h"

#include "common/log.h"
#include "common/text.h"
#include "fs/client/replica/lease.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* With a server down, its replacement may be about to appear under the same name. */
#define URGENT_RESOLVE_US (2 * RFS_SECOND)
#define REAP_EVERY_US (5 * RFS_MILLISECOND)

/* One pass over all the names, which is the resolver thread's while it is under way. */
struct rfs_resolution {
    struct rfs_client *client;
    struct rfs_work work;
    bool under_way;
    struct resolved_name {
        int count; /* or -errno */
        int reported;
        struct rfs_error error;
        union rfs_address addresses[RFS_MAX_REPLICAS];
    } names[];
};

static struct rfs_replica *replica_of(struct rfs_peer *peer)
{
    return container_of(peer, struct rfs_replica, peer);
}

static void session_up(struct rfs_peer *peer, bool resumed)
{
    struct rfs_client_observer *observer = replica_of(peer)->client->observer;

    if (resumed)
        rfs_leases_resume(replica_of(peer));
    else
        rfs_leases_void(replica_of(peer));
    if (!resumed && observer)
        observer->session_joined(observer, &peer->session);
}

static void notice(struct rfs_peer *peer, enum rfs_message type, uint64_t id,
                   struct rfs_decoder *body)
{
    if (type == RFS_NOTICE_RECALL)
        rfs_leases_recall(replica_of(peer));
    if (type == RFS_NOTICE_DIGEST)
        rfs_source_handle_digest(replica_of(peer), id, body);
}

static void changed(struct rfs_peer *peer)
{
    struct rfs_client *client = replica_of(peer)->client;

    if (!peer->session.up && client->replicas.resolver)
        rfs_timer_advance(client->loop, &client->replicas.resolve_timer,
                          rfs_now_us() + URGENT_RESOLVE_US);
    rfs_client_review(client);
}

struct rfs_replica *rfs_replica_with_identity(const struct rfs_client *client,
                                              const struct rfs_hash *identity)
{
    struct rfs_replica *found = NULL;

    for (size_t i = 0; i < client->replicas.count; i++) {
        struct rfs_replica *replica = client->replicas.each[i];

        if (rfs_hash_equal(&replica->peer.session.server_identity, identity) &&
            !(found && found->peer.session.up))
            found = replica;
    }
    return found;
}

void rfs_replica_report(struct rfs_replica *replica)
{
    struct rfs_link_counters totals = { 0 };

    rfs_peer_count(&replica->peer, &totals);
    if (totals.bytes > replica->reported_bytes)
        rfs_session_notify(&replica->peer.session, RFS_REPORT,
                           totals.bytes - replica->reported_bytes);
    replica->reported_bytes = totals.bytes;
}

static void insert_in_order(struct rfs_replicas *replicas, struct rfs_replica *replica)
{
    size_t place = replicas->count++;

    for (; place > 0 && replicas->each[place - 1]->name_index > replica->name_index; place--)
        replicas->each[place] = replicas->each[place - 1];
    replicas->each[place] = replica;
}

static void add_replica(struct rfs_client *client, size_t name_index,
                        const union rfs_address *address)
{
    static const struct rfs_peer_events events = { session_up, notice, changed };
    const struct rfs_server_name *server = &client->settings->servers[name_index];
    struct rfs_replicas *replicas = &client->replicas;
    struct rfs_replica *replica = ~replicas->numbers_in_use ? calloc(1, sizeof(*replica)) : NULL;
    char name[sizeof(replica->peer.name)];

    if (!replica)
        return;
    replica->client = client;
    replica->name_index = name_index;
    replica->number = (unsigned)__builtin_ctzll(~replicas->numbers_in_use);
    replicas->numbers_in_use |= (uint64_t)1 << replica->number;
    rfs_leases_init(replica);
    rfs_text_format(name, sizeof(name), strchr(server->host, ':') ? "[%s]:%u" : "%s:%u",
                    server->host, server->port);
    rfs_peer_start(&replica->peer, &client->network, name, address, &events);
    replica->peer.quiet = replicas->quiet;
    insert_in_order(replicas, replica);
}

static void reap(struct rfs_timer *timer)
{
    struct rfs_client *client = container_of(timer, struct rfs_client, replicas.reap_timer);
    struct rfs_replicas *replicas = &client->replicas;

    RFS_LIST_EACH (&replicas->retiring, replica, struct rfs_replica, in_retiring) {
        if (!rfs_peer_stopped(&replica->peer) || replica->lease_count)
            continue;
        rfs_peer_count(&replica->peer, &replicas->retired_counters);
        rfs_peer_finish(&replica->peer);
        rfs_timer_stop(&replica->lease_timer);
        rfs_list_remove(&replica->in_retiring);
        replicas->numbers_in_use &= ~((uint64_t)1 << replica->number);
        free(replica->last_differing);
        free(replica);
    }
    if (!rfs_list_empty(&replicas->retiring))
        rfs_timer_start(client->loop, timer, rfs_now_us() + REAP_EVERY_US);
}

static void retire(struct rfs_client *client, size_t index)
{
    struct rfs_replicas *replicas = &client->replicas;
    struct rfs_replica *replica = replicas->each[index];

    for (replicas->count--; index < replicas->count; index++)
        replicas->each[index] = replicas->each[index + 1];
    rfs_list_append(&replicas->retiring, &replica->in_retiring);
    rfs_peer_stop(&replica->peer);
    rfs_leases_void(replica);
    rfs_files_forget_replica(replica);
    rfs_timer_soon(client->loop, &replicas->reap_timer);
}

static struct rfs_replica *replica_at(const struct rfs_replicas *replicas,
                                      const union rfs_address *address)
{
    for (size_t i = 0; i < replicas->count; i++) {
        if (rfs_address_equal(&replicas->each[i]->peer.session.first_address, address))
            return replicas->each[i];
    }
    return NULL;
}

static void apply_name(struct rfs_client *client, size_t name_index, struct resolved_name *name)
{
    struct rfs_replicas *replicas = &client->replicas;

    if (name->count < 0 && !name->reported && !replicas->quiet)
        rfs_error_report(&name->error);
    name->reported = name->count < 0 && !replicas->quiet;
    if (name->count < 0)
        return;
    for (size_t i = 0; i < replicas->count; i++)
        replicas->each[i]->unlisted |= replicas->each[i]->name_index == name_index;
    for (int i = 0; i < name->count; i++) {
        struct rfs_replica *known = replica_at(replicas, &name->addresses[i]);

        if (known)
            known->unlisted = false;
        else
            add_replica(client, name_index, &name->addresses[i]);
    }
}

/* A server that has left its name is kept while it answers: it may have files open for us. */
static void resolution_done(struct rfs_work *work)
{
    struct rfs_resolution *resolution = container_of(work, struct rfs_resolution, work);
    struct rfs_client *client = resolution->client;
    struct rfs_replicas *replicas = &client->replicas;

    resolution->under_way = false;
    if (client->stopping)
        return;
    for (size_t i = 0; i < client->settings->server_count; i++)
        apply_name(client, i, &resolution->names[i]);
    for (size_t i = replicas->count; i-- > 0;) {
        const struct rfs_peer *peer = &replicas->each[i]->peer;

        if (!replicas->each[i]->unlisted || peer->session.up)
            continue;
        rfs_log("%s no longer resolves to %s; forgetting that server", peer->name,
                rfs_address_text(&peer->session.first_address).text);
        retire(client, i);
    }
    if (replicas->resolver)
        rfs_timer_advance(client->loop, &replicas->resolve_timer,
                          rfs_now_us() + client->settings->resolve_interval_us);
}

static void resolve_names(struct rfs_work *work)
{
    struct rfs_resolution *resolution = container_of(work, struct rfs_resolution, work);
    const struct rfs_client_settings *settings = resolution->client->settings;

    for (size_t i = 0; i < settings->server_count; i++) {
        struct resolved_name *name = &resolution->names[i];

        name->count = rfs_address_resolve(settings->servers[i].host, settings->servers[i].port,
                                          name->addresses, RFS_MAX_REPLICAS, &name->error);
    }
}

static void resolve_again(struct rfs_timer *timer)
{
    struct rfs_replicas *replicas = container_of(timer, struct rfs_replicas, resolve_timer);

    if (replicas->resolution->under_way)
        return;
    replicas->resolution->under_way = true;
    rfs_workqueue_submit(replicas->resolver, &replicas->resolution->work);
}

static bool has_host_names(const struct rfs_client_settings *settings)
{
    for (size_t i = 0; i < settings->server_count; i++) {
        if (!rfs_host_is_numeric(settings->servers[i].host))
            return true;
    }
    return false;
}

int rfs_replicas_start(struct rfs_client *client, struct rfs_error *error)
{
    struct rfs_replicas *replicas = &client->replicas;
    struct rfs_resolution *resolution = calloc(
        1, sizeof(*resolution) + client->settings->server_count * sizeof(struct resolved_name));

    if (!resolution)
        return rfs_fail_memory(error);
    resolution->client = client;
    resolution->work = (struct rfs_work){ .run = resolve_names, .done = resolution_done };
    replicas->resolution = resolution;
    replicas->quiet = true;
    replicas->resolve_timer.fire = resolve_again;
    replicas->reap_timer.fire = reap;
    rfs_list_init(&replicas->retiring);
    if (has_host_names(client->settings) &&
        rfs_workqueue_create(client->loop, "resolver", 1, &replicas->resolver))
        return rfs_fail(error, RFS_RESOURCE, EAGAIN, "cannot start the resolver's thread");
    resolve_names(&resolution->work);
    resolution_done(&resolution->work);
    if (replicas->count)
        return 0;
    *error = resolution->names[0].error;
    return error->code ? -error->code : rfs_fail_memory(error);
}

void rfs_replicas_speak_up(struct rfs_client *client)
{
    struct rfs_replicas *replicas = &client->replicas;

    replicas->quiet = false;
    for (size_t i = 0; i < replicas->count; i++)
        replicas->each[i]->peer.quiet = false;
    if (replicas->resolver)
        rfs_timer_advance(client->loop, &replicas->resolve_timer, rfs_now_us() + URGENT_RESOLVE_US);
}

void rfs_replicas_stop(struct rfs_client *client)
{
    struct rfs_replicas *replicas = &client->replicas;

    if (!replicas->resolution)
        return;
    while (replicas->count)
        retire(client, replicas->count - 1);
    if (replicas->resolver)
        rfs_workqueue_destroy(replicas->resolver);
    replicas->resolver = NULL;
    rfs_timer_stop(&replicas->resolve_timer);
    while (!rfs_list_empty(&replicas->retiring))
        rfs_loop_turn(client->loop);
    rfs_timer_stop(&replicas->reap_timer);
    free(replicas->resolution);
}
