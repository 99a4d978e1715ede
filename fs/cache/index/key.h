/* What a file is looked up by in the disk cache. */
#ifndef RFS_FS_CACHE_INDEX_KEY_H
#define RFS_FS_CACHE_INDEX_KEY_H

#include "common/checksum.h"

struct rfs_cache_key {
    struct rfs_hash identity; /* one version of a file on one server */
    struct rfs_hash digest;   /* of its content; zero while that is not known */
    /* What earlier mounts may have called `identity`, or zero. It finds an entry, and is not
     * stored. */
    struct rfs_hash former_identity;
    uint64_t size;
    const char *path; /* for listings only; copied */
};

#endif
