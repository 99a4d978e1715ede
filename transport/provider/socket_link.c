#include "transport/provider/socket_link.h"

#include "common/event/thread.h"

#include <assert.h>
#include <sys/socket.h>
#include <unistd.h>

static void end(struct rfs_served_link *served)
{
    struct rfs_socket_link *link = container_of(served, struct rfs_socket_link, served);

    link->ended = true;
    shutdown(link->fd, SHUT_RDWR);
}

bool rfs_socket_link_admit(struct rfs_socket_link *link, const struct rfs_ticket *ticket)
{
    assert(rfs_loop_is_current(link->gate->loop));
    link->served.end = end;
    return link->gate->admit(link->gate, ticket, &link->served);
}

void rfs_socket_link_release(struct rfs_socket_link *link)
{
    assert(rfs_loop_is_current(link->gate->loop));
    if (!link->ended)
        link->gate->link_ended(link->gate, &link->served);
    close(link->fd);
    link->destroy(link);
}

static void stopped(struct rfs_task *task)
{
    struct rfs_socket_link *link = container_of(task, struct rfs_socket_link, stopped);

    pthread_join(link->thread, NULL);
    rfs_socket_link_release(link);
}

static void *run(void *argument)
{
    struct rfs_socket_link *link = argument;

    link->serve(link);
    rfs_loop_post(link->gate->loop, &link->stopped);
    return NULL;
}

int rfs_socket_link_start(struct rfs_socket_link *link, const char *thread_name)
{
    link->stopped.run = stopped;
    return rfs_thread_start(&link->thread, thread_name, run, link);
}
