/* Reads blocks back and verifies them. A read never waits for a write or a metadata operation.
 *
 * One worker thread does the whole of a read, so the read leaves the loop once. The disk writes to
 * a buffer of the reader's own, because nothing can stop a read that hangs from landing later.
 *
 * Threads: call in only from the loop's thread, where `done` runs too.
 * Errors:  bad blocks are logged, forgotten and left out of the answer.
 */
#ifndef RFS_FS_CACHE_IO_READ_H
#define RFS_FS_CACHE_IO_READ_H

#include "fs/cache/index/content.h"
#include "fs/cache/io/transfer.h"

struct rfs_cache_reader {
    struct rfs_cache_index *index;
    struct rfs_cache_queue queue;
    void *spare_buffers[RFS_CACHE_MAX_TRANSFERS];
    unsigned spare_count;
    unsigned unused_count; /* of the spares, since the last trim */
    struct rfs_timer trim;
    uint64_t checksum_errors; /* in blocks */
};

/* `reader` starts zeroed. Destroy it once no read is under way. */
void rfs_cache_reader_init(struct rfs_cache_reader *reader, struct rfs_cache_index *index);
void rfs_cache_reader_destroy(struct rfs_cache_reader *reader);

/* Returns false, and never calls `done`, if no block is stored. With `stamp`, the read checks the
 * extent's hash too, leaves the data file's stamp there, and must not be cancelled. */
bool rfs_cache_reader_submit(struct rfs_cache_reader *reader, struct rfs_content *content,
                             struct rfs_cache_request *request, uint64_t *stamp);
/* See rfs_cache_cancel_read. */
bool rfs_cache_reader_cancel(struct rfs_cache_request *request);

#endif
