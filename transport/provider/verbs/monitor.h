/* Scans for RDMA ports, off the loop, whenever the kernel says that an address, a GID or a device
 * has changed.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_TRANSPORT_PROVIDER_VERBS_MONITOR_H
#define RFS_TRANSPORT_PROVIDER_VERBS_MONITOR_H

#include "transport/provider/verbs/scan.h"

struct rfs_monitor;

/* Makes the first scan itself, which blocks. `scanned` runs after each later one, which may have
 * found nothing new. */
int rfs_monitor_create(struct rfs_loop *loop, const char *devices, void (*scanned)(void *owner),
                       void *owner, struct rfs_monitor **out, struct rfs_error *error);
/* Turns the loop until a scan has ended. `scanned` does not run. */
void rfs_monitor_destroy(struct rfs_monitor *monitor);

/* The latest scan. Its `devices` are valid only inside `scanned`. */
const struct rfs_scan *rfs_monitor_latest(const struct rfs_monitor *monitor);

#endif
