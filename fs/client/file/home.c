#include "fs/client/file/home.h"

#include "common/units.h"
#include "fs/client/core/context.h"
#include "fs/client/file/comparison.h"
#include "fs/client/file/source_health.h"
#include "transport/client/identity.h"

#include <errno.h>

/* A store is passed over while it is this much slower than the next. What was measured is
 * forgotten after a while, which gives it another try. */
#define SLOW_FACTOR 4
#define SLOW_MARGIN_US (10 * RFS_MILLISECOND)
#define LATENCY_MEMORY_US (500 * RFS_MILLISECOND)
#define IDLE_SOURCE_US (15 * RFS_SECOND)

enum { HOLDERS = 2 };
/* A prime, so that any step visits all levels. */
enum { RUN_LENGTH = 61 };

/* An extent's place in its file, which is cut into runs of RUN_LENGTH extents. */
struct place {
    uint64_t run_key;
    uint64_t index; /* in the run */
};

static struct place place_of(const struct rfs_file *file, uint64_t extent)
{
    return (struct place){ rfs_mix(file->ranking_key + extent / RUN_LENGTH), extent % RUN_LENGTH };
}

/* A rollout is as slow as its busiest relay. So the scores are stratified: in each run a replica
 * has each level once, in an order of its own. That halves the variance of its share. */
static uint64_t affinity(struct place place, const struct rfs_replica *replica)
{
    uint64_t hash = rfs_mix(place.run_key ^ replica->ranking_key);
    uint64_t step = 1 + (uint32_t)hash % (RUN_LENGTH - 1);
    uint64_t level = ((hash >> 32) + step * place.index) % RUN_LENGTH;

    return level << 32 | (uint32_t)rfs_mix(hash + place.index);
}

/* A relay that all nodes read from at once is slow for a moment, and the node's own is always
 * quick. Only a relay that lags behind most others is worth a second copy from the origin. */
static bool is_much_slower(const struct rfs_replica *home, const struct rfs_replica *next)
{
    uint64_t limit_us =
        SLOW_FACTOR * rfs_max(next->fetch_latency_us, next->peer.session.least_round_trip_us) +
        SLOW_MARGIN_US;

    if (rfs_replica_is_relay(home))
        return false;
    /* A fetch takes two round trips, so a distant server needs no try to show that it is slow. */
    if (home->peer.session.least_round_trip_us > limit_us)
        return true;
    return rfs_now_us() - home->progress_us <= LATENCY_MEMORY_US &&
           home->fetch_latency_us > limit_us;
}

static bool is_second_choice(const struct rfs_replica *replica)
{
    return replica->peer.pool.lagging ||
           (!rfs_replica_is_relay(replica) && rfs_peer_is_suspect(&replica->peer));
}

static bool is_usable(const struct rfs_replica *replica)
{
    return replica->peer.session.up && replica->peer.has_path;
}

/* Whether the replica's answer to an open could prove its copy. */
static bool could_prove(const struct rfs_file *file, const struct rfs_replica *replica)
{
    if (rfs_hash_known(&file->digest))
        return true;
    return rfs_hash_known(&file->provenance.version) && !file->overwritten &&
           (rfs_replica_is_relay(replica) ||
            rfs_hash_equal(rfs_session_true_identity(&replica->peer.session),
                           &file->provenance.server));
}

/* Whether an extent should wait for the replica to open the file. `source` may be NULL. One of a
 * few stores was asked when the file was opened, so it is late if it has yet to answer. */
static bool is_worth_opening(const struct rfs_file *file, const struct rfs_replica *replica,
                             const struct rfs_source *source)
{
    if (rfs_replica_opens_every_file(replica) || !is_usable(replica) || !could_prove(file, replica))
        return false;
    if (!source)
        return !file->is_mostly_unproven;
    if ((source->refusal && source->refusal != ECONNRESET) || source->differs ||
        source->disk_errors)
        return false;
    return source->state == RFS_SOURCE_ASKING ? rfs_source_delay(source) == RFS_PROMPT
                                              : rfs_source_needs_asking(source);
}

/* RFS_GONE if the replica cannot serve the file. */
static enum rfs_delay delay_on(const struct rfs_file *file, struct rfs_replica *replica)
{
    const struct rfs_source *source = rfs_file_source_on(file, replica, false);

    if (source && rfs_source_proven(source) && rfs_source_reachable(source))
        return rfs_source_delay(source);
    if (is_worth_opening(file, replica, source) && rfs_file_delay_on(file, replica) == RFS_PROMPT)
        return RFS_PROMPT;
    return RFS_GONE;
}

struct candidate {
    struct rfs_replica *replica; /* NULL ranks last */
    enum rfs_delay delay;
    uint64_t affinity;
};

static bool ranks_before(const struct candidate *a, const struct candidate *b)
{
    return !b->replica || a->delay < b->delay ||
           (a->delay == b->delay && a->affinity > b->affinity);
}

/* Chooses among the replicas with the quickest disks, leaving out those in `avoided`. Most replicas
 * cost only a hash: one is examined only if it could rank first or second. */
static struct candidate choose(const struct rfs_file *file, uint64_t extent,
                               const struct rfs_replica_set *avoided, bool even_suspect)
{
    const struct rfs_replicas *replicas = file->client->replicas;
    struct place place = place_of(file, extent);
    struct candidate home = { 0 };
    struct candidate next = { 0 };

    for (size_t i = 0; i < replicas->count; i++) {
        struct rfs_replica *replica = replicas->each[i];
        struct candidate each = { replica, RFS_PROMPT, affinity(place, replica) };

        if (!ranks_before(&each, &next) || rfs_replica_set_has(avoided, replica))
            continue;
        each.delay = delay_on(file, replica);
        if (each.delay == RFS_GONE || (!even_suspect && is_second_choice(replica)))
            continue;
        if (ranks_before(&each, &home)) {
            next = home;
            home = each;
        } else if (ranks_before(&each, &next)) {
            next = each;
        }
    }
    if (next.replica && next.delay == home.delay && is_much_slower(home.replica, next.replica))
        return next;
    return home;
}

static struct rfs_replica *choose_replica(const struct rfs_file *file, uint64_t extent)
{
    static const struct rfs_replica_set none;
    const struct rfs_extent *known =
        RFS_TABLE_FIND(&file->extents, extent, struct rfs_extent, entry);
    const struct rfs_replica_set *avoided = known ? &known->failed_disks : &none;
    struct candidate best = choose(file, extent, avoided, true);
    struct candidate sound = { 0 };

    /* A disk that has failed on the extent is asked again only if there is no other. */
    if (!best.replica && !rfs_replica_set_is_empty(avoided)) {
        avoided = &none;
        best = choose(file, extent, avoided, true);
    }
    if (best.replica && is_second_choice(best.replica))
        sound = choose(file, extent, avoided, false);
    return sound.replica && sound.delay == best.delay ? sound.replica : best.replica;
}

struct rfs_source *rfs_file_choose_source(struct rfs_file *file, uint64_t extent)
{
    struct rfs_replica *replica = file->opens ? choose_replica(file, extent) : NULL;

    return replica ? rfs_source_open(file, replica, false) : NULL;
}

/* Whether the replica has answered, and has shown nothing that could ever serve the file. */
static bool is_miss(const struct rfs_source *source)
{
    return source->state == RFS_SOURCE_REFUSED ||
           (source->state == RFS_SOURCE_OPEN && !rfs_source_proven(source) &&
            (source->being_written || !rfs_source_may_match(source)));
}

static bool is_sound(const struct rfs_source *source)
{
    return is_usable(source->replica) && !source->disk_errors &&
           rfs_source_delay(source) == RFS_PROMPT;
}

/* The first extent's ranking decides, so that a small file's spare is the home that it needs
 * anyway. A relay shows what the others would, but any one store may be the last that has the file.
 */
static struct rfs_replica *next_spare(const struct rfs_file *file, bool only_stores)
{
    const struct rfs_replicas *replicas = file->client->replicas;
    struct place place = place_of(file, 0);
    struct candidate best = { 0 };

    for (size_t i = 0; i < replicas->count; i++) {
        struct rfs_replica *replica = replicas->each[i];
        struct candidate each = { replica, RFS_PROMPT, affinity(place, replica) };

        if (!ranks_before(&each, &best) || !is_usable(replica) ||
            (only_stores && rfs_replica_is_relay(replica)) ||
            rfs_file_source_on(file, replica, false))
            continue;
        each.delay = rfs_file_delay_on(file, replica);
        if (ranks_before(&each, &best))
            best = each;
    }
    return best.replica;
}

void rfs_file_keep_spare(struct rfs_file *file)
{
    size_t holders = 0;
    size_t proven = 0;
    size_t unproven = 0;
    size_t misses = 0;
    struct rfs_replica *spare;

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (source->by_name || !source->replica->peer.session.up)
            continue;
        misses += is_miss(source);
        holders += holders < HOLDERS && !is_miss(source) && is_sound(source);
        proven += rfs_source_proven(source);
        unproven += !rfs_source_proven(source) &&
                    (source->state == RFS_SOURCE_OPEN || source->state == RFS_SOURCE_REFUSED);
    }
    file->is_mostly_unproven = unproven >= RFS_FEW_SERVERS + proven;
    /* The first to answer, as a rule the origin, tells what the others are to be asked for. */
    if (holders && !proven && !unproven && !rfs_hash_known(&file->provenance.version))
        return;
    for (; holders < HOLDERS && (misses < RFS_FEW_SERVERS || !holders); holders++) {
        spare = next_spare(file, misses >= RFS_FEW_SERVERS);
        if (!spare || !rfs_source_open_soon(file, spare))
            return;
    }
}

/* The origin and the stores always stay. Relays go by this host's ranking, which is the same for
 * all files, so that a model of many shards keeps no more relays awake than one shard does. */
static uint64_t rank_as_holder(const struct rfs_source *source)
{
    return rfs_source_on_origin(source) || !rfs_replica_is_relay(source->replica)
               ? UINT64_MAX
               : source->replica->rank;
}

/* The rank of the second best holder, or 0 if there are not two. */
static uint64_t least_rank_kept(const struct rfs_file *file)
{
    uint64_t first = 0;
    uint64_t second = 0;

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        uint64_t rank = rank_as_holder(source);

        if (rank <= second || source->by_name || !rfs_source_proven(source) ||
            !rfs_source_reachable(source) || !is_sound(source))
            continue;
        second = rfs_min(first, rank);
        first = rfs_max(first, rank);
    }
    return second;
}

/* What comparing its bytes has shown would be lost with the source. */
static bool has_been_compared(const struct rfs_source *source)
{
    return source->differs || source->invalidated ||
           (source->matched_extents && !rfs_source_proven(source));
}

/* Otherwise the next review would open the file there again. */
static void forget_former_copy(struct rfs_file *file, const struct rfs_hash *server)
{
    for (size_t i = file->former_copy_count; i-- > 0;) {
        if (rfs_hash_equal(&file->former_copies[i].server, server))
            file->former_copies[i] = file->former_copies[--file->former_copy_count];
    }
}

uint64_t rfs_file_close_idle_sources(struct rfs_file *file)
{
    uint64_t least_rank = least_rank_kept(file);
    uint64_t now = rfs_now_us();
    uint64_t due_us = RFS_NEVER;

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (rank_as_holder(source) >= least_rank || source->by_name || has_been_compared(source))
            continue;
        if (now - source->heard_us < IDLE_SOURCE_US || source->state == RFS_SOURCE_ASKING ||
            !rfs_list_empty(&source->remote.leased)) {
            due_us = now + IDLE_SOURCE_US;
            continue;
        }
        forget_former_copy(file, &source->server);
        rfs_source_destroy(source);
    }
    return due_us;
}
