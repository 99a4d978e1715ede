#include "transport/provider/verbs/device.h"

#include "common/fork.h"
#include "common/text.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

void rfs_verbs_forget_removed_devices(void)
{
    struct ibv_context **devices = rdma_get_devices(NULL);

    if (devices)
        rdma_free_devices(devices);
}

/* rdma_cm knows which device has an address, on InfiniBand, RoCE and iWARP alike. */
static bool find_device(struct rdma_event_channel *channel, struct rfs_port *port)
{
    union rfs_address address = port->interface.address;
    struct rdma_cm_id *id;
    bool found;

    if (rdma_create_id(channel, &id, NULL, RDMA_PS_TCP))
        return false;
    found = rdma_bind_addr(id, &address.any) == 0 && id->verbs;
    if (found)
        rfs_text_format(port->device, sizeof(port->device), "%s",
                        ibv_get_device_name(id->verbs->device));
    rdma_destroy_id(id);
    return found;
}

static bool has_device(const struct rfs_ports *ports, const char *device)
{
    for (size_t i = 0; i < ports->count; i++) {
        if (strcmp(ports->each[i].device, device) == 0)
            return true;
    }
    return false;
}

void rfs_ports_add(struct rfs_ports *ports, const struct rfs_port *port)
{
    ports->device_count += !has_device(ports, port->device);
    ports->each[ports->count++] = *port;
}

static void find_ports(struct rdma_event_channel *channel, const char *devices,
                       struct rfs_ports *ports)
{
    struct rfs_interface interfaces[RFS_MAX_INTERFACES];
    size_t count = rfs_interfaces_list(interfaces, RFS_MAX_INTERFACES);

    for (size_t i = 0; i < count && ports->count < RFS_COUNT_OF(ports->each); i++) {
        struct rfs_port port = { .interface = interfaces[i] };

        if (find_device(channel, &port) && (!devices || rfs_text_lists(devices, port.device)))
            rfs_ports_add(ports, &port);
    }
}

/* librdmacm opens each device once for a process, and has no way to open it again. A child would
 * share that context: its memory would stay pinned until the parent ends, each of the two would
 * take some of the other's events, and librdmacm's locks may have been held at the fork. */
static bool claim_librdmacm(void)
{
    static atomic_uint owner; /* its fork generation, plus 1 */
    unsigned own = rfs_fork_generation() + 1;
    unsigned found = 0;

    return atomic_compare_exchange_strong(&owner, &found, own) || found == own;
}

int rfs_verbs_scan(const char *devices, struct rfs_ports *ports, struct rfs_error *error)
{
    struct rdma_event_channel *channel;

    ports->count = 0;
    ports->device_count = 0;
    if (access("/dev/infiniband/rdma_cm", F_OK))
        return rfs_fail(error, RFS_HARDWARE, ENODEV,
                        "this machine has no RDMA device (no /dev/infiniband/rdma_cm)");
    if (!claim_librdmacm())
        return rfs_fail(error, RFS_REQUEST, EBUSY,
                        "this process was forked from one that had opened the RDMA devices, which "
                        "the two cannot share: fork before the first connection, or start it with "
                        "exec (in Python, with multiprocessing's spawn or forkserver)");
    rfs_verbs_forget_removed_devices();
    channel = rdma_create_event_channel();
    if (!channel)
        return rfs_fail_errno(error, RFS_HARDWARE, errno,
                              "this machine has no RDMA device that can be opened");
    find_ports(channel, devices, ports);
    rdma_destroy_event_channel(channel);
    if (ports->count)
        return 0;
    if (devices)
        return rfs_fail(
            error, RFS_HARDWARE, ENODEV,
            "no RDMA device among '%s' is there with an IP address; 'rdma link' lists the devices",
            devices);
    return rfs_fail(error, RFS_HARDWARE, ENODEV,
                    "no RDMA device has an IP address on an interface that is up");
}
