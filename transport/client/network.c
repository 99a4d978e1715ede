#include "transport/client/network.h"

#include "transport/provider/tcp/tcp.h"

#include <errno.h>
#include <string.h>

#define SCAN_EVERY_US (3 * RFS_SECOND)

/* Returns whether the port is new, or is on another device than before. */
static bool remember_port(struct rfs_ports *known, const struct rfs_port *port)
{
    for (size_t i = 0; i < known->count; i++) {
        if (!rfs_address_equal(&known->each[i].interface.address, &port->interface.address))
            continue;
        if (strcmp(known->each[i].device, port->device) == 0)
            return false;
        known->each[i] = *port;
        return true;
    }
    if (known->count == RFS_COUNT_OF(known->each))
        return false;
    rfs_ports_add(known, port);
    return true;
}

static bool update_ports(struct rfs_network *network, const struct rfs_ports *found)
{
    struct rfs_error *why = &network->why_no_verbs;
    bool changed = false;

    rfs_timer_start(network->session.loop, &network->scan, rfs_now_us() + SCAN_EVERY_US);
    if (found->count == 0)
        return false;
    if (!network->verbs &&
        (rfs_memory_check_lock_limit(&network->memory, found->device_count, why) ||
         rfs_verbs_create(network->session.loop, &network->memory, network->session.tos, false,
                          &network->verbs, why)))
        return false;
    for (size_t i = 0; i < found->count; i++)
        changed |= remember_port(&network->ports, &found->each[i]);
    return changed;
}

static void scan(struct rfs_timer *timer)
{
    struct rfs_network *network = container_of(timer, struct rfs_network, scan);
    struct rfs_ports found;

    rfs_verbs_scan(network->devices, &found, &network->why_no_verbs);
    if (update_ports(network, &found))
        network->ports_changed(network);
}

static int start_ucx(struct rfs_network *network, uint64_t memory_bytes, struct rfs_error *error)
{
    if (rfs_memory_create(&network->memory, memory_bytes, error))
        return -error->code;
    if (rfs_ucx_create(network->session.loop, &network->memory, network->devices,
                       network->session.tos, &network->ucx, error))
        return rfs_error_prefix(error, "transport=ucx");
    return 0;
}

int rfs_network_start(struct rfs_network *network, uint64_t memory_bytes, struct rfs_error *error)
{
    struct rfs_ports found = { .count = 0 };

    network->scan.fire = scan;
    network->tcp = (struct rfs_provider){ &rfs_tcp_operations, network->session.loop,
                                          &network->memory, network->session.tos };
    if (network->transport == RFS_TRANSPORT_UCX)
        return start_ucx(network, memory_bytes, error);
    if (network->transport == RFS_TRANSPORT_TCP) {
        rfs_fail(&network->why_no_verbs, RFS_REQUEST, EINVAL, "transport=tcp was asked for");
        return rfs_memory_create(&network->memory, memory_bytes, error);
    }
    rfs_verbs_scan(network->devices, &found, &network->why_no_verbs);
    if (rfs_memory_create(&network->memory,
                          rfs_memory_fit_lock_limit(memory_bytes, found.device_count), error))
        return -error->code;
    update_ports(network, &found);
    if (network->verbs || network->transport == RFS_TRANSPORT_AUTO)
        return 0;
    *error = network->why_no_verbs;
    return rfs_error_prefix(error, "transport=verbs");
}

void rfs_network_stop(struct rfs_network *network)
{
    rfs_timer_stop(&network->scan);
    if (network->verbs)
        rfs_verbs_destroy(network->verbs);
    network->verbs = NULL;
    if (network->ucx)
        rfs_ucx_destroy(network->ucx);
    network->ucx = NULL;
    rfs_memory_destroy(&network->memory);
}
