#include "fs/client/prefetch/models.h"

#include "common/text.h"
#include "fs/client/prefetch/document.h"
#include "fs/client/prefetch/successor.h"

#define MAX_MEMORY (24 * RFS_MIB)

void rfs_models_init(struct rfs_models *models)
{
    rfs_list_init(&models->documents);
    rfs_list_init(&models->successors);
}

void rfs_models_stop(struct rfs_models *models)
{
    rfs_documents_stop(models);
    rfs_successors_stop(models);
}

bool rfs_models_reserve(struct rfs_models *models, uint64_t bytes)
{
    if (bytes > MAX_MEMORY - models->memory)
        return false;
    models->memory += bytes;
    return true;
}

void rfs_models_add_stats(const struct rfs_client *client, json_t *stats)
{
    const struct rfs_models *models = &client->models;
    uint64_t under_way = client->fetch_count;

    RFS_LIST_EACH (&models->documents, document, struct rfs_document, in_client)
        under_way++;
    rfs_json_set_count(stats, "under_way", under_way);
    rfs_json_set_count(stats, "plan_memory", models->memory);
    /* Programs may still read these keys. Headers are not parsed, so there is nothing to count. */
    rfs_json_set_count(stats, "models", 0);
    rfs_json_set_count(stats, "broken_headers", 0);
    rfs_json_set_count(stats, "by_offset", 0);
    rfs_json_set_count(stats, "by_name", 0);
    rfs_json_set_count(stats, "next_shards", models->next_shards);
}
