#include "transport/client/network.h"

#include "common/log.h"
#include "transport/provider/verbs/monitor.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>

/* Returns whether a port is new, or has another device or speed than before. */
static bool remember_ports(struct rfs_ports *known, const struct rfs_ports *found)
{
    struct rfs_ports all = *known;
    bool changed = false;

    for (size_t i = 0; i < found->count; i++) {
        const struct rfs_port *port = &found->each[i];
        size_t index = rfs_ports_find(&all, port->interface.address);

        if (index == RFS_COUNT_OF(all.each))
            continue;
        changed |= index == all.count || strcmp(all.each[index].device, port->device) != 0 ||
                   all.each[index].traits.speed_mbps != port->traits.speed_mbps;
        all.count += index == all.count;
        all.each[index] = *port;
    }
    *known = (struct rfs_ports){ .count = 0 };
    for (size_t i = 0; i < all.count; i++)
        rfs_ports_add(known, &all.each[i]);
    return changed;
}

static bool update_ports(struct rfs_network *network, const struct rfs_scan *scan)
{
    const struct rfs_verbs_settings settings = { .devices = network->devices,
                                                 .tos = network->session.tos,
                                                 .ack_timeout = network->ack_timeout };
    struct rfs_error *why = &network->why_no_verbs;

    if (scan->ports.count == 0) {
        *why = scan->why_no_ports;
        return false;
    }
    if (!network->verbs &&
        (rfs_memory_check_lock_limit(&network->memory, scan->ports.device_count, why) ||
         rfs_verbs_create(network->session.loop, &network->memory, &settings, &network->verbs,
                          why)))
        return false;
    return remember_ports(&network->ports, &scan->ports);
}

static void scanned(void *owner)
{
    struct rfs_network *network = owner;
    const struct rfs_scan *scan = rfs_monitor_latest(network->monitor);

    if (network->verbs)
        rfs_verbs_follow(network->verbs, scan);
    if (update_ports(network, scan))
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

/* The port may yet appear. The other side of a rule may be meant for another server. */
static void warn_of_idle_rules(const struct rfs_network *network)
{
    for (size_t i = 0; i < network->rules.count; i++) {
        const struct rfs_prefix *local = &network->rules.each[i].local;
        bool found = false;

        for (size_t j = 0; j < network->ports.count; j++)
            found |= rfs_prefix_holds(local, &network->ports.each[j].interface.address);
        if (!found)
            rfs_log("warning: option rails: no RDMA port in use here has an address in %s/%u; this "
                    "machine's side of a pair comes first",
                    rfs_address_text(&local->address).text, local->bits);
    }
}

int rfs_network_start(struct rfs_network *network, uint64_t memory_bytes, struct rfs_error *error)
{
    const struct rfs_scan *scan;

    rfs_tcp_client_init(&network->tcp, network->session.loop, &network->memory,
                        network->session.tos);
    rfs_pacer_init(&network->pacer, network->session.loop);
    /* Clients start on different rails, so that a server's cards add up too. */
    network->turn_of_rails = randombytes_random();
    if (rfs_rail_rules_parse(network->rails, &network->rules, error))
        return -error->code;
    if (network->transport == RFS_TRANSPORT_UCX)
        return start_ucx(network, memory_bytes, error);
    if (network->transport == RFS_TRANSPORT_TCP) {
        rfs_fail(&network->why_no_verbs, RFS_REQUEST, EINVAL, "transport=tcp was asked for");
        return rfs_memory_create(&network->memory, memory_bytes, error);
    }
    if (rfs_monitor_create(network->session.loop, network->devices, scanned, network,
                           &network->monitor, error))
        return -error->code;
    scan = rfs_monitor_latest(network->monitor);
    if (rfs_memory_create(&network->memory,
                          rfs_memory_fit_lock_limit(memory_bytes, scan->ports.device_count), error))
        return -error->code;
    update_ports(network, scan);
    warn_of_idle_rules(network);
    if (network->verbs || network->transport == RFS_TRANSPORT_AUTO)
        return 0;
    *error = network->why_no_verbs;
    return rfs_error_prefix(error, "transport=verbs");
}

void rfs_network_drain(struct rfs_network *network)
{
    if (network->monitor)
        rfs_monitor_destroy(network->monitor);
    network->monitor = NULL;
    if (network->verbs)
        rfs_verbs_stop(network->verbs);
}

void rfs_network_stop(struct rfs_network *network)
{
    rfs_network_drain(network);
    if (network->verbs)
        rfs_verbs_destroy(network->verbs);
    network->verbs = NULL;
    if (network->ucx)
        rfs_ucx_destroy(network->ucx);
    network->ucx = NULL;
    rfs_memory_destroy(&network->memory);
}
