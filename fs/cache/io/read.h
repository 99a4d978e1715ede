/* Reads blocks back and verifies them. A read never waits for a write or a metadata operation.
 *
 * One worker thread does the whole of a read, so the read leaves the loop once.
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
    struct rfs_workqueue *threads;
    struct rfs_cache_queue queue;
    struct rfs_timer stall;
    uint64_t checksum_errors; /* in blocks */
};

/* `reader` starts zeroed. Returns 0 or -errno; destroy it either way, once no read is under way. */
int rfs_cache_reader_init(struct rfs_cache_reader *reader, struct rfs_cache_index *index);
void rfs_cache_reader_destroy(struct rfs_cache_reader *reader);

/* Returns false, and never calls `done`, if no block is stored or the disk is stalled. With
 * `stamp`, the read checks the extent's hash too, and leaves the data file's stamp there. */
bool rfs_cache_reader_submit(struct rfs_cache_reader *reader, struct rfs_content *content,
                             struct rfs_cache_request *request, uint64_t *stamp);
/* Whether a read has been waiting for the disk so long that no more are started. */
bool rfs_cache_reader_stalled(const struct rfs_cache_reader *reader);

#endif
