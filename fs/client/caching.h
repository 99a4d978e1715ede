/* Ties the disk cache to the client's files and buffers. All of it does nothing without one. */
#ifndef RFS_FS_CLIENT_CACHING_H
#define RFS_FS_CLIENT_CACHING_H

#include "fs/cache/cache.h"
#include "fs/client/file.h"

int rfs_caching_start(struct rfs_client *client, struct rfs_error *error);

/* Turns the loop until pending fills are on the disk. Safe without a start. */
void rfs_caching_stop(struct rfs_client *client);

/* At a file's first open and its last close. */
void rfs_caching_open(struct rfs_file *file);
void rfs_caching_close(struct rfs_file *file);
/* file->digest has become known. */
void rfs_caching_take_digest(struct rfs_file *file);
/* The file has become another server's version. */
void rfs_caching_take_new_origin(struct rfs_file *file);

/* As rfs_cache_read. */
bool rfs_caching_read(struct rfs_file *file, struct rfs_cache_request *request);

/* Blocks of a pinned chunk have come from a server. */
void rfs_caching_store(struct rfs_chunk *chunk, uint32_t blocks,
                       const struct rfs_extent_sums *sums);

uint64_t rfs_caching_checksum_errors(const struct rfs_client *client);
json_t *rfs_caching_stats(const struct rfs_client *client);

#endif
