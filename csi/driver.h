/* rdmafs-csi: what its services share.
 *
 * Threads: the loop's thread only. The loop never touches a FUSE mount or the mount table.
 */
#ifndef RFS_CSI_DRIVER_H
#define RFS_CSI_DRIVER_H

#include "csi/command.h"
#include "csi/config.h"
#include "csi/grpc.h"
#include "csi/lanes.h"

struct rfs_csi_settings {
    const char *config;
    const char *node_id;
    const char *socket;
    const char *kubelet_socket;
    uint64_t timeout_us;
    uint64_t warm_timeout_us;
};

struct rfs_csi_driver {
    struct rfs_csi_settings settings;
    struct rfs_loop *loop;
    struct rfs_csi_config config;
    struct rfs_workqueue *table_thread; /* for mount_table.h */
    struct rfs_csi_lanes lanes;
    struct rfs_csi_commands commands;
    struct rfs_list publications; /* under way; at most one for each target */
};

/* services.c. Their context is the driver. */
extern const struct rfs_grpc_method rfs_csi_methods[];

/* publish.c */
void rfs_csi_publish(void *context, struct rfs_grpc_call *call, const void *request);
/* Ends a publication that is under way. It binds nothing after work that is submitted to the table
 * thread from now on. */
void rfs_csi_publish_cancel(struct rfs_csi_driver *driver, const char *target);

/* unpublish.c and stats.c */
void rfs_csi_unpublish(void *context, struct rfs_grpc_call *call, const void *request);
void rfs_csi_stats(void *context, struct rfs_grpc_call *call, const void *request);

#endif
