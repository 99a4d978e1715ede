/* Fetches ahead of a file's readers: one prefetcher for each version, shared by all its handles.
 *
 * It follows any number of streams, and a stream's window grows only with what it has consumed,
 * so a peek or scattered reads start nothing. Leases, and so the server's disk, run further
 * ahead than the data.
 */
#ifndef RFS_FS_CLIENT_PREFETCH_H
#define RFS_FS_CLIENT_PREFETCH_H

#include "fs/client/read.h"

/* Sees each read before it is served. */
void rfs_prefetcher_observe(const struct rfs_file_read *read);
/* The file is closed. */
void rfs_prefetcher_stop(struct rfs_file *file);

#endif
