#include "transport/provider/ucx/ports.h"

#include "common/address.h"

#include <dirent.h>
#include <errno.h>
#include <linux/filter.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

static bool option_is(int fd, int name, int wanted)
{
    int value;
    socklen_t size = sizeof(value);

    return getsockopt(fd, SOL_SOCKET, name, &value, &size) == 0 && value == wanted;
}

static int add_if_listening(struct rfs_ucx_ports *ports, int fd, struct rfs_error *error)
{
    struct rfs_ucx_port *grown;
    union rfs_address address;
    struct stat status;

    /* fstat comes last: on a file it could wait for a filesystem that hangs. */
    if (!option_is(fd, SO_ACCEPTCONN, 1) || !option_is(fd, SO_PROTOCOL, IPPROTO_TCP) ||
        fstat(fd, &status))
        return 0;
    grown = reallocarray(ports->each, ports->count + 1, sizeof(*grown));
    if (!grown)
        return rfs_fail_memory(error);
    address = rfs_socket_local(fd);
    grown[ports->count++] = (struct rfs_ucx_port){ fd, rfs_address_port(&address), status.st_ino };
    ports->each = grown;
    return 0;
}

int rfs_ucx_ports_list(struct rfs_ucx_ports *ports, struct rfs_error *error)
{
    DIR *directory = opendir("/proc/self/fd");
    const struct dirent *entry;
    int result = 0;

    if (!directory)
        return rfs_fail_errno(error, RFS_RESOURCE, errno,
                              "cannot look for UCX's ports in /proc/self/fd");
    while (result == 0 && (entry = readdir(directory))) {
        if (entry->d_name[0] != '.')
            result = add_if_listening(ports, (int)strtol(entry->d_name, NULL, 10), error);
    }
    closedir(directory);
    return result;
}

static bool lists(const struct rfs_ucx_ports *ports, const struct rfs_ucx_port *port)
{
    for (size_t i = 0; i < ports->count; i++) {
        if (ports->each[i].inode == port->inode)
            return true;
    }
    return false;
}

void rfs_ucx_ports_narrow(struct rfs_ucx_ports *ports, const struct rfs_ucx_ports *before,
                          const void *address, size_t address_size)
{
    size_t kept = 0;

    for (size_t i = 0; i < ports->count; i++) {
        uint16_t on_the_wire = htons(ports->each[i].number);

        if (!lists(before, &ports->each[i]) &&
            memmem(address, address_size, &on_the_wire, sizeof(on_the_wire)))
            ports->each[kept++] = ports->each[i];
    }
    ports->count = kept;
}

/* Closing the socket behind UCX's back would leave it with a stale descriptor. */
int rfs_ucx_ports_seal(const struct rfs_ucx_ports *ports, struct rfs_error *error)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    const struct sock_fprog filter = { .len = 1, .filter = &drop };

    for (size_t i = 0; i < ports->count; i++) {
        if (setsockopt(ports->each[i].fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)))
            return rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot seal UCX's port %u",
                                  ports->each[i].number);
    }
    return 0;
}

void rfs_ucx_ports_forget(struct rfs_ucx_ports *ports)
{
    free(ports->each);
    *ports = (struct rfs_ucx_ports){ 0 };
}
