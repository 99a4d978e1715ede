/* Accepts the connections of a listening socket on a loop. While descriptors or memory are
 * short it backs off, because the socket stays readable and the loop would spin.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_COMMON_EVENT_ACCEPTOR_H
#define RFS_COMMON_EVENT_ACCEPTOR_H

#include "common/event/loop.h"

struct rfs_acceptor {
    /* Owns `fd`, which is non-blocking. */
    void (*accepted)(struct rfs_acceptor *acceptor, int fd);
    struct rfs_loop *loop; /* NULL while stopped */
    struct rfs_watch watch;
    struct rfs_timer backoff;
};

/* Listens on a bound, non-blocking socket and takes it. Closes it on failure. */
int rfs_acceptor_start(struct rfs_acceptor *acceptor, struct rfs_loop *loop, int fd);
/* Closes the socket. Does nothing to a stopped acceptor. */
void rfs_acceptor_stop(struct rfs_acceptor *acceptor);

#endif
