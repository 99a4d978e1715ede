/* Metadata operations: changes to the cache's files, made one after another on the metadata thread.
 *
 * They also finish in order, so what one reports is the truth until the next one does.
 */
#ifndef RFS_FS_CACHE_META_OP_H
#define RFS_FS_CACHE_META_OP_H

#include "fs/cache/state.h"

struct rfs_meta_op {
    const char *action; /* completes "cannot ..." when `run` fails */
    /* On the metadata thread, which closes `files` afterwards. Returns 0 or -errno. */
    int (*run)(struct rfs_meta_op *op);
    /* On the loop's thread. `content` is NULL if it has lost these files meanwhile. */
    void (*done)(struct rfs_meta_op *op, struct rfs_content *content);

    struct rfs_cache *cache;
    struct rfs_cache_files files;
    int result;
    uint64_t allocated;
    struct rfs_disk_space space;
    struct rfs_work work;
};

/* With a content, sets `files` to its files and measures them after the work. */
void rfs_meta_op_submit(struct rfs_cache *cache, struct rfs_meta_op *op,
                        const struct rfs_content *content);
/* The same, with `files` already set and perhaps open. */
void rfs_meta_op_submit_for_files(struct rfs_cache *cache, struct rfs_meta_op *op);

/* The rest return false without memory. */

/* Removes files that no content owns any longer, and counts `allocated` until then. */
bool rfs_meta_op_remove(struct rfs_cache *cache, uint64_t id, uint64_t allocated);

/* Frees at least `bytes` from the content's end, then loads its map. */
bool rfs_meta_op_load_map(struct rfs_content *content, uint64_t bytes);

/* Strikes blocks from the map at once, and from their record soon. */
bool rfs_meta_op_forget(struct rfs_content *content, uint64_t extent, uint32_t blocks);

/* Works out a complete content's digest; then merges it with its twin, or distrusts it. */
bool rfs_meta_op_digest(struct rfs_content *content);

#endif
