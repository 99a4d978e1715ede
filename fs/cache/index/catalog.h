/* The catalog: one file with a record for each content, so that opening the cache reads nothing
 * else.
 *
 * Threads:  the loop's thread only, but for rfs_catalog_read, which blocks.
 * Lifetime: the catalog borrows the index. It owns each content's `slot` and `in_unsaved`.
 */
#ifndef RFS_FS_CACHE_INDEX_CATALOG_H
#define RFS_FS_CACHE_INDEX_CATALOG_H

#include "fs/cache/index/content.h"

enum { RFS_CATALOG_RECORD_SIZE = 512 };

struct rfs_catalog;

struct rfs_saving {
    struct rfs_meta_op op; /* the caller sets only `done` */
    uint32_t slot;
    uint8_t record[RFS_CATALOG_RECORD_SIZE];
};

/* NULL without memory. */
struct rfs_catalog *rfs_catalog_create(struct rfs_cache_index *index);
/* Reads the file into memory, once the disk's directory is open. It may be repeated. */
int rfs_catalog_read(struct rfs_catalog *catalog, struct rfs_error *error);
/* Fills the empty index from what was read. Damaged records are left out. False without memory. */
bool rfs_catalog_load(struct rfs_catalog *catalog);
void rfs_catalog_destroy(struct rfs_catalog *catalog);

/* Writes the content's record within a second, and that of a new content at once. */
void rfs_catalog_save(struct rfs_catalog *catalog, struct rfs_content *content);
void rfs_catalog_erase(struct rfs_catalog *catalog, struct rfs_content *content);
/* Writes the record as the next metadata operation. It then survives a crash of the process, though
 * not of the machine. */
void rfs_catalog_save_now(struct rfs_catalog *catalog, struct rfs_content *content,
                          struct rfs_saving *saving);
/* The same, for a caller that does not wait. */
void rfs_catalog_save_next(struct rfs_catalog *catalog, struct rfs_content *content);

/* Starts writing the unsaved records, unless there are none or a batch is under way. */
void rfs_catalog_flush(struct rfs_catalog *catalog);

/* What the file takes, once every content is in it. */
uint64_t rfs_catalog_bytes(const struct rfs_catalog *catalog);

#endif
