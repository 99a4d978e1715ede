/* The catalog: one file with a record for each content, so that opening reads nothing else. */
#ifndef RFS_FS_CACHE_CATALOG_H
#define RFS_FS_CACHE_CATALOG_H

#include "fs/cache/index/map.h"

struct rfs_saving {
    struct rfs_meta_op op; /* the caller sets only `done` */
    uint32_t slot;
    uint8_t record[RFS_CATALOG_RECORD_SIZE];
};

/* Sets cache->catalog and creates the contents. Blocks. Records that are damaged are left out;
 * a read that fails is an error, and changes nothing on the disk. */
int rfs_catalog_create(struct rfs_cache *cache, struct rfs_error *error);
/* Blocks until what was written is on the disk. */
void rfs_catalog_destroy(struct rfs_catalog *catalog);

/* Writes the content's record within a second, and that of a new content at once. */
void rfs_catalog_save(struct rfs_content *content);
void rfs_catalog_erase(struct rfs_content *content);
/* Writes the record as the next metadata operation. It then outlasts the process, though not the
 * machine. */
void rfs_catalog_save_now(struct rfs_content *content, struct rfs_saving *saving);
/* The same, for a caller that does not wait. */
void rfs_catalog_save_next(struct rfs_content *content);

/* Starts a metadata operation that writes unsaved records, unless there are none or one is under
 * way. */
void rfs_catalog_flush(struct rfs_catalog *catalog);

/* What the file takes, once every content is in it. */
uint64_t rfs_catalog_bytes(const struct rfs_catalog *catalog);

#endif
