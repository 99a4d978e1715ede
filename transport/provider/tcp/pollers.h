/* A few threads that serve many sockets. There is a thread for each socket up to a limit, and any
 * thread takes any socket that is ready, so a peer that stalls holds up no other.
 *
 * Threads:  call in only from the loop's thread.
 * Lifetime: a socket belongs to the pollers from `add` until its `stopped`. To bring that about,
 *           shut it down. Pollers without sockets have no thread and need no cleanup.
 */
#ifndef RFS_TRANSPORT_PROVIDER_TCP_POLLERS_H
#define RFS_TRANSPORT_PROVIDER_TCP_POLLERS_H

#include "common/event/loop.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

/* What `step` returns if it can go on at once. */
#define RFS_POLL_AGAIN 0

struct rfs_pollers {
    struct rfs_loop *loop;
    const char *thread_name;
    unsigned max_threads;
    int epoll_fd;      /* open while there is a user */
    size_t user_count; /* sockets whose `stopped` has yet to run */

    pthread_mutex_t lock; /* guards changes to the rest */
    atomic_size_t socket_count;
    atomic_uint thread_count;
};

struct rfs_polled_socket {
    int fd;
    /* Does a bounded piece of work without blocking, on one thread at a time. Returns EPOLLIN or
     * EPOLLOUT to wait for that, RFS_POLL_AGAIN, or -errno to stop. */
    int (*step)(struct rfs_polled_socket *socket);
    /* On the loop's thread. The socket is still open. */
    void (*stopped)(struct rfs_polled_socket *socket, int result);

    /* Private to the pollers. */
    struct rfs_pollers *pollers;
    /* Held from the first step until epoll_ctl has returned, by when another thread may have been
     * woken for the socket. It orders the threads' work, and the close that follows. */
    pthread_mutex_t lock;
    int result;
    bool ends_thread;
    pthread_t thread;
    struct rfs_task finish;
};

/* What a step returns after a call on its socket has failed, or has met the end of the stream. */
static inline int rfs_poll_failure(ssize_t result, int event)
{
    if (result == 0)
        return -ECONNRESET;
    return errno == EAGAIN ? event : -errno;
}

void rfs_pollers_init(struct rfs_pollers *pollers, struct rfs_loop *loop, const char *thread_name);
/* The first step follows `event`. Returns 0 or -errno. */
int rfs_pollers_add(struct rfs_pollers *pollers, struct rfs_polled_socket *socket, int event);

#endif
