/* What was published at a target, kept in an extended attribute of the target's parent. It outlasts
 * the driver and a reboot, and unlike a file it never keeps the kubelet from removing the parent.
 *
 * Threads: the table thread only (mount_table.h).
 */
#ifndef RFS_CSI_RECORD_H
#define RFS_CSI_RECORD_H

#include "common/error.h"

#include <limits.h>

struct rfs_csi_record {
    json_t *request; /* as in volume.h; NULL if the target has no record */
    char store[NAME_MAX + 1];
    char directory[PATH_MAX]; /* clean; where the request's path led */
};

/* The caller drops record->request. */
int rfs_csi_record_read(const char *target, struct rfs_csi_record *record, struct rfs_error *error);
int rfs_csi_record_write(const char *target, json_t *request, const char *store,
                         const char *directory, struct rfs_error *error);
int rfs_csi_record_remove(const char *target, struct rfs_error *error);

/* `id` has PATH_MAX bytes, and is left empty if the target has no record. */
int rfs_csi_record_read_id(const char *target, char *id, struct rfs_error *error);

#endif
