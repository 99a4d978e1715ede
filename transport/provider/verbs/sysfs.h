/* What sysfs says of RDMA devices, whether or not libibverbs can open them.
 *
 * `root` is RFS_SYSFS_DEVICES, or a tree like it. Any thread may call in. Reading a port's files
 * makes the kernel ask the card.
 */
#ifndef RFS_TRANSPORT_PROVIDER_VERBS_SYSFS_H
#define RFS_TRANSPORT_PROVIDER_VERBS_SYSFS_H

#include "transport/proto/wire.h"

#define RFS_SYSFS_DEVICES "/sys/class/infiniband"
#define RFS_MAX_SYSFS_DEVICES 64

/* UCX is otherwise given only the device behind an IP address. Takes the device's name. */
#define RFS_UCX_ADVICE                                                                             \
    "use transport=ucx, with --ucx on the servers and UCX_NET_DEVICES=%s:1 in the environment of " \
    "both"

struct rfs_sysfs_device {
    char name[RFS_DEVICE_NAME_SIZE];
    char driver[RFS_DEVICE_NAME_SIZE]; /* of its PCI device; empty for a software one */
    char uverbs[RFS_DEVICE_NAME_SIZE]; /* its file's name in /dev/infiniband; empty if none */
};

/* Fills up to RFS_MAX_SYSFS_DEVICES, for the `devices` listed (NULL for all). Returns how many. */
size_t rfs_sysfs_list_devices(const char *root, const char *devices, struct rfs_sysfs_device *out);

struct rfs_port_traits rfs_sysfs_port_traits(const char *root, const char *device, unsigned port);

/* Fails, pointing to UCX, if one of the `devices` is EFA or, where `no_address` is why there are no
 * verbs, an active InfiniBand one. Else returns 0 and leaves `error` alone. */
int rfs_sysfs_suggest_ucx(const char *root, const char *devices, bool no_address,
                          struct rfs_error *error);

#endif
