/* Waits for the servers when a client starts, and says why if none can be used. */
#include "fs/client/client.h"

#include "common/log.h"
#include "common/text.h"
#include "fs/client/core/context.h"
#include "fs/client/fill/caching.h"
#include "fs/client/fill/offline.h"
#include "fs/client/names/query.h"
#include "fs/client/replica/group.h"
#include "fs/client/replica/resolver.h"

#include <errno.h>

#define LONGEST_CONNECT_US (14 * RFS_SECOND)
#define SHORTEST_CONNECT_US RFS_SECOND
/* How long a client that has one server waits for the others. */
#define OTHER_SERVERS_TIMEOUT_US RFS_SECOND
/* How long a client that can work offline waits for silent servers. */
#define OFFLINE_AFTER_US (2500 * RFS_MILLISECOND)
/* The round trips of a handshake, a link and a look-up, with some to spare. */
#define CONNECT_ROUND_TRIPS 10
#define LINKS_CONNECT_US RFS_SECOND
#define RECONNECT_TIMEOUT_US (300 * RFS_MILLISECOND)
/* The same once one server is ready. The wait for a slow disk begins only after it. */
#define RECONNECT_OTHERS_US (50 * RFS_MILLISECOND)
/* How long the cache is waited for: by a new client, and by one that readers are waiting for. */
#define FIRST_CACHE_TIMEOUT_US (5 * RFS_SECOND)
#define CACHE_TIMEOUT_US (300 * RFS_MILLISECOND)
#define DOUBTFUL_CACHE_TIMEOUT_US (50 * RFS_MILLISECOND)
#define POLL_US (10 * RFS_MILLISECOND)

/* Why the replica cannot be read from yet; NULL if nothing has gone wrong so far. */
static const struct rfs_error *trouble_of(const struct rfs_replica *replica)
{
    const struct rfs_peer *peer = &replica->peer;

    if (!peer->session.up)
        return peer->session.last_error.code ? &peer->session.last_error : NULL;
    if (peer->has_path)
        return NULL;
    if (peer->pool.link_count == 0)
        return peer->pool.awaits_links ? NULL : &peer->why_no_verbs;
    for (size_t i = 0; i < peer->pool.link_count; i++) {
        if (rfs_peer_link_at(peer, i)->last_error.code)
            return &rfs_peer_link_at(peer, i)->last_error;
    }
    return NULL;
}

struct tally {
    size_t ready;
    size_t troubled;
    size_t hopeless;  /* in trouble that waiting will not mend */
    size_t answering; /* with a control connection, or with a refusal */
};

static struct tally count_replicas(const struct rfs_client *client)
{
    struct tally tally = { 0 };

    for (size_t i = 0; i < client->replicas->count; i++) {
        const struct rfs_replica *replica = client->replicas->each[i];
        const struct rfs_error *trouble = trouble_of(replica);

        tally.ready += replica->peer.has_path;
        tally.troubled += trouble != NULL;
        tally.answering += replica->peer.session.up || replica->peer.session.connection ||
                           (trouble && !trouble->recoverable);
        tally.hopeless +=
            trouble && (!trouble->recoverable ||
                        (trouble == &replica->peer.why_no_verbs && !replica->peer.verbs_possible));
    }
    return tally;
}

bool rfs_client_is_cut_off(const struct rfs_client *client)
{
    for (size_t i = 0; i < client->replicas->count; i++) {
        const struct rfs_session *session = &client->replicas->each[i]->peer.session;

        /* A dead rail fails its own attempts before those over the other rails have succeeded. */
        if (rfs_session_is_connecting(session) ||
            (session->up && rfs_now_us() - session->up_since_us < LINKS_CONNECT_US))
            return false;
    }
    return count_replicas(client).troubled == client->replicas->count;
}

static int explain_failure(const struct rfs_client *client, struct rfs_error *error)
{
    if (client->replicas->count == 0)
        return rfs_resolver_explain(client->resolver, error);
    rfs_fail(error, RFS_NETWORK, ETIMEDOUT, "%s", "");
    for (size_t i = 0; i < client->replicas->count; i++) {
        const struct rfs_replica *replica = client->replicas->each[i];
        const struct rfs_error *trouble = trouble_of(replica);
        const struct rfs_error before = *error;

        if (trouble)
            *error = *trouble;
        rfs_text_format(error->message, sizeof(error->message), "%s%sserver %s: %s", before.message,
                        i ? "; " : "", replica->peer.name,
                        trouble ? trouble->message : "no answer");
    }
    /* The message has no room for them all. */
    if (client->replicas->count > 8)
        rfs_error_prefix(error, "none of %zu servers can be used", client->replicas->count);
    return -error->code;
}

static void do_nothing(struct rfs_timer *timer)
{
    (void)timer;
}

static void turn_briefly(struct rfs_loop *loop)
{
    struct rfs_timer limit = { .fire = do_nothing };

    rfs_timer_start(loop, &limit, rfs_now_us() + POLL_US);
    rfs_loop_turn(loop);
    rfs_timer_stop(&limit);
}

/* Returns why the cache is not loaded, or NULL. */
static const struct rfs_error *await_cache(struct rfs_client *client, const bool *stop,
                                           uint64_t timeout_us)
{
    uint64_t deadline_us = rfs_now_us() + timeout_us;
    const struct rfs_error *obstacle;

    while ((obstacle = rfs_caching_obstacle(client)) &&
           (obstacle->code == EINPROGRESS || obstacle->code == EBUSY) && !*stop &&
           rfs_now_us() < deadline_us)
        turn_briefly(client->loop);
    return obstacle;
}

/* A mistake in the options fails a new client, but a disk in trouble does not. */
static int await_first_cache(struct rfs_client *client, const bool *stop, struct rfs_error *error)
{
    const struct rfs_error *obstacle = await_cache(client, stop, FIRST_CACHE_TIMEOUT_US);

    if (obstacle && !rfs_cache_blames_disk(obstacle)) {
        *error = *obstacle;
        return -error->code;
    }
    rfs_caching_announce(client);
    return 0;
}

void rfs_client_await_cache(struct rfs_client *client, const bool *stop, bool in_doubt)
{
    await_cache(client, stop, in_doubt ? DOUBTFUL_CACHE_TIMEOUT_US : CACHE_TIMEOUT_US);
    rfs_caching_announce(client);
}

/* A distant server that answers is given the time that its round trips take. */
static bool is_past(const struct rfs_client *client, uint64_t deadline_us)
{
    uint64_t round_trip_us = 0;

    for (size_t i = 0; i < client->replicas->count; i++) {
        const struct rfs_session *session = &client->replicas->each[i]->peer.session;

        if (session->up)
            round_trip_us = rfs_max(round_trip_us, session->least_round_trip_us);
    }
    return rfs_now_us() >= deadline_us + CONNECT_ROUND_TRIPS * round_trip_us;
}

/* For the last of many servers to be dialed. Relays have no names of their own to be missed. */
static uint64_t time_for_the_last_us(const struct rfs_client *client)
{
    if (!rfs_replicas_are_a_fleet(client->replicas))
        return OTHER_SERVERS_TIMEOUT_US;
    return rfs_clamp(4 * client->network.pacer.answer_us, OTHER_SERVERS_TIMEOUT_US / 4,
                     OTHER_SERVERS_TIMEOUT_US);
}

/* Returns 0, -errno, or 1 if the client is to begin offline for the reason in `error`. */
static int await_servers(struct rfs_client *client, const bool *stop, uint64_t deadline_us,
                         struct rfs_error *error)
{
    uint64_t wait_ends_us = rfs_now_us() + OTHER_SERVERS_TIMEOUT_US;
    uint64_t offline_us = rfs_min(rfs_now_us() + OFFLINE_AFTER_US, deadline_us);

    for (;; turn_briefly(client->loop)) {
        struct tally tally = count_replicas(client);
        uint64_t now = rfs_now_us();

        /* Many servers are met a few at a time, and each one that is missed moves some homes. */
        if (rfs_network_has_many_servers(&client->network) &&
            !rfs_list_empty(&client->network.pacer.first_attempts))
            wait_ends_us = rfs_min(now + time_for_the_last_us(client), deadline_us);
        if (tally.ready &&
            (tally.ready + tally.troubled == client->replicas->count || now >= wait_ends_us))
            return 0;
        if (!tally.answering &&
            (client->settings->start_offline || rfs_offline_is_possible(client)) &&
            (tally.troubled == client->replicas->count || now >= offline_us)) {
            explain_failure(client, error);
            return 1;
        }
        if (tally.hopeless == client->replicas->count || is_past(client, deadline_us) || *stop)
            return explain_failure(client, error);
    }
}

struct root_query {
    struct rfs_query query;
    bool answered;
    int result;
};

static void root_answered(struct rfs_query *query, int result)
{
    struct root_query *root = container_of(query, struct root_query, query);

    root->answered = true;
    root->result = result;
}

static int await_root(struct rfs_client *client, const bool *stop, uint64_t deadline_us,
                      struct rfs_error *error)
{
    struct root_query root = { .query.done = root_answered };

    rfs_query_refresh(&root.query, client->nodes->root);
    while (!root.answered && !is_past(client, deadline_us) && !*stop)
        turn_briefly(client->loop);
    if (!root.answered) {
        rfs_query_cancel(&root.query);
        return rfs_fail(error, RFS_IO, ETIMEDOUT,
                        "the servers are up, but did not look up /%s in time",
                        client->settings->export_path);
    }
    if (root.result == 0)
        return 0;
    *error = root.query.error;
    return rfs_error_prefix(error, "cannot open /%s", client->settings->export_path);
}

int rfs_client_connect(struct rfs_client *client, const bool *stop, struct rfs_error *error)
{
    int result = await_first_cache(client, stop, error);
    uint64_t deadline_us = rfs_now_us() + rfs_clamp(client->settings->timeout_us,
                                                    SHORTEST_CONNECT_US, LONGEST_CONNECT_US);

    if (result == 0)
        result = await_servers(client, stop, deadline_us, error);
    if (result == 0)
        result = await_root(client, stop, deadline_us + SHORTEST_CONNECT_US / 2, error);
    if (result < 0)
        return result;
    if (result > 0 && client->caching)
        rfs_offline_begin(client, error);
    else if (result > 0)
        rfs_log("starting without a server; requests wait for one (%s)", error->message);
    rfs_replicas_start_logging(client->replicas);
    rfs_resolver_hurry(client->resolver);
    return 0;
}

void rfs_client_find_servers(struct rfs_client *client)
{
    rfs_resolver_resume(client->resolver);
}

void rfs_client_connect_later(struct rfs_client *client)
{
    rfs_replicas_start_logging(client->replicas);
    rfs_resolver_resume(client->resolver);
}

void rfs_client_reconnect(struct rfs_client *client, const bool *stop)
{
    uint64_t deadline_us = rfs_now_us() + RECONNECT_TIMEOUT_US;

    rfs_replicas_start_logging(client->replicas);
    rfs_resolver_hurry(client->resolver);
    for (; !*stop && rfs_now_us() < deadline_us; turn_briefly(client->loop)) {
        struct tally tally = count_replicas(client);

        if (tally.ready + tally.troubled >= client->replicas->count)
            return;
        if (tally.ready)
            deadline_us = rfs_min(deadline_us, rfs_now_us() + RECONNECT_OTHERS_US);
    }
}
