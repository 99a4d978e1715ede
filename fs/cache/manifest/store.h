/* Keeps all manifests in one file, which is replaced whole: a crash or a power loss leaves the old
 * manifests or the new. docs/cache.md has the format.
 *
 * Threads:  the loop's thread only, but for rfs_manifest_store_read, which blocks.
 * Lifetime: the store borrows the set and the room. Stop it once no metadata operation is left.
 */
#ifndef RFS_FS_CACHE_MANIFEST_STORE_H
#define RFS_FS_CACHE_MANIFEST_STORE_H

#include "fs/cache/index/room.h"
#include "fs/cache/manifest/manifest.h"

struct rfs_manifest_store {
    struct rfs_manifests *set;
    struct rfs_room *room;
    struct rfs_timer timer;
    bool unsaved;
    int result;             /* of the latest save that has ended */
    uint64_t file_bytes;    /* what the file takes on the disk */
    uint64_t writing_bytes; /* what its successors take while they are written */
    uint8_t *file;          /* from the read until the load; NULL if there is none */
    size_t file_size;
};

void rfs_manifest_store_init(struct rfs_manifest_store *store, struct rfs_manifests *set,
                             struct rfs_room *room);
/* Reads the file into memory, once the disk's directory is open. Repeat it only if it fails. */
int rfs_manifest_store_read(struct rfs_manifest_store *store, struct rfs_error *error);
/* Fills the empty set from what was read, once the catalog is loaded and the room has its limit. If
 * the file is damaged, each content that it pinned keeps a pin of its own. False without memory. */
bool rfs_manifest_store_load(struct rfs_manifest_store *store);
void rfs_manifest_store_stop(struct rfs_manifest_store *store);

/* Notes that the file is out of date. It is written within a second, and again if that fails. */
void rfs_manifest_store_save(struct rfs_manifest_store *store);
/* Prunes the set and writes it as the next metadata operation, if the file is out of date. */
void rfs_manifest_store_flush(struct rfs_manifest_store *store);

#endif
