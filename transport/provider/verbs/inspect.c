#include "transport/provider/verbs/inspect.h"

#include "common/process.h"
#include "common/text.h"

#include <errno.h>
#include <glob.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <string.h>

static unsigned mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

/* A port that is down has no GID from which to find its interface. */
static void find_interface(struct rfs_port_facts *port)
{
    char path[PATH_MAX];
    glob_t found;

    rfs_text_format(path, sizeof(path), "/sys/class/infiniband/%s/parent", port->device);
    if (rfs_read_small_file(path, port->interface, sizeof(port->interface)) > 0) {
        port->interface[strcspn(port->interface, "\n")] = '\0';
        return;
    }
    rfs_text_format(path, sizeof(path), "/sys/class/infiniband/%s/device/net/*", port->device);
    if (glob(path, 0, NULL, &found))
        return;
    if (found.gl_pathc == 1)
        rfs_text_format(port->interface, sizeof(port->interface), "%s",
                        strrchr(found.gl_pathv[0], '/') + 1);
    globfree(&found);
}

static void count_gids(struct ibv_context *context, uint32_t table_length,
                       struct rfs_port_facts *port)
{
    for (uint32_t index = 0; index < table_length; index++) {
        struct ibv_gid_entry entry;

        if (ibv_query_gid_ex(context, port->number, index, &entry, 0) ||
            entry.gid_type != IBV_GID_TYPE_ROCE_V2 ||
            (entry.gid.raw[0] == 0xfe && (entry.gid.raw[1] & 0xc0) == 0x80))
            continue;
        if (port->routable_gids++ == 0) {
            port->first_routable_gid = index;
            if_indextoname(entry.ndev_ifindex, port->interface);
        }
    }
}

static void inspect_port(struct ibv_context *context, struct rfs_port_facts *port)
{
    struct ibv_port_attr attributes;

    port->failure = ibv_query_port(context, (uint8_t)port->number, &attributes);
    if (port->failure)
        return;
    if (context->device->transport_type == IBV_TRANSPORT_IWARP)
        port->kind = RFS_IWARP;
    else if (context->device->transport_type == IBV_TRANSPORT_UNSPECIFIED)
        port->kind = RFS_EFA;
    else if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET)
        port->kind = RFS_ROCE;
    if (attributes.state == IBV_PORT_ACTIVE)
        port->state = RFS_PORT_IS_ACTIVE;
    else if (attributes.state > IBV_PORT_DOWN && port->kind == RFS_INFINIBAND)
        port->state = RFS_PORT_AWAITS_MANAGER;
    port->lacks_guid = !ibv_get_device_guid(context->device);
    port->mtu = mtu_bytes(attributes.active_mtu);
    port->largest_mtu = mtu_bytes(attributes.max_mtu);
    find_interface(port);
    if (port->kind == RFS_ROCE)
        count_gids(context, (uint32_t)attributes.gid_tbl_len, port);
}

static size_t inspect_device(struct ibv_device *device, struct rfs_port_facts *ports, size_t room)
{
    struct ibv_context *context = ibv_open_device(device);
    struct ibv_device_attr attributes = { .phys_port_cnt = 1 };
    int failure = context ? ibv_query_device(context, &attributes) : errno;
    size_t count = rfs_min(attributes.phys_port_cnt, room);

    for (size_t i = 0; i < count; i++) {
        ports[i] = (struct rfs_port_facts){ .number = (unsigned)i + 1, .failure = failure };
        rfs_text_format(ports[i].device, sizeof(ports[i].device), "%s",
                        ibv_get_device_name(device));
        if (context && !failure)
            inspect_port(context, &ports[i]);
    }
    if (context)
        ibv_close_device(context);
    return count;
}

size_t rfs_verbs_inspect(const char *devices, struct rfs_port_facts *ports)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    size_t count = 0;

    for (size_t i = 0; list && list[i]; i++) {
        if (!devices || rfs_text_lists(devices, ibv_get_device_name(list[i])))
            count += inspect_device(list[i], ports + count, RFS_MAX_INSPECTED - count);
    }
    if (list)
        ibv_free_device_list(list);
    return count;
}
