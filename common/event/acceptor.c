#include "common/event/acceptor.h"

#include "common/error.h"

#include <assert.h>
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#define BACKOFF_US (200 * RFS_MILLISECOND)

static void resume(struct rfs_timer *timer)
{
    struct rfs_acceptor *acceptor = container_of(timer, struct rfs_acceptor, backoff);

    if (rfs_watch_start(acceptor->loop, &acceptor->watch, EPOLLIN))
        rfs_timer_start(acceptor->loop, timer, rfs_now_us() + BACKOFF_US);
}

static void ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_acceptor *acceptor = container_of(watch, struct rfs_acceptor, watch);
    int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct rfs_error error;

    (void)events;
    if (fd >= 0) {
        acceptor->accepted(acceptor, fd);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
        rfs_fail_errno(&error, RFS_RESOURCE, errno, "cannot accept a connection");
        rfs_error_report(&error);
        rfs_watch_stop(acceptor->loop, watch);
        rfs_timer_start(acceptor->loop, &acceptor->backoff, rfs_now_us() + BACKOFF_US);
    }
}

int rfs_acceptor_start(struct rfs_acceptor *acceptor, struct rfs_loop *loop, int fd)
{
    int result;

    assert(acceptor->accepted);
    acceptor->watch = (struct rfs_watch){ .fd = fd, .ready = ready };
    acceptor->backoff.fire = resume;
    result = listen(fd, SOMAXCONN) ? -errno : rfs_watch_start(loop, &acceptor->watch, EPOLLIN);
    if (result)
        close(fd);
    else
        acceptor->loop = loop;
    return result;
}

void rfs_acceptor_stop(struct rfs_acceptor *acceptor)
{
    if (!acceptor->loop)
        return;
    rfs_timer_stop(&acceptor->backoff);
    rfs_watch_stop(acceptor->loop, &acceptor->watch);
    close(acceptor->watch.fd);
    acceptor->loop = NULL;
}
