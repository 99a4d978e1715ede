/* The checks "devices", "port", "mtu" and "gid". */
#include "tools/ctl/doctor/doctor.h"

#include "common/text.h"

#include <string.h>
#include <unistd.h>

#define CONNECTION_MANAGER "/dev/infiniband/rdma_cm"

/* One port, among the machine's. */
struct port_check {
    struct rfs_doctor *doctor;
    const struct rfs_port_facts *port;
    char name[RFS_DEVICE_NAME_SIZE + 16];
    const char *interface;
    const struct rfs_ports *usable;
    enum rfs_level severity; /* of a port that cannot be used: machines often have a spare one */
};

bool rfs_doctor_judge_provider(struct rfs_doctor *doctor, const struct rfs_sysfs_device *device,
                               const struct rfs_port_facts *ports, size_t port_count)
{
    for (size_t i = 0; i < port_count; i++) {
        if (strcmp(ports[i].device, device->name) == 0)
            return false;
    }
    rfs_doctor_find(doctor, port_count ? RFS_WARNING : RFS_PROBLEM, "devices",
                    "the kernel has %s%s%s, but libibverbs has no provider for it", device->name,
                    device->driver[0] ? " with the driver " : "", device->driver);
    rfs_doctor_fix(doctor,
                   "install ibverbs-providers from an rdma-core that is newer than the card, "
                   "or the vendor's provider; a container needs it in its own image");
    return true;
}

/* libibverbs also skips a device without its file, but a container is often given only some. */
static bool check_providers(struct rfs_doctor *doctor, const char *devices,
                            const struct rfs_port_facts *ports, size_t port_count)
{
    struct rfs_sysfs_device found[RFS_MAX_SYSFS_DEVICES];
    size_t count = rfs_sysfs_list_devices(RFS_SYSFS_DEVICES, devices, found);
    bool any_lacks = false;

    for (size_t i = 0; i < count && port_count < RFS_MAX_INSPECTED; i++) {
        char path[PATH_MAX];

        rfs_text_format(path, sizeof(path), "/dev/infiniband/%s", found[i].uverbs);
        if (found[i].uverbs[0] && access(path, F_OK) == 0)
            any_lacks |= rfs_doctor_judge_provider(doctor, &found[i], ports, port_count);
    }
    return !any_lacks;
}

static void explain_absence(struct rfs_doctor *doctor, const char *devices)
{
    struct rfs_port_facts all[RFS_MAX_INSPECTED];
    struct rfs_sysfs_device in_kernel[RFS_MAX_SYSFS_DEVICES];

    if (devices && rfs_verbs_inspect(NULL, all)) {
        rfs_doctor_find(doctor, RFS_PROBLEM, "devices", "there is no RDMA device among '%s'",
                        devices);
        rfs_doctor_fix(doctor, "name one that 'rdma link' lists, such as %s", all[0].device);
    } else if (rfs_sysfs_list_devices(RFS_SYSFS_DEVICES, NULL, in_kernel)) {
        rfs_doctor_find(doctor, RFS_PROBLEM, "devices",
                        "the kernel has an RDMA device, but libibverbs cannot use it");
        rfs_doctor_fix(doctor, "run 'modprobe ib_uverbs' and install ibverbs-providers; give a "
                               "container /dev/infiniband");
    } else {
        rfs_doctor_find(doctor, RFS_WARNING, "devices",
                        "this machine has no RDMA device, so data goes over TCP");
        rfs_doctor_fix(doctor, "if it has a card, load its driver (such as 'modprobe mlx5_ib') "
                               "until 'rdma link' lists it");
    }
}

static bool check_state(const struct port_check *subject)
{
    static const char *const kinds[] = { "InfiniBand", "RoCE" };
    const struct rfs_port_facts *port = subject->port;
    struct rfs_doctor *doctor = subject->doctor;

    if (port->failure) {
        rfs_doctor_find(doctor, subject->severity, "port", "%s cannot be opened: %s", subject->name,
                        strerror(port->failure));
        rfs_doctor_fix(doctor, "let this user, or this container, read and write "
                               "/dev/infiniband/uverbs*");
    } else if (port->kind == RFS_IWARP) {
        rfs_doctor_find(doctor, RFS_WARNING, "port", "%s speaks iWARP, which rdmafs does not use",
                        subject->name);
        rfs_doctor_fix(doctor, "switch the card to RoCE if it can do both; otherwise its data "
                               "goes over TCP");
    } else if (port->kind == RFS_EFA) {
        rfs_doctor_find(doctor, doctor->on_ucx ? RFS_NOTE : RFS_WARNING, "port",
                        "%s is an EFA device, which has no RC queue pairs for verbs links",
                        subject->name);
        rfs_doctor_fix(doctor, RFS_UCX_ADVICE, port->device);
    } else if (port->lacks_guid) {
        rfs_doctor_find(doctor, doctor->on_ucx ? RFS_NOTE : subject->severity, "port",
                        "%s has no node GUID, which verbs links need", subject->name);
        rfs_doctor_fix(doctor,
                       "for a virtual function, run 'ip link set PARENT vf N %s' on its host; then "
                       "unbind its driver and bind it again",
                       port->kind == RFS_ROCE ? "mac ADDRESS" : "node_guid GUID");
    } else if (port->state == RFS_PORT_AWAITS_MANAGER) {
        rfs_doctor_find(doctor, subject->severity, "port",
                        "%s has a link, but no subnet manager has set it up", subject->name);
        rfs_doctor_fix(doctor, "start one, on a switch or as opensm on one host of the fabric");
    } else if (port->state == RFS_PORT_IS_DOWN) {
        rfs_doctor_find(doctor, subject->severity, "port", "%s is down", subject->name);
        if (port->kind == RFS_INFINIBAND)
            rfs_doctor_fix(doctor, "check its cable and switch port, with 'ibstat %s %u'",
                           port->device, port->number);
        else
            rfs_doctor_fix(doctor, "run 'ip link set %s up'; then check its cable and switch port",
                           subject->interface);
    } else {
        rfs_doctor_find(doctor, RFS_OK, "port", "%s is active (%s%s%s)", subject->name,
                        kinds[port->kind], port->interface[0] ? " on " : "", port->interface);
        return true;
    }
    return false;
}

static void check_mtu(const struct port_check *subject)
{
    const struct rfs_port_facts *port = subject->port;
    struct rfs_doctor *doctor = subject->doctor;

    if (port->mtu >= port->largest_mtu) {
        rfs_doctor_find(doctor, RFS_OK, "mtu", "%s uses its largest, %u", subject->name, port->mtu);
        return;
    }
    rfs_doctor_find(doctor, RFS_WARNING, "mtu", "%s uses %u bytes a packet, and could use %u",
                    subject->name, port->mtu, port->largest_mtu);
    if (port->kind == RFS_INFINIBAND)
        rfs_doctor_fix(doctor, "raise the MTU of the partition in the subnet manager");
    else
        rfs_doctor_fix(doctor,
                       "run 'ip link set %s mtu 9000', and do the same on every host and switch "
                       "of the fabric",
                       subject->interface);
}

static const struct rfs_port *address_of(const struct port_check *subject)
{
    for (size_t i = 0; i < subject->usable->count; i++) {
        if (strcmp(subject->usable->each[i].device, subject->port->device) == 0)
            return &subject->usable->each[i];
    }
    return NULL;
}

static void check_gids(const struct port_check *subject)
{
    const struct rfs_port_facts *port = subject->port;
    const struct rfs_port *usable = address_of(subject);
    struct rfs_doctor *doctor = subject->doctor;

    if (!usable && port->kind == RFS_INFINIBAND) {
        rfs_doctor_find(doctor, doctor->on_ucx ? RFS_NOTE : subject->severity, "gid",
                        "%s has no IPoIB address, which verbs links need and UCX does not",
                        subject->name);
        rfs_doctor_fix(doctor,
                       RFS_UCX_ADVICE "; or load ib_ipoib, and give its interface an address",
                       port->device);
    } else if (!usable) {
        rfs_doctor_find(doctor, subject->severity, "gid",
                        "%s has no GID for an IP address, which a connection needs", subject->name);
        rfs_doctor_fix(doctor,
                       "run 'ip address add ADDRESS/PREFIX dev %s'; a container needs "
                       "that interface in its own network namespace, or the host's network",
                       subject->interface);
    } else if (port->kind != RFS_ROCE) {
        rfs_doctor_find(doctor, RFS_OK, "gid", "%s is reached as %s", subject->name,
                        rfs_address_text(&usable->interface.address).text);
    } else if (port->routable_gids) {
        rfs_doctor_find(doctor, RFS_OK, "gid", "%s has a RoCE v2 GID (index %u) and the address %s",
                        subject->name, port->first_routable_gid,
                        rfs_address_text(&usable->interface.address).text);
    } else {
        rfs_doctor_find(doctor, RFS_WARNING, "gid",
                        "%s has no RoCE v2 GID, so its packets cross no router", subject->name);
        rfs_doctor_fix(doctor, "enable RoCE v2 in the card's firmware, or keep all hosts on one "
                               "Ethernet segment");
    }
}

static bool check_connection_manager(struct rfs_doctor *doctor, size_t port_count)
{
    if (access(CONNECTION_MANAGER, R_OK | W_OK) == 0) {
        rfs_doctor_find(doctor, RFS_OK, "devices", "%zu RDMA port%s, and a connection manager",
                        port_count, port_count == 1 ? "" : "s");
        return true;
    }
    rfs_doctor_find(doctor, RFS_PROBLEM, "devices", "cannot use " CONNECTION_MANAGER ": %m");
    rfs_doctor_fix(doctor, "run 'modprobe rdma_ucm'; give a container that device too");
    return false;
}

void rfs_doctor_judge_port(struct rfs_doctor *doctor, const struct rfs_port_facts *port,
                           const struct rfs_ports *usable, enum rfs_level severity)
{
    struct port_check subject = { .doctor = doctor,
                                  .port = port,
                                  .interface = port->interface[0] ? port->interface : "INTERFACE",
                                  .usable = usable,
                                  .severity = severity };

    rfs_text_format(subject.name, sizeof(subject.name), "%s/%u", port->device, port->number);
    if (!check_state(&subject))
        return;
    check_mtu(&subject);
    if (usable)
        check_gids(&subject);
}

size_t rfs_doctor_check_rdma(struct rfs_doctor *doctor, const char *devices)
{
    struct rfs_port_facts ports[RFS_MAX_INSPECTED];
    size_t count = rfs_verbs_inspect(devices, ports);
    struct rfs_error ignored;
    struct rfs_ports usable;
    bool only_efa = true;
    bool can_connect;

    if (check_providers(doctor, devices, ports, count) && count == 0)
        explain_absence(doctor, devices);
    if (count == 0)
        return 0;
    for (size_t i = 0; i < count; i++)
        only_efa &= ports[i].kind == RFS_EFA;
    can_connect = !only_efa && check_connection_manager(doctor, count);
    rfs_verbs_scan(devices, &usable, &ignored);
    for (size_t i = 0; i < count; i++)
        rfs_doctor_judge_port(doctor, &ports[i], can_connect ? &usable : NULL,
                              usable.count && !devices ? RFS_WARNING : RFS_PROBLEM);
    rfs_doctor_check_arp(doctor, "/proc/sys/net/ipv4/conf", &usable);
    return usable.device_count;
}
