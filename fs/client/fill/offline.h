/* Keeps the names of what was warmed in the disk cache's manifests, and fills the client's saved
 * names (fs/client/names/saved.h) from them. docs/cache.md has the format.
 *
 * Threads:  the loop's thread only.
 * Lifetime: from the start of the disk cache to its end.
 */
#ifndef RFS_FS_CLIENT_FILL_OFFLINE_H
#define RFS_FS_CLIENT_FILL_OFFLINE_H

#include "fs/client/fill/name_walk.h"

#include <jansson.h>

/* More than a saved name takes without its texts. */
#define RFS_OFFLINE_FIELDS_SIZE ((size_t)160)

struct rfs_cache;

struct rfs_offline {
    struct rfs_observer observer;
    struct rfs_cache *cache; /* NULL unless it is started */
    uint64_t generation;     /* of the manifests that the saved names came from */
    bool announced;          /* the log says that the client is offline */
};

/* Call it before attaching the observer that opens cache entries. */
void rfs_offline_start(struct rfs_client *client, struct rfs_cache *cache);
void rfs_offline_stop(struct rfs_client *client);

/* Encodes the walk's names as they are now, for a manifest. The caller frees them. NULL without
 * memory. */
uint8_t *rfs_offline_encode(const struct rfs_name_walk *walk, size_t *size);

/* Whether the cache has a pinned model of the client's source, with its names. */
bool rfs_offline_is_possible(struct rfs_client *client);
/* Lets a client that has reached no server begin, and logs why. */
void rfs_offline_begin(struct rfs_client *client, const struct rfs_error *cause);

/* Adds `offline` and `offline_models`. */
void rfs_offline_add_stats(struct rfs_client *client, json_t *stats);

#endif
