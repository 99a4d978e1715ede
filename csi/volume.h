/* A volume as a request to publish describes it, checked against the specification and the config.
 */
#ifndef RFS_CSI_VOLUME_H
#define RFS_CSI_VOLUME_H

#include "common/error.h"

#include <csi/messages.pb-c.h>
#include <limits.h>

/* In the order of the attribute's values. */
enum rfs_csi_warmth { RFS_CSI_WARM_NONE, RFS_CSI_WARM_DISK, RFS_CSI_WARM_RESIDENT };

/* It shares nothing with the request or the config, so another thread may read it. Its paths are
 * clean (path.h). */
struct rfs_csi_volume {
    char target[PATH_MAX];
    char store[NAME_MAX + 1];
    char mount[PATH_MAX];
    char path[PATH_MAX];
    char namespace[NAME_MAX + 1]; /* empty if the kubelet has named none */
    json_t *allowed;              /* the namespace's paths; the owner drops it */
    enum rfs_csi_warmth warm;
    bool noexec;
};

/* Fills a zeroed volume. Does not check that its path is allowed. */
int rfs_csi_volume_parse(struct rfs_csi_volume *volume, const Csi__Publish *request, json_t *stores,
                         struct rfs_error *error);
bool rfs_csi_volume_equal(const struct rfs_csi_volume *a, const struct rfs_csi_volume *b);

/* Fails with EACCES unless the namespace may mount `path`: the volume's, or where that leads. */
int rfs_csi_volume_check_allowed(const struct rfs_csi_volume *volume, const char *path,
                                 struct rfs_error *error);

/* Checks the two fields that every request about a volume has, and cleans the second. */
int rfs_csi_target_parse(const char *volume_id, const char *text, char *target,
                         struct rfs_error *error);

#endif
