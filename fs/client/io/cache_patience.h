/* Decides how long a fetch waits for the cache disk. A slow one is passed over, unless no source
 * can be read.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_IO_CACHE_PATIENCE_H
#define RFS_FS_CLIENT_IO_CACHE_PATIENCE_H

#include "fs/client/io/buffer.h"

enum rfs_cache_verdict {
    RFS_WAIT_FOR_CACHE,
    RFS_PASS_CACHE_OVER, /* a source can be read instead */
    RFS_GIVE_BLOCKS_UP,  /* none can, but the file is closed or other reads need the buffer */
};

/* Whether the file is in a disk cache whose reads have stopped completing. */
bool rfs_file_cache_is_stalled(const struct rfs_file *file);

/* Call it often while the cache is read into the buffer. *awaited_us starts at 0, and keeps the
 * time since which a reader has waited. If the reader needs a source and has none, one is sought.
 */
enum rfs_cache_verdict rfs_judge_cache_read(const struct rfs_buffer *buffer, bool urgent,
                                            uint64_t *awaited_us);

#endif
