/* What a client keeps for recognising models and following them from shard to shard. */
#ifndef RFS_FS_CLIENT_PREFETCH_MODELS_H
#define RFS_FS_CLIENT_PREFETCH_MODELS_H

#include "common/event/workqueue.h"

#include <jansson.h>

#define RFS_LINKS_REMEMBERED 4096

struct rfs_client;

struct rfs_models {
    struct rfs_workqueue *parser;
    size_t memory; /* of documents and plans */
    struct rfs_list documents;
    struct rfs_list successors;

    /* path.c: a ring of node ids */
    uint64_t links[RFS_LINKS_REMEMBERED];
    uint64_t link_count;

    uint64_t next_shards;
};

void rfs_models_init(struct rfs_models *models);
/* For a client that is stopping: closes the files that it opened itself. Turns the loop. */
void rfs_models_stop(struct rfs_models *models);

/* Counts memory against the limit, unless it would pass it. Give back by lowering `memory`. */
bool rfs_models_reserve(struct rfs_models *models, uint64_t bytes);

void rfs_models_add_stats(const struct rfs_client *client, json_t *stats);

#endif
