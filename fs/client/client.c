#include "fs/client/client.h"

#include "common/text.h"
#include "common/units.h"
#include "fs/client/fill/caching.h"
#include "fs/client/io/fetch.h"
#include "fs/client/io/read.h"
#include "fs/client/names/query.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define LONGEST_CONNECT_US (14 * RFS_SECOND)
#define SHORTEST_CONNECT_US RFS_SECOND
/* How long a mount that could start waits for its other servers. */
#define TIMEOUT_US RFS_SECOND
#define RECONNECT_TIMEOUT_US (300 * RFS_MILLISECOND)
#define POLL_US (10 * RFS_MILLISECOND)

void rfs_client_review(struct rfs_client *client)
{
    rfs_queries_review(client);
    rfs_files_review(client);
}

static void ports_changed(struct rfs_network *network)
{
    struct rfs_client *client = container_of(network, struct rfs_client, network);

    for (size_t i = 0; i < client->replicas.count; i++)
        rfs_peer_arrange_links(&client->replicas.each[i]->peer);
}

static int start_network(struct rfs_client *client, struct rfs_error *error)
{
    const struct rfs_client_settings *settings = client->settings;
    struct rfs_network *network = &client->network;

    network->session = (struct rfs_session_settings){ .loop = client->loop,
                                                      .export_path = settings->export_path,
                                                      .tos = (uint8_t)settings->tos };
    network->transport = (enum rfs_transport)settings->transport;
    network->devices = settings->devices;
    network->links_each = (unsigned)settings->qps;
    network->link_attempts = (unsigned)settings->link_attempts;
    network->ports_changed = ports_changed;
    network->session.follows_symlinks = settings->follow_symlinks;
    if (settings->key)
        network->session.keyring = (struct rfs_keyring){ .keys = { *settings->key }, .count = 1 };
    if (rfs_auth_start(error) ||
        (!settings->key &&
         rfs_session_settings_load_key(&network->session, settings->key_file, error)))
        return -error->code;
    return rfs_network_start(network, settings->memory, error);
}

int rfs_client_create(struct rfs_loop *loop, const struct rfs_client_settings *settings,
                      struct rfs_client **out, struct rfs_error *error)
{
    struct rfs_client *client = calloc(1, sizeof(*client));

    if (!client)
        return rfs_fail_memory(error);
    client->loop = loop;
    client->settings = settings;
    rfs_list_init(&client->open_files);
    rfs_list_init(&client->streams);
    rfs_buffers_init(&client->buffers, client);
    rfs_models_init(&client->models);
    rfs_queries_init(client);
    rfs_fetches_init(client);
    rfs_reads_init(client);
    if (rfs_nodes_init(client, error) || start_network(client, error) ||
        rfs_caching_start(client, error) || rfs_replicas_start(client, error)) {
        rfs_client_destroy(client);
        return -error->code;
    }
    *out = client;
    return 0;
}

void rfs_client_destroy(struct rfs_client *client)
{
    client->stopping = true;

    rfs_caching_stop_reading(client);
    rfs_models_stop(&client->models);
    rfs_replicas_stop(client);
    while (client->fetch_count)
        rfs_loop_turn(client->loop);
    rfs_caching_stop(client);
    rfs_nodes_finish(client);
    rfs_buffers_finish(&client->buffers);
    rfs_timer_stop(&client->query_timer);
    rfs_timer_stop(&client->throttle_timer);
    rfs_timer_stop(&client->path_probe_timer);
    rfs_timer_stop(&client->read_watchdog);
    rfs_timer_stop(&client->feed_timer);
    rfs_table_clear(&client->sources, NULL);
    rfs_network_stop(&client->network);
    free(client);
}

/* Why the replica cannot be read from yet; NULL if nothing has gone wrong so far. */
static const struct rfs_error *trouble_of(const struct rfs_replica *replica)
{
    const struct rfs_peer *peer = &replica->peer;

    if (!peer->session.up)
        return peer->session.last_error.code ? &peer->session.last_error : NULL;
    if (peer->pool.link_count == 0)
        return &peer->why_no_verbs;
    for (size_t i = 0; i < peer->pool.link_count && !peer->has_path; i++) {
        if (rfs_peer_link_at(peer, i)->last_error.code)
            return &rfs_peer_link_at(peer, i)->last_error;
    }
    return NULL;
}

struct tally {
    size_t ready;
    size_t troubled;
    size_t hopeless;
};

static struct tally count_replicas(const struct rfs_client *client)
{
    struct tally tally = { 0 };

    for (size_t i = 0; i < client->replicas.count; i++) {
        const struct rfs_replica *replica = client->replicas.each[i];
        const struct rfs_error *trouble = trouble_of(replica);

        tally.ready += replica->peer.has_path;
        tally.troubled += trouble != NULL;
        tally.hopeless +=
            trouble && (!trouble->recoverable || trouble == &replica->peer.why_no_verbs);
    }
    return tally;
}

bool rfs_client_is_cut_off(const struct rfs_client *client)
{
    return count_replicas(client).troubled == client->replicas.count;
}

bool rfs_client_may_use_verbs(const struct rfs_client *client)
{
    for (size_t i = 0; i < client->replicas.count; i++) {
        if (client->replicas.each[i]->peer.verbs_possible)
            return true;
    }
    return false;
}

static int explain_failure(const struct rfs_client *client, struct rfs_error *error)
{
    rfs_fail(error, RFS_NETWORK, ETIMEDOUT, "%s", "");
    for (size_t i = 0; i < client->replicas.count; i++) {
        const struct rfs_replica *replica = client->replicas.each[i];
        const struct rfs_error *trouble = trouble_of(replica);
        const struct rfs_error before = *error;

        if (trouble)
            *error = *trouble;
        rfs_text_format(error->message, sizeof(error->message), "%s%sserver %s: %s", before.message,
                        i ? "; " : "", replica->peer.name,
                        trouble ? trouble->message : "no answer");
    }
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

static int await_servers(struct rfs_client *client, const bool *stop, uint64_t deadline_us,
                         struct rfs_error *error)
{
    uint64_t wait_ends_us = rfs_now_us() + TIMEOUT_US;

    for (;; turn_briefly(client->loop)) {
        struct tally tally = count_replicas(client);
        uint64_t now = rfs_now_us();

        if (tally.ready &&
            (tally.ready + tally.troubled == client->replicas.count || now >= wait_ends_us))
            return 0;
        if (tally.hopeless == client->replicas.count || now >= deadline_us || *stop)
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

    rfs_query_refresh(&root.query, client->nodes.root);
    while (!root.answered && rfs_now_us() < deadline_us && !*stop)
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
    uint64_t deadline_us = rfs_now_us() + rfs_clamp(client->settings->timeout_us,
                                                    SHORTEST_CONNECT_US, LONGEST_CONNECT_US);

    if (await_servers(client, stop, deadline_us, error) ||
        await_root(client, stop, deadline_us + SHORTEST_CONNECT_US / 2, error))
        return -error->code;
    rfs_replicas_speak_up(client);
    return 0;
}

void rfs_client_reconnect(struct rfs_client *client, const bool *stop)
{
    uint64_t deadline_us = rfs_now_us() + RECONNECT_TIMEOUT_US;

    rfs_replicas_speak_up(client);
    for (; !*stop && rfs_now_us() < deadline_us; turn_briefly(client->loop)) {
        struct tally tally = count_replicas(client);

        if (tally.ready + tally.troubled >= client->replicas.count)
            return;
    }
}

int rfs_client_inject(struct rfs_client *client, const struct rfs_fault *fault,
                      struct rfs_error *error)
{
    size_t count = 0;

    for (size_t i = 0; i < client->replicas.count; i++)
        count += rfs_peer_inject(&client->replicas.each[i]->peer, fault);
    if (count || fault->link == RFS_ALL_LINKS)
        return 0;
    return rfs_fail(error, RFS_REQUEST, ENOENT, "there is no link %" PRIu64 "; stats list them",
                    fault->link);
}
