/* Ties the disk cache to the client's files and buffers. All of it does nothing without one. */
#ifndef RFS_FS_CLIENT_FILL_CACHING_H
#define RFS_FS_CLIENT_FILL_CACHING_H

#include "fs/cache/cache.h"
#include "fs/client/fill/backfill.h"
#include "fs/client/fill/copy.h"

struct rfs_caching {
    struct rfs_client *client;
    struct rfs_cache *cache;
    struct rfs_list files;
    struct rfs_copier copier;
    struct rfs_backfill backfill;
    size_t fills_pending;
    uint64_t fills_dropped;

    /* Set by whoever passes files through; they are verified ahead of time only then. */
    struct {
        bool enabled;
        const char *reason; /* why not */
        uint64_t opens;
    } passthrough;
};

/* A file's tie to its entry. It lasts as long as the file, since blocks still come after a close.
 */
struct rfs_cached_file {
    struct rfs_file *file;
    struct rfs_cache_entry *entry;
    struct rfs_list in_caching;
    struct rfs_list in_backfill;
};

int rfs_caching_start(struct rfs_client *client, struct rfs_error *error);
/* Ends making up, which has a file open. Both are safe without a start. */
void rfs_caching_stop_reading(struct rfs_client *client);
/* Turns the loop until pending fills are on the disk. */
void rfs_caching_stop(struct rfs_client *client);

/* At an open of a file that was closed, and when it is destroyed. */
void rfs_caching_open(struct rfs_file *file);
void rfs_caching_forget(struct rfs_file *file);
/* file->digest has become known. */
void rfs_caching_handle_digest(struct rfs_file *file);
/* The file has become another server's version. */
void rfs_caching_handle_new_origin(struct rfs_file *file);

/* NULL for a file that is not cached. */
struct rfs_cache_entry *rfs_caching_entry(const struct rfs_file *file);
/* An entry of the caller's own for a regular file's node, as from rfs_cache_open. Needs a cache. */
struct rfs_cache_entry *rfs_caching_open_entry(const struct rfs_node *node);

/* As rfs_cache_read. */
bool rfs_caching_read(struct rfs_file *file, struct rfs_cache_request *request);

/* Blocks of a pinned buffer have come from a server. */
void rfs_caching_store(struct rfs_buffer *buffer, uint32_t blocks,
                       const struct rfs_extent_sums *sums);

/* How many buffers fills may hold, so that a slow disk slows no reader. */
size_t rfs_caching_buffer_share(const struct rfs_client *client);

uint64_t rfs_caching_checksum_errors(const struct rfs_client *client);
json_t *rfs_caching_stats(const struct rfs_client *client);

#endif
