/* The driver's config file: its stores, and the paths that each namespace may mount.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_CSI_CONFIG_H
#define RFS_CSI_CONFIG_H

#include "common/error.h"
#include "common/event/loop.h"

#include <sys/stat.h>

struct rfs_csi_config {
    struct rfs_loop *loop;
    const char *path;
    /* The last good "stores". Each has a "mount", and "namespaces" with arrays of clean paths. */
    json_t *stores;
    struct stat seen;
    struct rfs_timer check;
};

/* Reads the file, and from then on looks for changes every few seconds. Borrows `path`. */
int rfs_csi_config_start(struct rfs_csi_config *config, struct rfs_loop *loop, const char *path,
                         struct rfs_error *error);
/* Looks for a change now. A mistake is reported once, and leaves `stores` as it was. */
void rfs_csi_config_refresh(struct rfs_csi_config *config);

/* The "stores" of a file's text, or NULL with `error` set. */
json_t *rfs_csi_config_parse(const char *text, struct rfs_error *error);

/* A new array, which shares nothing with the store, of the paths that the namespace may mount.
 * NULL without memory. */
json_t *rfs_csi_config_allowed(const json_t *store, const char *namespace);

#endif
