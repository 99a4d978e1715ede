/* The state of this machine's RDMA ports, for a diagnosis. It opens each device, so it is slow. */
#ifndef RFS_TRANSPORT_PROVIDER_VERBS_INSPECT_H
#define RFS_TRANSPORT_PROVIDER_VERBS_INSPECT_H

#include "transport/provider/link.h"

#include <net/if.h>

#define RFS_MAX_INSPECTED 64

struct rfs_port_facts {
    char device[RFS_DEVICE_NAME_SIZE];
    unsigned number;
    int failure; /* an errno, if the device could not be asked: then the rest is not set */
    enum { RFS_INFINIBAND, RFS_ROCE, RFS_IWARP, RFS_EFA } kind;
    enum { RFS_PORT_IS_DOWN, RFS_PORT_AWAITS_MANAGER, RFS_PORT_IS_ACTIVE } state;
    bool lacks_guid; /* its device has no node GUID */
    unsigned mtu;
    unsigned largest_mtu;
    char interface[IF_NAMESIZE]; /* empty if it is not known */
    unsigned routable_gids;      /* RoCE v2, from an address that is not link-local */
    unsigned first_routable_gid; /* its index */
};

/* Fills up to RFS_MAX_INSPECTED, for the `devices` listed (NULL for all). Returns how many. */
size_t rfs_verbs_inspect(const char *devices, struct rfs_port_facts *ports);

#endif
