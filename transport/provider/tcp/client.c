#include "transport/provider/tcp/tcp.h"

#include "common/event/thread.h"

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* With this many READs to answer, the server is still busy when the first of them has arrived. */
enum { BUSY_READS = 2 };

struct tcp_link {
    struct rfs_link base;
    struct rfs_watch socket; /* watched until the thread starts */
    struct rfs_ticket ticket;
    pthread_t thread;
    bool thread_running;
    bool disconnected;
    int thread_result;
    struct rfs_task admitted;
    struct rfs_task stopped;

    /* A ring of posted READs, which are answered in order. The loop fills each entry, and the
     * link's thread empties it. */
    _Atomic(struct rfs_wr *) awaited[RFS_LINK_DEPTH];
    size_t next_to_post;

    /* A send costs more than all the loop's other work for a READ. So the loop leaves the bulk
     * requests of a busy link to the link's thread, which sends them after its next answer. */
    pthread_mutex_t lock; /* guards the requests, and keeps them in order on the socket */
    uint8_t requests[RFS_LINK_DEPTH * RFS_TCP_REQUEST_SIZE];
    struct rfs_encoder unsent; /* into `requests` */
    atomic_bool has_unsent;
    atomic_int unanswered; /* of the requests that were sent */
};

static struct tcp_link *from_base(struct rfs_link *base)
{
    return container_of(base, struct tcp_link, base);
}

static void tcp_disrupt(struct rfs_link *base)
{
    shutdown(from_base(base)->socket.fd, SHUT_RDWR);
}

/* Needs the lock. A full queue of requests fits any socket buffer, so a short send means a dead
 * socket. */
static void send_requests(struct tcp_link *link)
{
    size_t length = link->unsent.used;

    link->unsent = RFS_ENCODER(link->requests);
    atomic_store(&link->has_unsent, false);
    atomic_fetch_add(&link->unanswered, (int)(length / RFS_TCP_REQUEST_SIZE));
    if (length && send(link->socket.fd, link->requests, length, MSG_NOSIGNAL | MSG_DONTWAIT) !=
                      (ssize_t)length)
        tcp_disrupt(&link->base);
}

static void note_answer(struct tcp_link *link)
{
    atomic_fetch_sub(&link->unanswered, 1);
    if (!atomic_load(&link->has_unsent))
        return;
    pthread_mutex_lock(&link->lock);
    send_requests(link);
    pthread_mutex_unlock(&link->lock);
}

static int receive_answer(int fd, uint32_t *status, uint32_t *length)
{
    uint8_t bytes[RFS_TCP_ANSWER_SIZE] = { 0 };
    struct rfs_decoder decoder = { .data = bytes, .left = sizeof(bytes) };
    int result = rfs_tcp_receive(fd, bytes, sizeof(bytes));

    *status = rfs_get_u32(&decoder);
    *length = rfs_get_u32(&decoder);
    return result;
}

static int await_admission(struct tcp_link *link)
{
    uint32_t status;
    uint32_t length;
    int result = receive_answer(link->socket.fd, &status, &length);

    if (result || status != RFS_SUCCESS)
        return result ? result : -EACCES;
    rfs_loop_post(link->base.provider->loop, &link->admitted);
    return 0;
}

static int receive_read(struct tcp_link *link, size_t place)
{
    struct rfs_wr *wr;
    uint32_t status;
    uint32_t length;
    int result = receive_answer(link->socket.fd, &status, &length);

    if (result)
        return result;
    wr = atomic_exchange(&link->awaited[place], NULL);
    if (!wr)
        return -EPROTO;
    if (status != RFS_SUCCESS || length != wr->length) {
        rfs_link_reap(wr, status == RFS_REM_ACCESS_ERR ? RFS_REM_ACCESS_ERR : RFS_BAD_RESP_ERR);
        return -EPROTO;
    }
    result = rfs_tcp_receive(link->socket.fd, wr->local, length);
    if (result)
        return result;
    note_answer(link);
    rfs_link_reap(wr, RFS_SUCCESS);
    return 0;
}

static void *receive_all(void *argument)
{
    struct tcp_link *link = argument;
    int result = await_admission(link);

    for (size_t count = 0; result == 0; count++)
        result = receive_read(link, count % RFS_LINK_DEPTH);
    link->thread_result = result;
    rfs_loop_post(link->base.provider->loop, &link->stopped);
    return NULL;
}

static void report_broken(struct tcp_link *link, int code)
{
    struct rfs_error cause;

    rfs_fail_errno(&cause, RFS_NETWORK, code, "TCP");
    rfs_link_report_broken(&link->base, &cause);
}

static void admitted(struct rfs_task *task)
{
    struct tcp_link *link = container_of(task, struct tcp_link, admitted);

    if (!link->base.silent)
        link->base.events->connected(link->base.owner, RFS_TCP_DOMAIN);
}

static void stopped(struct rfs_task *task)
{
    struct tcp_link *link = container_of(task, struct tcp_link, stopped);

    if (link->thread_running)
        pthread_join(link->thread, NULL);
    link->thread_running = false;
    if (!link->disconnected) {
        report_broken(link, -link->thread_result);
        return;
    }
    close(link->socket.fd);
    rfs_link_report_closed(&link->base);
    free(link);
}

static int introduce(struct tcp_link *link)
{
    int result = rfs_tcp_introduce(link->socket.fd, RFS_GREETING_LINK, &link->ticket);

    return result ? result : rfs_thread_start(&link->thread, "tcp-link", receive_all, link);
}

static void socket_connected(struct rfs_watch *watch, uint32_t events)
{
    struct tcp_link *link = container_of(watch, struct tcp_link, socket);
    int result;

    (void)events;
    rfs_watch_stop(link->base.provider->loop, watch);
    result = introduce(link);
    link->thread_running = result == 0;
    if (result)
        report_broken(link, -result);
}

static int tcp_connect(struct rfs_provider *provider, const struct rfs_connect_params *params,
                       struct rfs_link **out, struct rfs_error *error)
{
    struct tcp_link *link = calloc(1, sizeof(*link));
    int result;

    if (!link)
        return rfs_fail_memory(error);
    rfs_link_init(&link->base, provider, params);
    link->ticket = params->ticket;
    link->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    link->unsent = RFS_ENCODER(link->requests);
    link->admitted.run = admitted;
    link->stopped.run = stopped;
    link->socket.ready = socket_connected;
    link->socket.fd = rfs_socket_connect(&params->rail.remote, provider->tos);
    result = link->socket.fd < 0 ? link->socket.fd
                                 : rfs_watch_start(provider->loop, &link->socket, EPOLLOUT);
    if (result == 0) {
        *out = &link->base;
        return 0;
    }
    if (link->socket.fd >= 0)
        close(link->socket.fd);
    free(link);
    return rfs_fail_errno(error, RFS_NETWORK, -result, "TCP");
}

static void tcp_send(struct rfs_link *base, struct rfs_list *chain)
{
    struct tcp_link *link = from_base(base);
    struct rfs_wr *wr;
    bool bulk = true;

    pthread_mutex_lock(&link->lock);
    /* Set first: either the link's thread sees it, or `unanswered` shows that thread's answers. */
    atomic_store(&link->has_unsent, true);
    while ((wr = RFS_LIST_POP(chain, struct rfs_wr, in_queue))) {
        assert(!atomic_load(&link->awaited[link->next_to_post % RFS_LINK_DEPTH]));
        bulk = bulk && wr->bulk;
        rfs_put_u64(&link->unsent, wr->remote);
        rfs_put_u32(&link->unsent, wr->key);
        rfs_put_u32(&link->unsent, wr->length);
        atomic_store(&link->awaited[link->next_to_post++ % RFS_LINK_DEPTH], wr);
    }
    if (!bulk || atomic_load(&link->unanswered) < BUSY_READS)
        send_requests(link);
    pthread_mutex_unlock(&link->lock);
}

static uint64_t tcp_heard_us(struct rfs_link *base)
{
    return rfs_tcp_heard_us(from_base(base)->socket.fd);
}

static void tcp_disconnect(struct rfs_link *base)
{
    struct tcp_link *link = from_base(base);

    assert(!link->disconnected);
    base->silent = true;
    link->disconnected = true;
    rfs_watch_stop(base->provider->loop, &link->socket);
    if (link->thread_running)
        tcp_disrupt(base);
    else
        rfs_loop_post(base->provider->loop, &link->stopped);
}

const struct rfs_provider_operations rfs_tcp_operations = {
    .name = "tcp",
    .connect = tcp_connect,
    .post = rfs_link_enqueue,
    .send = tcp_send,
    .heard_us = tcp_heard_us,
    .disrupt = tcp_disrupt,
    .disconnect = tcp_disconnect,
};
