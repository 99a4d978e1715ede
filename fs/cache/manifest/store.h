/* Keeps all manifests in one file, which is replaced whole: a crash or a power loss leaves the old
 * manifests or the new. docs/cache.md has the format.
 *
 * Threads:  the loop's thread only. Only load blocks.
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
};

/* Fills the empty set from the file, once the catalog is loaded and the room is initialized. If the
 * file is damaged, each content that it pinned keeps a pin of its own. A read that fails is an
 * error, and changes nothing on the disk. */
int rfs_manifest_store_load(struct rfs_manifest_store *store, struct rfs_manifests *set,
                            struct rfs_room *room, struct rfs_error *error);
void rfs_manifest_store_stop(struct rfs_manifest_store *store);

/* Notes that the file is out of date. It is written within a second, and again if that fails. */
void rfs_manifest_store_save(struct rfs_manifest_store *store);
/* Prunes the set and writes it as the next metadata operation, if the file is out of date. */
void rfs_manifest_store_flush(struct rfs_manifest_store *store);

#endif
