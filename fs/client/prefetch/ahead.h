/* Gets bytes of an open file ready before they are read. A span lies within one extent.
 *
 * With `page_cache` the reader goes through the kernel's page cache, so what is believed to be
 * there is left out.
 */
#ifndef RFS_FS_CLIENT_PREFETCH_AHEAD_H
#define RFS_FS_CLIENT_PREFETCH_AHEAD_H

#include "fs/client/io/read.h"
#include "fs/model/route.h"

/* Remembers what a read puts into the page cache. */
void rfs_ahead_note_page_cache(const struct rfs_read *read);

/* Returns how many bytes it began to fetch, or -ENOBUFS if prefetch has no room now. */
int rfs_ahead_fetch(struct rfs_file *file, struct rfs_span span, bool page_cache);
void rfs_ahead_lease(struct rfs_file *file, struct rfs_span span, bool page_cache);
/* The reader is past the span: what it left there no longer takes up prefetch's share. */
void rfs_ahead_pass(struct rfs_file *file, struct rfs_span span);

#endif
