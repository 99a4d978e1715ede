/* The check "arp", for RoCE and IPoIB ports that share a subnet. */
#include "tools/ctl/doctor/doctor.h"

#include "common/process.h"
#include "common/text.h"

#include <stdlib.h>
#include <string.h>

static long read_setting(const char *root, const char *interface, const char *name)
{
    char path[PATH_MAX];
    char value[16];

    rfs_text_format(path, sizeof(path), "%s/%s/%s", root, interface, name);
    return rfs_read_small_file(path, value, sizeof(value)) > 0 ? strtol(value, NULL, 10) : 0;
}

/* The kernel goes by the greater of the interface's value and that of "all". */
static long setting_of(const char *root, const struct rfs_port *port, const char *name)
{
    char interface[IF_NAMESIZE];
    long all = read_setting(root, "all", name);
    long own =
        if_indextoname(port->interface.index, interface) ? read_setting(root, interface, name) : 0;

    return all > own ? all : own;
}

/* IPv6 answers only on the interface that has the address. */
static bool shares_subnet(const struct rfs_ports *ports, const struct rfs_port *port)
{
    for (size_t i = 0; i < ports->count && port->interface.address.any.sa_family == AF_INET; i++) {
        if (ports->each[i].interface.index != port->interface.index &&
            rfs_interface_reaches(&port->interface, &ports->each[i].interface.address))
            return true;
    }
    return false;
}

/* arp_filter has the same effect on hosts that route by source address. */
static bool answers_for_others(const char *root, const struct rfs_port *port)
{
    long ignore = setting_of(root, port, "arp_ignore");

    return ignore != 1 && ignore != 2 && !setting_of(root, port, "arp_filter");
}

void rfs_doctor_check_arp(struct rfs_doctor *doctor, const char *root,
                          const struct rfs_ports *ports)
{
    const struct rfs_port *sharing = NULL;
    const struct rfs_port *answering = NULL;
    bool accepts_local = true;

    for (size_t i = ports->count; i-- > 0;) {
        if (!shares_subnet(ports, &ports->each[i]))
            continue;
        sharing = &ports->each[i];
        if (answers_for_others(root, sharing))
            answering = sharing;
        accepts_local &= setting_of(root, sharing, "accept_local") != 0;
    }
    if (answering) {
        rfs_doctor_find(doctor, RFS_WARNING, "arp",
                        "%s (%s) shares its subnet with another port and answers ARP for it, so "
                        "connections may arrive at the wrong card",
                        answering->device, rfs_address_text(&answering->interface.address).text);
        rfs_doctor_fix(doctor, "run 'sysctl -w net.ipv4.conf.all.arp_ignore=2', or give each rail "
                               "a subnet of its own");
    } else if (sharing) {
        rfs_doctor_find(doctor, RFS_OK, "arp", "ports in one subnet answer only for themselves");
    }
    if (!accepts_local) {
        rfs_doctor_find(doctor, RFS_NOTE, "arp",
                        "this machine's ports cannot connect to each other, which matters only to "
                        "a mount of a server on this machine");
        rfs_doctor_fix(doctor, "run 'sysctl -w net.ipv4.conf.all.accept_local=1'");
    }
}
