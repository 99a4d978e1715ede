/* Warming: brings a set of files into the disk cache, or into resident memory. A set that is
 * too large is refused at the start. A warming may also just check how much of its set is there.
 *
 * The caller polls a warming for progress, and names it by its id. One that is not polled
 * for too long is ended, so a caller that was killed holds nothing for long.
 */
#ifndef RFS_FS_MOUNT_ADMIN_WARM_H
#define RFS_FS_MOUNT_ADMIN_WARM_H

#include "fs/mount/admin/warm_models.h"
#include "fs/mount/fuse/mount.h"

struct rfs_warming;

enum rfs_warm_mode { RFS_WARM_FETCH, RFS_WARM_PIN, RFS_WARM_CHECK };

struct rfs_warm_progress {
    uint64_t files;
    uint64_t bytes;
    uint64_t cached_files; /* complete ones */
    uint64_t cached_bytes;
    uint64_t small_files; /* left out, as too small to be resident */
    bool finished;
    const struct rfs_error *error; /* NULL unless it failed; lasts until the watcher returns */
};

typedef void rfs_warm_watcher(void *context, const struct rfs_warm_progress *progress);

/* The mount must have resident files if it is `resident`, and else a disk cache. */
int rfs_warming_create(struct rfs_mount *mount, bool resident, struct rfs_warming **out,
                       struct rfs_error *error);
/* NULL if it has ended. */
struct rfs_warming *rfs_warming_find(struct rfs_mount *mount, uint64_t id);
uint64_t rfs_warming_id(const struct rfs_warming *warming);
bool rfs_warming_is_resident(const struct rfs_warming *warming);

/* Adds a regular file, before the first watch. Without a `route` it belongs to no model, and a pin
 * is its entry's own. */
int rfs_warming_add(struct rfs_warming *warming, struct rfs_node *node,
                    const struct rfs_warm_route *route, struct rfs_error *error);

/* The first call sets the mode and starts the work, or refuses it if it does not fit. After 0,
 * `watcher` runs once, within a moment and never inside this call. A warming ends once it has said
 * that it is finished.
 */
int rfs_warming_watch(struct rfs_warming *warming, enum rfs_warm_mode mode,
                      rfs_warm_watcher *watcher, void *context, struct rfs_error *error);

void rfs_warmings_end(struct rfs_mount *mount);

#endif
