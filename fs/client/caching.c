#include "fs/client/caching.h"

#include "common/text.h"

#include <stdlib.h>

struct rfs_caching {
    struct rfs_cache *cache;
    size_t fills_under_way;
    uint64_t fills_dropped;
};

struct rfs_cached_file {
    struct rfs_cache_entry *entry;
};

struct fill {
    struct rfs_caching *caching;
    struct rfs_chunk *chunk;
    struct rfs_cache_request request;
};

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
        return -error->code;
    }
    client->caching = caching;
    return 0;
}

void rfs_caching_stop(struct rfs_client *client)
{
    if (!client->caching)
        return;
    rfs_cache_destroy(client->caching->cache);
    free(client->caching);
    client->caching = NULL;
}

void rfs_caching_open(struct rfs_file *file)
{
    const struct rfs_node *node = file->node;
    const struct rfs_hash identity[] = { node->server, node->attributes.version };
    char path[PATH_MAX];
    const struct rfs_cache_key key = { rfs_hash_of(identity, sizeof(identity)), file->digest,
                                       file->size, path };

    file->cached = file->client->caching ? malloc(sizeof(*file->cached)) : NULL;
    if (!file->cached)
        return;
    rfs_node_path(node, NULL, path);
    file->cached->entry = rfs_cache_open(file->client->caching->cache, &key);
    if (file->cached->entry)
        return;
    free(file->cached);
    file->cached = NULL;
}

void rfs_caching_close(struct rfs_file *file)
{
    if (file->cached)
        rfs_cache_close(file->cached->entry);
    free(file->cached);
    file->cached = NULL;
}

void rfs_caching_take_digest(struct rfs_file *file)
{
    if (file->cached)
        rfs_cache_set_digest(file->cached->entry, &file->digest);
}

void rfs_caching_take_new_origin(struct rfs_file *file)
{
    rfs_caching_close(file);
    rfs_caching_open(file);
}

bool rfs_caching_read(struct rfs_file *file, struct rfs_cache_request *request)
{
    return file->cached && rfs_cache_read(file->cached->entry, request);
}

static void filled(struct rfs_cache_request *request)
{
    struct fill *fill = RFS_OWNER(request, struct fill, request);

    fill->caching->fills_under_way--;
    rfs_chunk_unpin(fill->chunk);
    free(fill);
}

/* Fills may hold a quarter of the buffers, so that a slow disk slows no reader. */
void rfs_caching_store(struct rfs_chunk *chunk, uint32_t blocks, const struct rfs_extent_sums *sums)
{
    struct rfs_file *file = chunk->extent->file;
    struct rfs_caching *caching = file->client->caching;
    struct fill *fill;

    if (!file->cached)
        return;
    fill = caching->fills_under_way < file->client->network.memory.slot_count / 4
               ? malloc(sizeof(*fill))
               : NULL;
    if (!fill) {
        caching->fills_dropped++;
        return;
    }
    *fill = (struct fill){ caching,
                           rfs_chunk_pin(chunk->extent, false),
                           { .extent = chunk->extent->entry.key,
                             .blocks = blocks,
                             .buffer = chunk->data,
                             .sums = *sums,
                             .done = filled } };
    caching->fills_under_way++;
    if (!rfs_cache_write(file->cached->entry, &fill->request))
        filled(&fill->request);
}

uint64_t rfs_caching_checksum_errors(const struct rfs_client *client)
{
    return client->caching ? rfs_cache_counters(client->caching->cache).checksum_errors : 0;
}

json_t *rfs_caching_stats(const struct rfs_client *client)
{
    json_t *stats = client->caching ? rfs_cache_stats(client->caching->cache) : json_null();

    if (client->caching)
        rfs_json_set_count(stats, "fills_dropped", client->caching->fills_dropped);
    return stats;
}
