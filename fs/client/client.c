#include "fs/client/client.h"

#include "fs/client/core/context.h"
#include "fs/client/drain/drain.h"
#include "fs/client/file/model_failover.h"
#include "fs/client/file/source.h"
#include "fs/client/fill/caching.h"
#include "fs/client/fill/offline.h"
#include "fs/client/io/fetch.h"
#include "fs/client/lag/lag.h"
#include "fs/client/names/delay.h"
#include "fs/client/names/model.h"
#include "fs/client/names/query.h"
#include "fs/client/names/saved.h"
#include "fs/client/prefetch/document.h"
#include "fs/client/prefetch/prefetch.h"
#include "fs/client/replica/resolver.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* The client and the state of its parts, in one allocation. */
struct engine {
    struct rfs_client client;
    struct rfs_replicas replicas;
    struct rfs_nodes nodes;
    struct rfs_delay_probes probes;
    struct rfs_surveys surveys;
    struct rfs_models models;
    struct rfs_saved_names saved;
    struct rfs_queries queries;
    struct rfs_sources sources;
    struct rfs_open_files open_files;
    struct rfs_model_failovers model_failovers;
    struct rfs_lag lag;
    struct rfs_buffers buffers;
    struct rfs_fetches fetches;
    struct rfs_reads reads;
    struct rfs_offline offline;
    struct rfs_documents documents;
    struct rfs_prefetch prefetch;
    struct rfs_drains drains;
};

static void ports_changed(struct rfs_network *network)
{
    struct rfs_client *client = container_of(network, struct rfs_client, network);

    for (size_t i = 0; i < client->replicas->count; i++)
        rfs_peer_arrange_links(&client->replicas->each[i]->peer);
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
    network->rails = settings->rails;
    network->links_each = settings->qps == RFS_OPTION_UNSET ? 0 : (unsigned)settings->qps;
    network->link_attempts = (unsigned)settings->link_attempts;
    network->ack_timeout = (uint8_t)settings->ack_timeout;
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
    struct engine *engine = calloc(1, sizeof(*engine));
    struct rfs_client *client;

    if (!engine)
        return rfs_fail_memory(error);
    client = &engine->client;
    *client = (struct rfs_client){
        .loop = loop,
        .settings = settings,
        .replicas = &engine->replicas,
        .nodes = &engine->nodes,
        .probes = &engine->probes,
        .surveys = &engine->surveys,
        .models = &engine->models,
        .saved = &engine->saved,
        .queries = &engine->queries,
        .sources = &engine->sources,
        .open_files = &engine->open_files,
        .model_failovers = &engine->model_failovers,
        .lag_records = &engine->lag.records,
        .buffers = &engine->buffers,
        .fetches = &engine->fetches,
        .reads = &engine->reads,
        .offline = &engine->offline,
        .documents = &engine->documents,
        .prefetch = &engine->prefetch,
    };
    rfs_list_init(&client->observers);
    rfs_replicas_init(client->replicas, client);
    rfs_delays_init(client);
    rfs_surveys_init(client);
    /* Models hear of a survey first, so that queries find the authority chosen. */
    rfs_models_init(client);
    rfs_saved_init(client);
    rfs_queries_init(client);
    rfs_sources_init(client);
    rfs_open_files_init(client);
    rfs_model_failovers_init(client);
    rfs_lag_init(&engine->lag, client);
    rfs_buffers_init(client);
    rfs_fetches_init(client);
    rfs_reads_init(client);
    rfs_documents_init(client->documents);
    rfs_prefetch_init(client);
    rfs_drains_init(&engine->drains, client);
    if (rfs_nodes_init(client, error) || start_network(client, error) ||
        rfs_caching_start(client, error) || rfs_resolver_create(client, &client->resolver, error)) {
        rfs_client_destroy(client);
        return -error->code;
    }
    *out = client;
    return 0;
}

void rfs_client_destroy(struct rfs_client *client)
{
    struct engine *engine = container_of(client, struct engine, client);

    assert(rfs_loop_is_current(client->loop));
    client->stopping = true;

    /* First the client closes the files that it opened itself. */
    rfs_drains_stop(&engine->drains);
    rfs_caching_stop_reading(client);
    rfs_documents_stop(client->documents);
    rfs_prefetch_stop(client);
    rfs_lag_stop(&engine->lag, client);
    rfs_surveys_stop(client);
    rfs_model_failovers_stop(client);
    rfs_reads_finish(client);

    /* Without servers the fetches end, and then the fills that they started. */
    while (client->replicas->count)
        rfs_replicas_remove(client->replicas, client->replicas->count - 1);
    if (client->resolver)
        rfs_resolver_destroy(client->resolver);
    rfs_replicas_finish(client->replicas);
    rfs_fetches_finish(client);
    rfs_caching_stop(client);
    rfs_network_drain(&client->network);

    /* Now nothing is pinned, and the loop does not turn again. */
    rfs_nodes_finish(client);
    rfs_saved_finish(client);
    rfs_buffers_finish(client);
    rfs_sources_finish(client);
    rfs_queries_finish(client);
    rfs_network_stop(&client->network);
    free(engine);
}

void rfs_client_change_key(struct rfs_client *client, const struct rfs_secret *key)
{
    struct rfs_keyring *keyring = &client->network.session.keyring;

    *keyring =
        key ? (struct rfs_keyring){ .keys = { *key }, .count = 1 } : (struct rfs_keyring){ 0 };
    for (size_t i = 0; i < client->replicas->count; i++)
        client->replicas->each[i]->peer.session.keyring = *keyring;
}

void rfs_client_hand_over_sessions(struct rfs_client *client)
{
    client->network.session.handed_over = true;
}

struct rfs_loop *rfs_client_loop(const struct rfs_client *client)
{
    return client->loop;
}

const struct rfs_client_settings *rfs_client_settings(const struct rfs_client *client)
{
    return client->settings;
}

struct rfs_network *rfs_client_network(struct rfs_client *client)
{
    return &client->network;
}

struct rfs_account *rfs_client_account(struct rfs_client *client)
{
    return &client->account;
}

const struct rfs_replicas *rfs_client_replicas(const struct rfs_client *client)
{
    return client->replicas;
}

struct rfs_node *rfs_client_root(const struct rfs_client *client)
{
    return client->nodes->root;
}

bool rfs_client_has_session(const struct rfs_client *client)
{
    for (size_t i = 0; i < client->replicas->count; i++) {
        if (client->replicas->each[i]->peer.session.up)
            return true;
    }
    return false;
}

bool rfs_client_may_use_verbs(const struct rfs_client *client)
{
    for (size_t i = 0; i < client->replicas->count; i++) {
        if (client->replicas->each[i]->peer.verbs_possible)
            return true;
    }
    return false;
}

const union rfs_address *rfs_client_slowest_server(const struct rfs_client *client)
{
    const union rfs_address *slowest = NULL;
    double longest_us = 0;

    for (size_t i = 0; i < client->replicas->count; i++) {
        const struct rfs_replica *replica = client->replicas->each[i];

        if (client->account.by_replica_us[replica->number] <= longest_us)
            continue;
        longest_us = client->account.by_replica_us[replica->number];
        slowest = &replica->peer.session.first_address;
    }
    return slowest;
}

uint64_t rfs_client_untouched_memory(const struct rfs_client *client)
{
    return (client->network.memory.slot_count - client->buffers->made) * RFS_EXTENT_SIZE;
}

int rfs_client_inject(struct rfs_client *client, const struct rfs_fault *fault,
                      struct rfs_error *error)
{
    size_t count = 0;

    for (size_t i = 0; i < client->replicas->count; i++)
        count += rfs_peer_inject(&client->replicas->each[i]->peer, fault);
    if (count || fault->link == RFS_ALL_LINKS)
        return 0;
    return rfs_fail(error, RFS_REQUEST, ENOENT, "there is no link %" PRIu64 "; stats list them",
                    fault->link);
}
