/* The TCP ports on which a UCX worker listens.
 *
 * UCX lets whoever connects to one write anywhere in the process, and has no call to close them
 * or even to list them. So they are found among the process's descriptors, and sealed as soon as
 * the worker's one peer is connected. Any thread may call.
 */
#ifndef RFS_TRANSPORT_PROVIDER_UCX_PORTS_H
#define RFS_TRANSPORT_PROVIDER_UCX_PORTS_H

#include "common/error.h"

#include <sys/types.h>

/* Starts zeroed. */
struct rfs_ucx_ports {
    struct rfs_ucx_port {
        int fd;
        uint16_t number;
        ino_t inode; /* a new socket may get both the descriptor and the port of one just closed */
    } * each;
    size_t count;
};

/* Lists every TCP socket of the process that listens. */
int rfs_ucx_ports_list(struct rfs_ucx_ports *ports, struct rfs_error *error);
/* Keeps those that were not there `before` the worker, and that its address mentions. */
void rfs_ucx_ports_narrow(struct rfs_ucx_ports *ports, const struct rfs_ucx_ports *before,
                          const void *address, size_t address_size);
/* No new connection is answered afterwards. Those that are made carry on. */
int rfs_ucx_ports_seal(const struct rfs_ucx_ports *ports, struct rfs_error *error);
/* Frees the list, not the sockets. */
void rfs_ucx_ports_forget(struct rfs_ucx_ports *ports);

#endif
