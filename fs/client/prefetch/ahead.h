/* Gets bytes of an open file ready before they are read: those from `offset` to its extent's end.
 *
 * With `page_cache` the reader goes through the kernel's page cache, so what is believed to be
 * there is left out.
 */
#ifndef RFS_FS_CLIENT_PREFETCH_AHEAD_H
#define RFS_FS_CLIENT_PREFETCH_AHEAD_H

#include "fs/client/io/read.h"

/* Remembers what a read puts into the page cache. */
void rfs_ahead_note_page_cache(const struct rfs_read *read);

/* Returns false if prefetch has no room now. */
bool rfs_ahead_fetch(struct rfs_file *file, uint64_t offset, bool page_cache);
/* Only asks for the lease, so that the server reads its disk. */
void rfs_ahead_lease(struct rfs_file *file, uint64_t offset, bool page_cache);
/* What was prefetched of the extent at `offset` is still wanted. */
void rfs_ahead_keep(struct rfs_file *file, uint64_t offset);

#endif
