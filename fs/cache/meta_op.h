/* Chores: changes to the cache's files, made one after another on the keeper's thread.
 *
 * They also finish in order, so what one reports is the truth until the next one does.
 */
#ifndef RFS_FS_CACHE_META_OP_H
#define RFS_FS_CACHE_META_OP_H

#include "fs/cache/state.h"

struct rfs_chore {
    const char *action; /* completes "cannot ..." when `work` fails */
    /* On the keeper's thread, which closes `files` afterwards. Returns 0 or -errno. */
    int (*work)(struct rfs_chore *chore);
    /* On the loop's thread. `content` is NULL if it has lost these files meanwhile. */
    void (*done)(struct rfs_chore *chore, struct rfs_content *content);

    struct rfs_cache *cache;
    struct rfs_files files;
    int result;
    uint64_t allocated;
    struct rfs_disk_space space;
    struct rfs_job job;
};

/* With a content, sets `files` to its files and measures them after the work. */
void rfs_chore_submit(struct rfs_cache *cache, struct rfs_chore *chore,
                      const struct rfs_content *content);
/* The same, with `files` already set and perhaps open. */
void rfs_chore_submit_for_files(struct rfs_cache *cache, struct rfs_chore *chore);

/* The rest return false without memory. */

/* Removes files that no content owns any longer, and counts `allocated` until then. */
bool rfs_chore_remove(struct rfs_cache *cache, uint64_t id, uint64_t allocated);

/* Frees at least `bytes` from the content's end, then loads its map. */
bool rfs_chore_survey(struct rfs_content *content, uint64_t bytes);

/* Strikes blocks from the map at once, and from their record soon. */
bool rfs_chore_forget(struct rfs_content *content, uint64_t extent, uint32_t blocks);

/* Works out a complete content's digest; then merges it with its twin, or distrusts it. */
bool rfs_chore_digest(struct rfs_content *content);

#endif
