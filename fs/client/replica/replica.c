#include "fs/client/replica/replica.h"

#include "common/log.h"
#include "common/text.h"
#include "fs/client/core/context.h"
#include "fs/client/replica/group.h"
#include "transport/client/identity.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#define REAP_EVERY_US (5 * RFS_MILLISECOND)

static void count_staying(struct rfs_replicas *replicas)
{
    size_t staying = 0;

    for (size_t i = 0; i < replicas->count; i++)
        staying += rfs_replica_stays(replicas->each[i]);
    if (staying != replicas->staying)
        replicas->changed_us = rfs_now_us();
    replicas->staying = staying;
}

bool rfs_replica_is_avoided(const struct rfs_replica *replica)
{
    return replica->peer.session.draining && replica->client->replicas->staying;
}

static void note_drain(struct rfs_replica *replica, uint64_t number)
{
    bool draining = replica->peer.session.draining;

    if (!draining && !replica->drain.logged)
        return;
    if (draining != replica->drain.logged)
        rfs_log_sparingly(draining ? "%s (%s) is draining, so other servers go first"
                                   : "%s (%s) is in service again",
                          replica->peer.name,
                          rfs_address_text(&replica->peer.session.first_address).text);
    free(replica->drain.only_name);
    replica->drain = (struct rfs_replica_drain){ .logged = draining, .number = number };
    replica->client->replicas->changed_us = rfs_now_us();
    count_staying(replica->client->replicas);
    RFS_RAISE(replica->client, drain_changed, replica);
}

static void session_up(struct rfs_peer *peer, bool resumed)
{
    struct rfs_replica *replica = container_of(peer, struct rfs_replica, peer);
    struct rfs_replicas *replicas = replica->client->replicas;

    replica->ranking_key = rfs_hash_key(rfs_session_true_identity(&peer->session));
    rfs_group_join(replica);
    note_drain(replica, 0);
    if (resumed) {
        rfs_leases_resume(&replica->leases);
        return;
    }
    for (size_t i = 0; i < replicas->count; i++) {
        if (replicas->each[i] != replica)
            rfs_session_settle_identity(&peer->session, &replicas->each[i]->peer.session);
    }
    rfs_replicas_note_former(
        replicas,
        &(struct rfs_former_server){ .identity = peer->session.server_identity,
                                     .address = rfs_address_text(&peer->session.first_address) });
    rfs_leases_void(&replica->leases);
    RFS_RAISE(replica->client, session_joined, &peer->session);
}

static void handle_notice(struct rfs_peer *peer, enum rfs_message type, uint64_t id,
                          struct rfs_decoder *body)
{
    struct rfs_replica *replica = container_of(peer, struct rfs_replica, peer);

    if (type == RFS_NOTICE_GRANTS)
        rfs_leases_handle_grants(&replica->leases, body);
    if (type == RFS_NOTICE_DRAIN)
        note_drain(replica, id);
    if (type == RFS_NOTICE_RECALL)
        rfs_leases_recall(&replica->leases);
    if (type == RFS_NOTICE_WAITING) {
        replica->disk.waiting_us = rfs_now_us();
        replica->disk.is_cut_off = body->left && rfs_get_u8(body) & RFS_WAITING_CUT_OFF;
    }
    if (type == RFS_NOTICE_CHAIN)
        RFS_RAISE(replica->client, chain_received, replica, body);
    if (type == RFS_NOTICE_DIGEST)
        RFS_RAISE(replica->client, digest_received, replica, id, body);
}

static void compare_peers(const struct rfs_replicas *replicas)
{
    struct rfs_peer *peers[RFS_MAX_REPLICAS];

    for (size_t i = 0; i < replicas->count; i++)
        peers[i] = &replicas->each[i]->peer;
    rfs_peers_compare(peers, replicas->count);
}

static void peer_changed(struct rfs_peer *peer)
{
    struct rfs_replica *replica = container_of(peer, struct rfs_replica, peer);

    count_staying(replica->client->replicas);
    compare_peers(replica->client->replicas);
    RFS_RAISE(replica->client, replica_changed, replica);
}

void rfs_replica_array_insert(struct rfs_replica **array, size_t count, size_t place,
                              struct rfs_replica *replica)
{
    assert(count < RFS_MAX_REPLICAS && place <= count);
    for (; count > place; count--)
        array[count] = array[count - 1];
    array[place] = replica;
}

size_t rfs_replica_array_remove(struct rfs_replica **array, size_t count,
                                const struct rfs_replica *replica)
{
    size_t place = 0;

    while (array[place] != replica)
        place++;
    assert(place < count);
    for (size_t i = place; i + 1 < count; i++)
        array[i] = array[i + 1];
    return place;
}

static void insert_by_name(struct rfs_replica **array, size_t count, struct rfs_replica *replica)
{
    size_t place = count;

    while (place > 0 && array[place - 1]->name_index > replica->name_index)
        place--;
    rfs_replica_array_insert(array, count, place, replica);
}

void rfs_replicas_add(struct rfs_replicas *replicas, size_t name_index,
                      const union rfs_address *address)
{
    static const struct rfs_peer_events events = { session_up, handle_notice, peer_changed };
    struct rfs_client *client = replicas->client;
    const struct rfs_server_name *server = &client->settings->servers[name_index];
    bool *unused = memchr(replicas->numbers_in_use, false, sizeof(replicas->numbers_in_use));
    struct rfs_replica *replica = unused ? calloc(1, sizeof(*replica)) : NULL;
    char name[sizeof(replica->peer.name)];

    if (!replica)
        return;
    replica->client = client;
    replica->name_index = name_index;
    replica->number = (unsigned)(unused - replicas->numbers_in_use);
    *unused = true;
    rfs_list_init(&replica->disk.probes);
    rfs_leases_init(&replica->leases, client->loop, &replica->peer, &client->account.leases);
    rfs_text_format(name, sizeof(name), strchr(server->host, ':') ? "[%s]:%u" : "%s:%u",
                    server->host, server->port);
    rfs_peer_start(&replica->peer, &client->network, name, address, &events);
    replica->peer.quiet = replicas->quiet;

    insert_by_name(replicas->each, replicas->count, replica);
    insert_by_name(replicas->for_names, replicas->count++, replica);
}

static void note_departed_relay(struct rfs_replicas *replicas, const struct rfs_hash *identity)
{
    for (size_t i = 0; i < RFS_COUNT_OF(replicas->former); i++)
        replicas->former[i].is_departed_relay |=
            rfs_hash_equal(&replicas->former[i].identity, identity);
}

void rfs_replicas_remove(struct rfs_replicas *replicas, size_t index)
{
    struct rfs_replica *replica;

    assert(index < replicas->count);
    replica = replicas->each[index];
    rfs_replica_array_remove(replicas->each, replicas->count, replica);
    rfs_replica_array_remove(replicas->for_names, replicas->count--, replica);
    replicas->relay_count -= replica->rank != 0;
    if (rfs_replica_is_relay(replica))
        note_departed_relay(replicas, &replica->peer.session.server_identity);
    rfs_list_append(&replicas->removed, &replica->in_removed);
    rfs_peer_stop(&replica->peer);
    rfs_leases_void(&replica->leases);
    count_staying(replicas);
    RFS_RAISE(replicas->client, replica_removed, replica);
    rfs_timer_soon(replicas->client->loop, &replicas->reap_timer);
}

static void reap_removed(struct rfs_timer *timer)
{
    struct rfs_replicas *replicas = container_of(timer, struct rfs_replicas, reap_timer);

    RFS_LIST_EACH (&replicas->removed, replica, struct rfs_replica, in_removed) {
        if (!rfs_peer_stopped(&replica->peer) || replica->leases.count)
            continue;
        rfs_peer_count(&replica->peer, &replicas->removed_counters);
        rfs_peer_finish(&replica->peer);
        rfs_leases_finish(&replica->leases);
        rfs_list_remove(&replica->in_removed);
        replicas->numbers_in_use[replica->number] = false;
        free(replica->drain.only_name);
        free(replica->last_differing);
        free(replica);
    }
    if (!rfs_list_empty(&replicas->removed))
        rfs_timer_start(replicas->client->loop, timer, rfs_now_us() + REAP_EVERY_US);
}

struct rfs_replica *rfs_replica_with_identity(const struct rfs_replicas *replicas,
                                              const struct rfs_hash *identity)
{
    struct rfs_replica *found = NULL;

    for (size_t i = 0; i < replicas->count; i++) {
        struct rfs_replica *replica = replicas->each[i];

        if (rfs_hash_equal(&replica->peer.session.server_identity, identity) &&
            !(found && found->peer.session.up))
            found = replica;
    }
    return found;
}

static const struct rfs_former_server *find_former(const struct rfs_replicas *replicas,
                                                   const struct rfs_hash *identity)
{
    for (size_t i = 0; i < rfs_min(replicas->former_count, RFS_COUNT_OF(replicas->former)); i++) {
        if (rfs_hash_equal(&replicas->former[i].identity, identity))
            return &replicas->former[i];
    }
    return NULL;
}

void rfs_replicas_note_former(struct rfs_replicas *replicas, const struct rfs_former_server *server)
{
    if (!find_former(replicas, &server->identity))
        replicas->former[replicas->former_count++ % RFS_COUNT_OF(replicas->former)] = *server;
}

struct rfs_replica *rfs_replica_in_place_of(const struct rfs_replicas *replicas,
                                            const struct rfs_hash *identity)
{
    const struct rfs_former_server *former =
        rfs_replica_with_identity(replicas, identity) ? NULL : find_former(replicas, identity);

    for (size_t i = 0; former && i < replicas->count; i++) {
        const struct rfs_session *session = &replicas->each[i]->peer.session;

        if (rfs_hash_known(&session->server_identity) &&
            strcmp(rfs_address_text(&session->first_address).text, former->address.text) == 0)
            return replicas->each[i];
    }
    return NULL;
}

bool rfs_replicas_may_include(const struct rfs_replicas *replicas, const struct rfs_hash *identity)
{
    const struct rfs_former_server *former;

    if (rfs_replica_with_identity(replicas, identity))
        return true;
    former = find_former(replicas, identity);
    if (former && former->is_departed_relay)
        return false;
    return (replicas->unresolved || rfs_replica_with_identity(replicas, &(struct rfs_hash){ 0 })) &&
           !rfs_replica_in_place_of(replicas, identity);
}

bool rfs_replicas_any_up(const struct rfs_replicas *replicas)
{
    for (size_t i = 0; i < replicas->count; i++) {
        if (replicas->each[i]->peer.session.up)
            return true;
    }
    return false;
}

bool rfs_replicas_all_up(const struct rfs_replicas *replicas)
{
    for (size_t i = 0; i < replicas->count; i++) {
        if (!replicas->each[i]->peer.session.up)
            return false;
    }
    return true;
}

bool rfs_replicas_have_many_stores(const struct rfs_replicas *replicas)
{
    return replicas->count - replicas->relay_count > RFS_FEW_STORES;
}

bool rfs_replicas_are_connecting(const struct rfs_replicas *replicas, bool again)
{
    for (size_t i = 0; i < replicas->count; i++) {
        const struct rfs_session *session = &replicas->each[i]->peer.session;

        if (rfs_session_is_connecting(session) && (session->up_since_us != 0) == again)
            return true;
    }
    return false;
}

struct rfs_replica *rfs_lease_replica(const struct rfs_lease *lease)
{
    return container_of(lease->leases, struct rfs_replica, leases);
}

bool rfs_replicas_have_path(const struct rfs_replicas *replicas)
{
    for (size_t i = 0; i < replicas->count; i++) {
        if (replicas->each[i]->peer.has_path)
            return true;
    }
    return false;
}

void rfs_replicas_probe_paths(struct rfs_replicas *replicas)
{
    bool needed = false;

    compare_peers(replicas);
    for (size_t i = 0; i < replicas->count && !needed; i++) {
        const struct rfs_peer *peer = &replicas->each[i]->peer;
        bool has_other_paths = replicas->count > 1 || peer->session.offer.count > 1;

        needed = has_other_paths && rfs_peer_needs_probing(peer);
    }
    for (size_t i = 0; i < replicas->count && needed; i++)
        rfs_peer_probe(&replicas->each[i]->peer);
}

void rfs_replicas_start_logging(struct rfs_replicas *replicas)
{
    replicas->quiet = false;
    for (size_t i = 0; i < replicas->count; i++)
        replicas->each[i]->peer.quiet = false;
}

void rfs_replicas_init(struct rfs_replicas *replicas, struct rfs_client *client)
{
    struct utsname host = { 0 };
    struct rfs_hash hash;

    uname(&host);
    hash = rfs_hash_of(host.nodename, strlen(host.nodename));
    replicas->client = client;
    replicas->host_key = rfs_hash_key(&hash);
    replicas->reap_timer.fire = reap_removed;
    replicas->quiet = true;
    rfs_list_init(&replicas->removed);
}

void rfs_replicas_finish(struct rfs_replicas *replicas)
{
    assert(replicas->count == 0);
    while (!rfs_list_empty(&replicas->removed))
        rfs_loop_turn(replicas->client->loop);
    rfs_timer_stop(&replicas->reap_timer);
}
