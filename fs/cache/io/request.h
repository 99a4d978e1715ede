/* The requests that callers give to the disk cache. cache.h has their threads and lifetime. */
#ifndef RFS_FS_CACHE_IO_REQUEST_H
#define RFS_FS_CACHE_IO_REQUEST_H

#include "common/checksum.h"

struct rfs_cache_request {
    uint64_t extent;
    uint32_t blocks; /* asked for; in `done`, those that were verified or stored */
    /* Where block 0 belongs: page-aligned and RFS_EXTENT_SIZE long. Nothing outside the blocks
     * asked for is touched, and a write changes nothing. */
    void *buffer;
    /* A writer gives the sums of its blocks. A read that finds any block fills them in. */
    struct rfs_extent_sums sums;
    void (*done)(struct rfs_cache_request *request);
    struct rfs_cache_reading *reading; /* private */
};

/* A verification of one or more entries. It starts zeroed, but for `done`. */
struct rfs_cache_check {
    void (*done)(struct rfs_cache_check *check);
    uint64_t entries;
    uint64_t damaged_entries; /* those that lost blocks */
    uint64_t good_bytes;
    uint64_t unfinished;
};

#endif
