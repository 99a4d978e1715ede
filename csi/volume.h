/* A volume as a request to publish describes it, checked against the specification. */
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
    char id[PATH_MAX];
    char store[NAME_MAX + 1]; /* may be empty until it is configured */
    char path[PATH_MAX];
    char namespace[NAME_MAX + 1]; /* empty if the kubelet has named none */
    enum rfs_csi_warmth warm;
    bool noexec;
    bool has_one_target; /* its access mode allows no other on the node */
    json_t *request;     /* by name, the arguments that a repeated call must not change */

    /* From the config. */
    char mount[PATH_MAX];
    json_t *allowed; /* the namespace's paths */
};

/* Fills a zeroed volume, which the caller releases even after a failure. */
int rfs_csi_volume_parse(struct rfs_csi_volume *volume, const Csi__Publish *request,
                         struct rfs_error *error);
void rfs_csi_volume_release(struct rfs_csi_volume *volume);
/* Takes what the config's `stores` now say of the volume. Does not check that it is allowed. */
int rfs_csi_volume_configure(struct rfs_csi_volume *volume, json_t *stores,
                             struct rfs_error *error);
/* The name of an argument in which an earlier request differs from the volume's, or NULL. */
const char *rfs_csi_volume_difference(const struct rfs_csi_volume *volume, const json_t *earlier);

/* Fails with EACCES unless the namespace may mount `path`: the volume's, or where that leads. */
int rfs_csi_volume_check_allowed(const struct rfs_csi_volume *volume, const char *path,
                                 struct rfs_error *error);

/* Checks the two fields that every request about a volume has, and cleans the second. */
int rfs_csi_target_parse(const char *volume_id, const char *text, char *target,
                         struct rfs_error *error);

#endif
