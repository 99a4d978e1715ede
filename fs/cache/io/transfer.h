/* What reads and writes share. Each opens its files on a thread, moves its blocks through the
 * ring, and ends on a thread again; so no descriptor stays open between them.
 */
#ifndef RFS_FS_CACHE_CACHE_IO_H
#define RFS_FS_CACHE_CACHE_IO_H

#include "fs/cache/state.h"

struct rfs_cache_io {
    struct rfs_cache *cache;
    struct rfs_cache_request *request;
    struct rfs_cache_files files;
    uint32_t blocks;
    int result;
    uint64_t started_us;
    struct rfs_work work;

    /* For transfer.c alone. */
    void (*moved)(struct rfs_cache_io *transfer);
    uint32_t unmoved;
    struct rfs_io io;
    struct rfs_list in_lane;
};

void rfs_lane_init(struct rfs_lane *lane, unsigned max,
                   void (*start)(struct rfs_cache_io *transfer));
/* Starts the transfer, now or when its turn comes. */
void rfs_lane_enter(struct rfs_lane *lane, struct rfs_cache_io *transfer);
/* For one that was started. */
void rfs_lane_leave(struct rfs_lane *lane, struct rfs_cache_io *transfer);

uint32_t rfs_cache_io_length(const struct rfs_cache_io *transfer);

/* Moves `blocks` unless `result` is set, then calls `moved`, perhaps at once. Afterwards `blocks`
 * holds those that were moved. */
void rfs_cache_io_move(struct rfs_cache_io *transfer, bool write,
                       void (*moved)(struct rfs_cache_io *transfer));

void rfs_cache_reads_init(struct rfs_cache *cache);
void rfs_cache_writes_init(struct rfs_cache *cache);

/* As rfs_cache_read, but no use of the content. With `stamp`, it checks the extent's hash too, and
 * leaves the data file's stamp there. */
bool rfs_read_content(struct rfs_content *content, struct rfs_cache_request *request,
                      uint64_t *stamp);
/* Whether a read has been waiting for the disk so long that no more are started. */
bool rfs_cache_reads_stalled(const struct rfs_cache *cache);

#endif
