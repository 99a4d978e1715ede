/* Fetches ahead of a file's readers: one prefetcher for each version, shared by all its handles.
 *
 * It follows any number of streams, and a stream's window grows only with what it has consumed,
 * so a peek or scattered reads start nothing. Leases, and so the server's disk, run further
 * ahead than the data. With prefetch=auto, a stream that reaches the end of a model's shard
 * carries on into the next one.
 */
#ifndef RFS_FS_CLIENT_PREFETCH_PREFETCH_H
#define RFS_FS_CLIENT_PREFETCH_PREFETCH_H

#include "fs/client/io/read.h"

/* What one shard has shown of its loader. */
struct rfs_loader {
    uint64_t consumed;
    bool page_cache;
};

/* Sees each read before it is served. */
void rfs_prefetcher_observe(const struct rfs_read *read);
/* The loader is likely to come to this open file next. */
void rfs_prefetcher_expect(struct rfs_file *file, const struct rfs_loader *loader);
/* The file is closed. */
void rfs_prefetcher_stop(struct rfs_file *file);

#endif
