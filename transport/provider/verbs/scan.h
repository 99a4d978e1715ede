/* Finds the addresses of this machine that have an InfiniBand or RoCE device behind them.
 *
 * A scan reads the kernel's GID tables, and takes no reference to their entries. It opens each
 * allowed device once, and no other.
 *
 * Threads: one at a time. A scan may wait for a card's firmware, so keep it off a loop.
 */
#ifndef RFS_TRANSPORT_PROVIDER_VERBS_SCAN_H
#define RFS_TRANSPORT_PROVIDER_VERBS_SCAN_H

#include "transport/provider/verbs/verbs.h"

struct ibv_device;
struct ibv_gid_entry;

/* What an address has in the GID tables. */
struct rfs_port_gids {
    uint64_t entries; /* a bit for each, by a hash of its device, port and index */
    /* An entry has gone since the scan before. A connection that used it is dead, even if the
     * address is back. */
    bool replaced;
};

struct rfs_scan {
    struct rfs_ports ports;
    struct rfs_port_gids gids[RFS_MAX_ADDRESSES]; /* for each of `ports` */
    struct rfs_error why_no_ports;
    struct rfs_interface interfaces[RFS_MAX_INTERFACES]; /* with a device or without */
    size_t interface_count;
    bool has_iwarp; /* among all devices, allowed or not */
    /* All devices, up to a NULL, or NULL for none. Valid until the next scan. */
    struct ibv_device **devices;
};

struct rfs_scanner {
    const char *allowed; /* as `devices` in rfs_verbs_scan */
    int epoll_fd;        /* gets the event descriptor of each device that is opened; or -1 */
    struct rfs_list opened;
    bool lacks_guid; /* an allowed device does, and is left out */
    struct rfs_scan found;
};

void rfs_scanner_init(struct rfs_scanner *scanner, const char *allowed, int epoll_fd);
void rfs_scanner_finish(struct rfs_scanner *scanner);

/* Takes the events of the open devices. Returns whether there was one that calls for a scan. */
bool rfs_scanner_take_events(struct rfs_scanner *scanner);
/* Updates `found`. It looks for devices that came or went only if `list_devices`. Fails if it
 * could not look, as for want of descriptors: then `found` tells nothing new. */
int rfs_scanner_scan(struct rfs_scanner *scanner, bool list_devices);

/* Whether connections on a local address, whatever its port, can still work. */
bool rfs_scan_keeps(const struct rfs_scan *scan, const union rfs_address *local);
bool rfs_scan_has_device(const struct rfs_scan *scan, const struct ibv_device *device);
/* Whether the RDMA connection manager would use this entry for the address. */
bool rfs_gid_serves(const struct ibv_gid_entry *entry, const struct rfs_interface *interface);

#endif
