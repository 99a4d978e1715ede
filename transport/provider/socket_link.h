/* The server's end of a link that is a socket, as on TCP and UCX. It may have a thread of its own.
 *
 * Threads:  the loop's thread, but for `serve`.
 * Lifetime: from its admission until `destroy`, which runs once no thread serves it.
 */
#ifndef RFS_TRANSPORT_PROVIDER_SOCKET_LINK_H
#define RFS_TRANSPORT_PROVIDER_SOCKET_LINK_H

#include "transport/provider/gate.h"

#include <pthread.h>

/* It starts zeroed but for the first four fields. */
struct rfs_socket_link {
    struct rfs_gate *gate;
    int fd;
    /* For rfs_socket_link_start. Runs on the link's thread, and returns when the socket is shut
     * down, or sooner. */
    void (*serve)(struct rfs_socket_link *link);
    /* The socket is closed by now. */
    void (*destroy)(struct rfs_socket_link *link);

    struct rfs_served_link served;
    bool ended;
    pthread_t thread;
    struct rfs_task stopped;
};

/* Returns whether the gate lets it in. If not, it and its socket stay the caller's. */
bool rfs_socket_link_admit(struct rfs_socket_link *link, const struct rfs_ticket *ticket);
/* Starts an admitted link's thread. Returns 0 or -errno. */
int rfs_socket_link_start(struct rfs_socket_link *link, const char *thread_name);
/* Ends an admitted link that has no thread. */
void rfs_socket_link_release(struct rfs_socket_link *link);

#endif
