/* The models of one warming: each path that the user named, and the names by which its files were
 * reached. They become the disk cache's manifests once every file is cached.
 */
#ifndef RFS_FS_MOUNT_ADMIN_WARM_MODELS_H
#define RFS_FS_MOUNT_ADMIN_WARM_MODELS_H

#include "fs/client/fill/warm_file.h"

/* How a file was reached. All three are paths from the mount's root. */
struct rfs_warm_route {
    char model[PATH_MAX];  /* as the user named it */
    char target[PATH_MAX]; /* the same, without symlinks */
    char name[PATH_MAX];   /* at or below `model` */
};

struct rfs_warm_models {
    void (*walked)(struct rfs_warm_models *models, const struct rfs_error *error);
    struct rfs_list all;
    uint64_t name_count;
    uint64_t record_bytes; /* at most what they add to the cache's size */
};

void rfs_warm_models_init(struct rfs_warm_models *models);
void rfs_warm_models_clear(struct rfs_warm_models *models);

/* The files of one model are added in a row. Borrows `file`, which is NULL for an empty one. */
int rfs_warm_models_add(struct rfs_warm_models *models, const struct rfs_warm_route *route,
                        const struct rfs_warm_file *file, struct rfs_error *error);
/* Finds each model's names, which are saved with it. Returns false if there is no model. Otherwise
 * `walked` runs once and never inside this call, unless the models are cleared first. */
bool rfs_warm_models_walk(struct rfs_warm_models *models, struct rfs_client *client);
/* Every file must be held, and the models walked. Call it once: it records all or none. */
int rfs_warm_models_record(const struct rfs_warm_models *models, struct rfs_cache *cache, bool pin,
                           struct rfs_error *error);

#endif
