#include "tools/ctl/doctor/inventory.h"

#include "fs/client/client.h"
#include "fs/client/lag/lag.h"
#include "fs/client/names/path.h"
#include "fs/client/names/survey.h"
#include "tools/ctl/compare/tree.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct walk {
    struct rfs_inventory *inventory;
    struct rfs_client *client;
    struct rfs_observer observer;
    size_t replica_count;
    struct rfs_timer deadline;
    bool out_of_time;

    /* Those from the inventory's `directories` on are still to be listed. */
    char *paths[RFS_INVENTORY_MOST_DIRECTORIES];
    size_t path_count;
    struct rfs_path_walk resolving;
    struct rfs_query listing;
    struct rfs_node *directory; /* while it is listed */
    bool finished;
};

static void add_path(struct walk *walk, const char *path)
{
    char *copy = walk->path_count < RFS_COUNT_OF(walk->paths) ? strdup(path) : NULL;

    if (copy)
        walk->paths[walk->path_count++] = copy;
    else
        walk->inventory->cut_short = true;
}

static void resolve_next(struct walk *walk)
{
    walk->finished = walk->inventory->directories == walk->path_count;
    if (!walk->finished)
        rfs_path_walk_start(&walk->resolving, rfs_client_root(walk->client),
                            walk->paths[walk->inventory->directories]);
}

static void end_directory(struct walk *walk)
{
    if (walk->directory)
        rfs_node_put(walk->directory, 1);
    walk->directory = NULL;
    walk->inventory->directories++;
    resolve_next(walk);
}

static void listed(struct rfs_query *query, int result)
{
    struct walk *walk = container_of(query, struct walk, listing);
    const char *path = walk->paths[walk->inventory->directories];
    struct rfs_lookup_result entry;

    for (size_t i = 0; result == 0 && i < query->listing->count; i++) {
        rfs_listing_entry(query->listing, i, &entry);
        if (rfs_is_store_content(&entry) &&
            (S_ISDIR(entry.attributes.mode) || rfs_is_published_link(&entry)))
            add_path(walk, rfs_join_path(path, entry.name).text);
    }
    if (result == 0)
        rfs_listing_put(query->listing);
    end_directory(walk);
}

static void resolved(struct rfs_path_walk *resolving, struct rfs_node *node)
{
    struct walk *walk = container_of(resolving, struct walk, resolving);

    walk->directory = node;
    if (node && node->directory) {
        walk->listing = (struct rfs_query){ .done = listed };
        rfs_query_list(&walk->listing, node);
    } else {
        walk->inventory->has_gaps |= !node && !rfs_means_absent(-resolving->result);
        end_directory(walk);
    }
}

static void surveyed(struct rfs_observer *observer, struct rfs_survey *survey)
{
    struct walk *walk = container_of(observer, struct walk, observer);

    walk->inventory->has_gaps |=
        rfs_replica_set_count(&survey->answered_replicas) < walk->replica_count;
}

static void deadline_passed(struct rfs_timer *timer)
{
    container_of(timer, struct walk, deadline)->out_of_time = true;
}

static void list_directories(struct walk *walk, uint64_t timeout_us)
{
    static const struct rfs_observer_ops ops = { .directory_surveyed = surveyed };
    struct rfs_loop *loop = rfs_client_loop(walk->client);
    json_t *stats = walk->inventory->stats;

    rfs_client_add_stats(walk->client, stats);
    walk->replica_count = json_array_size(json_object_get(stats, "servers"));
    rfs_observer_attach(&walk->observer, walk->client, &ops);
    rfs_timer_start(loop, &walk->deadline, rfs_now_us() + timeout_us);
    add_path(walk, "");
    resolve_next(walk);
    while (!walk->finished && !walk->out_of_time)
        rfs_loop_turn(loop);
    walk->inventory->cut_short |= !walk->finished;
    rfs_client_add_stats(walk->client, stats);

    rfs_timer_stop(&walk->deadline);
    rfs_observer_detach(&walk->observer);
    rfs_path_walk_cancel(&walk->resolving);
    if (walk->directory) {
        rfs_query_cancel(&walk->listing);
        rfs_node_put(walk->directory, 1);
    }
    for (size_t i = 0; i < walk->path_count; i++)
        free(walk->paths[i]);
}

/* No data moves, so one TCP link to each server is enough, and nothing is registered. */
static void fill_settings(struct rfs_client_settings *client,
                          const struct rfs_client_settings *replicas,
                          const struct rfs_probe_settings *settings)
{
    rfs_options_preset(rfs_client_options, client);
    memcpy(client->servers, replicas->servers, sizeof(client->servers));
    client->server_count = replicas->server_count;
    memcpy(client->export_path, settings->export_path, strlen(settings->export_path) + 1);
    client->transport = RFS_TRANSPORT_TCP;
    client->qps = 1;
    client->memory = RFS_MIN_MEMORY;
    client->timeout_us = settings->timeout_us;
    client->attr_timeout_us = settings->timeout_us;
    client->tos = settings->tos;
    client->key_file = settings->key_file;
    client->follow_symlinks = settings->follows_symlinks;
}

int rfs_inventory_take(const struct rfs_client_settings *replicas,
                       const struct rfs_probe_settings *settings, struct rfs_inventory *inventory,
                       struct rfs_error *error)
{
    struct rfs_client_settings client = { .server_count = 0 };
    struct walk walk = { .inventory = inventory,
                         .deadline.fire = deadline_passed,
                         .resolving = { .done = resolved, .any_kind = true } };
    struct rfs_loop *loop;
    int result = rfs_loop_create(&loop);

    *inventory = (struct rfs_inventory){ .stats = json_object() };
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the event loop");
    fill_settings(&client, replicas, settings);
    result = rfs_client_create(loop, &client, &walk.client, error);
    if (result == 0) {
        result = rfs_client_connect(walk.client, &walk.out_of_time, error);
        if (result == 0)
            list_directories(&walk, settings->timeout_us);
        rfs_client_destroy(walk.client);
    }
    rfs_loop_destroy(loop);
    return result;
}
