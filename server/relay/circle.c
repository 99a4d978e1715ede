#include "server/relay/circle.h"

#include "common/log.h"
#include "fs/client/core/observer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_CHAIN = 4096 };

/* What one server of the origin has said last. */
struct origin_chain {
    struct rfs_list in_relay;
    const struct rfs_replica *replica;
    size_t count;
    uint64_t ids[];
};

static int fail_circle(const struct rfs_relay *relay, struct rfs_error *error)
{
    return rfs_fail(error, RFS_REQUEST, ELOOP,
                    "the relay %s is in a circle: %s leads back to this server; give --relay only "
                    "servers that are nearer to the store",
                    relay->export.name, relay->export.origin);
}

static int compare_ids(const void *first, const void *second)
{
    uint64_t a = *(const uint64_t *)first;
    uint64_t b = *(const uint64_t *)second;

    return (a > b) - (a < b);
}

/* A dormant session hears of no change, and gets the chain again when it wakes. */
static bool counts(const struct origin_chain *chain)
{
    return !chain->replica->peer.session.dormant;
}

/* The ids in the origin's chains, sorted and with repeats, for the caller to free. */
static uint64_t *gather(const struct rfs_relay *relay, size_t *count)
{
    size_t room = 1;
    uint64_t *ids;

    RFS_LIST_EACH (&relay->origin_chains, chain, struct origin_chain, in_relay)
        room += chain->count;
    ids = calloc(room, sizeof(*ids));
    if (!ids)
        return NULL;
    *count = 0;
    RFS_LIST_EACH (&relay->origin_chains, chain, struct origin_chain, in_relay) {
        for (size_t i = 0; i < chain->count && counts(chain); i++)
            ids[(*count)++] = chain->ids[i];
    }
    qsort(ids, *count, sizeof(*ids), compare_ids);
    return ids;
}

/* Takes the chain's bytes over. */
static void set_chain(struct rfs_relay *relay, const struct rfs_encoder *chain)
{
    struct rfs_encoder before = relay->export.chain;

    relay->export.chain = *chain;
    if (before.data &&
        (before.used != chain->used || memcmp(before.data, chain->data, chain->used) != 0))
        relay->relays->chain_changed(relay->relays, &relay->export);
    free(before.data);
}

static void set_in_circle(struct rfs_relay *relay, bool in_circle)
{
    struct rfs_error error;

    if (in_circle == relay->in_circle)
        return;
    relay->in_circle = in_circle;
    if (!in_circle) {
        rfs_log("the relay %s is no longer in a circle", relay->export.name);
        return;
    }
    fail_circle(relay, &error);
    rfs_error_report(&error);
    relay->circle_found(relay);
}

/* Returns false without memory, and then leaves all as it was. */
static bool update(struct rfs_relay *relay)
{
    uint64_t own = relay->relays->id;
    size_t count = 0;
    uint64_t *ids = gather(relay, &count);
    struct rfs_encoder chain = { .size = rfs_min(count + 1, LONGEST_CHAIN) * sizeof(own) };
    bool in_circle = false;

    chain.data = ids ? malloc(chain.size) : NULL;
    if (!chain.data) {
        free(ids);
        return false;
    }
    rfs_put_u64(&chain, own);
    for (size_t i = 0; i < count; i++) {
        in_circle |= ids[i] == own;
        if (ids[i] != own && (i == 0 || ids[i] != ids[i - 1]) && chain.used < chain.size)
            rfs_put_u64(&chain, ids[i]);
    }
    free(ids);
    set_chain(relay, &chain);
    set_in_circle(relay, in_circle);
    return true;
}

/* Returns whether the replica had sent one. */
static bool forget_chain(struct rfs_relay *relay, const struct rfs_replica *replica)
{
    RFS_LIST_EACH (&relay->origin_chains, chain, struct origin_chain, in_relay) {
        if (chain->replica != replica)
            continue;
        rfs_list_remove(&chain->in_relay);
        free(chain);
        return true;
    }
    return false;
}

static void chain_received(struct rfs_observer *observer, const struct rfs_replica *replica,
                           struct rfs_decoder *notice)
{
    struct rfs_relay *relay = container_of(observer, struct rfs_relay, circle_observer);
    size_t count = rfs_min(notice->left / sizeof(uint64_t), LONGEST_CHAIN);
    struct origin_chain *chain = calloc(1, sizeof(*chain) + count * sizeof(uint64_t));

    if (!chain)
        return;
    chain->replica = replica;
    while (chain->count < count)
        chain->ids[chain->count++] = rfs_get_u64(notice);
    forget_chain(relay, replica);
    rfs_list_append(&relay->origin_chains, &chain->in_relay);
    update(relay);
}

static void replica_changed(struct rfs_observer *observer, const struct rfs_replica *replica)
{
    struct rfs_relay *relay = container_of(observer, struct rfs_relay, circle_observer);

    if (!replica->peer.session.up && forget_chain(relay, replica))
        update(relay);
}

int rfs_circle_start(struct rfs_relay *relay, struct rfs_error *error)
{
    static const struct rfs_observer_ops ops = { .chain_received = chain_received,
                                                 .replica_changed = replica_changed,
                                                 .replica_removed = replica_changed };

    rfs_list_init(&relay->origin_chains);
    rfs_observer_attach(&relay->circle_observer, relay->client, &ops);
    return update(relay) ? 0 : rfs_fail_memory(error);
}

void rfs_circle_stop(struct rfs_relay *relay)
{
    rfs_observer_detach(&relay->circle_observer);
    RFS_LIST_EACH (&relay->origin_chains, chain, struct origin_chain, in_relay)
        free(chain);
    free(relay->export.chain.data);
}

int rfs_circle_check(struct rfs_relay *relay, struct rfs_error *error)
{
    /* No event says that a session has gone dormant. */
    if (relay->in_circle)
        update(relay);
    return relay->in_circle ? fail_circle(relay, error) : 0;
}
