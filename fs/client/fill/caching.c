#include "fs/client/fill/caching.h"

#include "common/text.h"

#include <errno.h>
#include <stdlib.h>

struct fill {
    struct rfs_caching *caching;
    struct rfs_buffer *buffer;
    struct rfs_cache_request request;
};

/* A bad disk is no reason not to mount; a mistake in the options is. */
static int go_on_without_cache(struct rfs_error *error)
{
    if (error->code != ENOSPC && error->code != EDQUOT && error->code != EIO)
        return -error->code;
    rfs_error_prefix(error, "the disk cache is off");
    rfs_error_report(error);
    return 0;
}

int rfs_caching_start(struct rfs_client *client, struct rfs_error *error)
{
    const struct rfs_client_settings *settings = client->settings;
    struct rfs_caching *caching;

    if (!settings->cache_dir)
        return 0;
    caching = calloc(1, sizeof(*caching));
    if (!caching)
        return rfs_fail_memory(error);
    if (rfs_cache_create(client->loop, settings->cache_dir, settings->cache_size, &caching->cache,
                         error)) {
        free(caching);
        return go_on_without_cache(error);
    }
    caching->client = client;
    rfs_list_init(&caching->files);
    rfs_copier_init(&caching->copier);
    rfs_backfill_init(&caching->backfill);
    client->caching = caching;
    return 0;
}

void rfs_caching_stop_reading(struct rfs_client *client)
{
    if (!client->caching)
        return;
    rfs_backfill_finish(&client->caching->backfill);
    rfs_timer_stop(&client->caching->copier.timer);
}

void rfs_caching_stop(struct rfs_client *client)
{
    struct rfs_caching *caching = client->caching;

    if (!caching)
        return;
    RFS_LIST_EACH (&caching->files, cached, struct rfs_cached_file, in_caching)
        rfs_caching_forget(cached->file);
    rfs_cache_destroy(caching->cache);
    client->caching = NULL;
    free(caching);
}

struct rfs_cache_entry *rfs_caching_open_entry(const struct rfs_node *node)
{
    const struct rfs_hash identity[] = { node->server, node->attributes.version };
    char path[1 + PATH_MAX] = "/";
    struct rfs_cache_key key = { .identity = rfs_hash_of(identity, sizeof(identity)),
                                 .size = node->attributes.size,
                                 .path = path };

    if (node->file)
        key.digest = node->file->digest;
    rfs_node_path(node, NULL, path + 1);
    return rfs_cache_open(node->client->caching->cache, &key);
}

void rfs_caching_open(struct rfs_file *file)
{
    struct rfs_caching *caching = file->client->caching;

    if (!caching)
        return;
    if (!file->cached) {
        file->cached = calloc(1, sizeof(*file->cached));
        if (!file->cached)
            return;
        file->cached->file = file;
        rfs_list_append(&caching->files, &file->cached->in_caching);
    }
    rfs_caching_handle_new_origin(file);
    /* Making up opens the file too, but as the end of the last pass. */
    if (file->cached->entry && !rfs_list_linked(&file->cached->in_backfill))
        rfs_cache_note_open(file->cached->entry);
}

void rfs_caching_handle_new_origin(struct rfs_file *file)
{
    struct rfs_cached_file *cached = file->cached;

    if (!cached)
        return;
    if (cached->entry)
        rfs_cache_close(cached->entry);
    cached->entry = rfs_caching_open_entry(file->node);
    if (cached->entry && file->client->caching->passthrough.enabled)
        rfs_cache_verify_when_idle(cached->entry);
}

void rfs_caching_forget(struct rfs_file *file)
{
    struct rfs_cached_file *cached = file->cached;

    if (!cached)
        return;
    if (cached->entry)
        rfs_cache_close(cached->entry);
    rfs_list_remove(&cached->in_caching);
    free(cached);
    file->cached = NULL;
}

struct rfs_cache_entry *rfs_caching_entry(const struct rfs_file *file)
{
    return file->cached ? file->cached->entry : NULL;
}

void rfs_caching_handle_digest(struct rfs_file *file)
{
    if (rfs_caching_entry(file))
        rfs_cache_set_digest(file->cached->entry, &file->digest);
}

bool rfs_caching_read(struct rfs_file *file, struct rfs_cache_request *request)
{
    /* The bytes that replaced an overwritten file's go into the same entry. */
    return rfs_caching_entry(file) && !file->overwritten &&
           rfs_cache_read(file->cached->entry, request);
}

size_t rfs_caching_buffer_share(const struct rfs_client *client)
{
    return rfs_max(client->network.memory.slot_count / 4, 1);
}

static void filled(struct rfs_cache_request *request)
{
    struct fill *fill = container_of(request, struct fill, request);

    fill->caching->fills_pending--;
    rfs_copier_wake(fill->caching->client);
    rfs_buffer_unpin(fill->buffer);
    free(fill);
}

void rfs_caching_store(struct rfs_buffer *buffer, uint32_t blocks,
                       const struct rfs_extent_sums *sums)
{
    struct rfs_extent *extent = buffer->extent;
    struct rfs_cache_entry *entry = rfs_caching_entry(extent->file);
    struct rfs_caching *caching = extent->file->client->caching;
    struct fill *fill = NULL;

    if (entry)
        blocks &= ~rfs_copier_claim(&caching->copier, extent, sums);
    if (!entry || !blocks)
        return;
    if (caching->fills_pending + caching->copier.step_count <
        rfs_caching_buffer_share(caching->client))
        fill = malloc(sizeof(*fill));
    if (!fill) {
        caching->fills_dropped++;
        rfs_backfill_add(&caching->backfill, extent, blocks);
        return;
    }
    *fill = (struct fill){ .caching = caching,
                           .buffer = rfs_buffer_pin(extent, false),
                           .request = { .extent = extent->entry.key,
                                        .blocks = blocks,
                                        .buffer = buffer->data,
                                        .sums = *sums,
                                        .done = filled } };
    caching->fills_pending++;
    if (!rfs_cache_write(entry, &fill->request))
        filled(&fill->request);
}

uint64_t rfs_caching_checksum_errors(const struct rfs_client *client)
{
    return client->caching ? rfs_cache_counters(client->caching->cache).checksum_errors : 0;
}

json_t *rfs_caching_stats(const struct rfs_client *client)
{
    const struct rfs_caching *caching = client->caching;
    json_t *stats = caching ? rfs_cache_stats(caching->cache) : json_null();
    json_t *fills = caching ? json_object() : NULL;

    if (!caching)
        return stats;
    rfs_json_set_count(fills, "pending", caching->fills_pending);
    rfs_json_set_count(fills, "dropped", caching->fills_dropped);
    rfs_json_set_count(fills, "made_up", caching->backfill.made_up);
    rfs_json_set_count(fills, "files_owed", caching->backfill.count);
    json_object_set_new(stats, "fills", fills);
    json_object_set_new(stats, "passthrough",
                        json_pack("{s:b, s:s?, s:o}", "enabled", caching->passthrough.enabled,
                                  "reason", caching->passthrough.reason, "opens",
                                  rfs_count_json(caching->passthrough.opens)));
    return stats;
}
