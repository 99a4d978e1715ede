/* The client's end of a link, as far as it is on the loop's thread. */
#include "common/event/thread.h"
#include "transport/provider/tcp/tcp.h"
#include "transport/provider/ucx/context.h"
#include "transport/provider/ucx/getter.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

struct connected_link {
    struct rfs_ucx_link shared;
    struct rfs_ticket ticket;
    size_t next_to_post;
    pthread_t thread;
    bool thread_running;
    bool disconnected;
    struct rfs_error cause;
    struct rfs_task stopped;
};

static struct connected_link *from_base(struct rfs_link *base)
{
    return container_of(base, struct connected_link, shared.base);
}

static void *run(void *argument)
{
    struct connected_link *link = argument;

    rfs_ucx_run_reads(&link->shared, &link->cause);
    rfs_loop_post(link->shared.base.provider->loop, &link->stopped);
    return NULL;
}

static void connected(struct rfs_task *task)
{
    const struct rfs_link *base = &container_of(task, struct rfs_ucx_link, connected)->base;

    if (!base->silent)
        base->events->connected(base->owner, RFS_TCP_DOMAIN);
}

static void release(struct connected_link *link)
{
    if (link->shared.socket.fd >= 0)
        close(link->shared.socket.fd);
    if (link->shared.wake_fd >= 0)
        close(link->shared.wake_fd);
    free(link);
}

static void stopped(struct rfs_task *task)
{
    struct connected_link *link = container_of(task, struct connected_link, stopped);

    if (link->thread_running)
        pthread_join(link->thread, NULL);
    link->thread_running = false;
    if (!link->disconnected) {
        rfs_link_report_broken(&link->shared.base, &link->cause);
        return;
    }
    rfs_link_report_closed(&link->shared.base);
    release(link);
}

static void socket_connected(struct rfs_watch *watch, uint32_t events)
{
    struct connected_link *link = container_of(watch, struct connected_link, shared.socket);
    int result;

    (void)events;
    rfs_watch_stop(link->shared.base.provider->loop, watch);
    result = rfs_tcp_introduce(watch->fd, RFS_GREETING_UCX, &link->ticket);
    if (result == 0 && fcntl(watch->fd, F_SETFL, 0))
        result = -errno;
    if (result == 0)
        result = rfs_thread_start(&link->thread, "ucx-link", run, link);
    link->thread_running = result == 0;
    if (result == 0)
        return;
    rfs_fail_errno(&link->cause, RFS_NETWORK, -result, "UCX's side channel");
    rfs_link_report_broken(&link->shared.base, &link->cause);
}

static int open_descriptors(struct rfs_ucx_link *link, const union rfs_address *remote)
{
    const struct rfs_provider *provider = link->base.provider;

    link->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    link->socket.fd = link->wake_fd < 0 ? -errno : rfs_socket_connect(remote, provider->tos);
    return link->socket.fd < 0 ? link->socket.fd
                               : rfs_watch_start(provider->loop, &link->socket, EPOLLOUT);
}

static int ucx_connect(struct rfs_provider *provider, const struct rfs_connect_params *params,
                       struct rfs_link **out, struct rfs_error *error)
{
    struct connected_link *link = calloc(1, sizeof(*link));
    int result;

    if (!link)
        return rfs_fail_memory(error);
    rfs_link_init(&link->shared.base, provider, params);
    link->shared.ucx = container_of(provider, struct rfs_ucx, provider);
    link->shared.connected.run = connected;
    link->shared.socket.ready = socket_connected;
    link->ticket = params->ticket;
    link->stopped.run = stopped;
    result = open_descriptors(&link->shared, &params->rail.remote);
    if (result) {
        release(link);
        return rfs_fail_errno(error, RFS_NETWORK, -result, "UCX's side channel");
    }
    *out = &link->shared.base;
    return 0;
}

static void ucx_send(struct rfs_link *base, struct rfs_list *chain)
{
    struct connected_link *link = from_base(base);
    struct rfs_wr *wr;

    while ((wr = RFS_LIST_POP(chain, struct rfs_wr, in_queue)))
        atomic_store(&link->shared.queue[link->next_to_post++ % RFS_LINK_DEPTH], wr);
    eventfd_write(link->shared.wake_fd, 1);
}

static void ucx_disrupt(struct rfs_link *base)
{
    shutdown(from_base(base)->shared.socket.fd, SHUT_RDWR);
}

static void ucx_disconnect(struct rfs_link *base)
{
    struct connected_link *link = from_base(base);

    base->silent = true;
    link->disconnected = true;
    rfs_watch_stop(base->provider->loop, &link->shared.socket);
    if (link->thread_running)
        ucx_disrupt(base);
    else
        rfs_loop_post(base->provider->loop, &link->stopped);
}

const struct rfs_provider_operations rfs_ucx_operations = {
    .name = "ucx",
    .connect = ucx_connect,
    .post = rfs_link_enqueue,
    .send = ucx_send,
    .disrupt = ucx_disrupt,
    .disconnect = ucx_disconnect,
};
