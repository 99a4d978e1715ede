/* The driver's socket. The kubelet refuses a second socket for one driver, so during a rollout the
 * new driver replaces the old one's, and nobody removes it at the end. If the driver that has the
 * path ends first, another that still runs takes it back.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_CSI_LISTENER_H
#define RFS_CSI_LISTENER_H

#include "common/event/acceptor.h"
#include "csi/grpc.h"

#include <sys/un.h>

struct rfs_csi_listener {
    struct rfs_loop *loop;
    struct rfs_grpc_server *server;
    struct sockaddr_un address;
    struct rfs_acceptor acceptor;
    struct rfs_timer check;
};

int rfs_csi_listener_start(struct rfs_csi_listener *listener, struct rfs_loop *loop,
                           const char *path, struct rfs_grpc_server *server,
                           struct rfs_error *error);

#endif
