#include "transport/provider/tcp/tcp.h"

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
    struct rfs_watch socket; /* watched until it has connected */
    struct rfs_ticket ticket;
    struct rfs_polled_socket polled;
    bool is_polled;
    bool disconnected;
    struct rfs_task admitted;
    struct rfs_task destroy;

    /* Only the poller that has the link uses these. */
    bool is_admitted;
    uint8_t answer[RFS_TCP_ANSWER_SIZE];
    struct rfs_wr *arriving; /* the READ whose data follows the answer, or NULL */
    size_t received;         /* of the answer, or of that data */
    size_t next_to_answer;

    /* A ring of posted READs, which are answered in order. The loop fills each entry, and a
     * poller empties it. */
    _Atomic(struct rfs_wr *) awaited[RFS_LINK_DEPTH];
    size_t next_to_post;

    /* A send costs more than all the loop's other work for a READ. So the loop leaves the bulk
     * requests of a busy link to the poller, which sends them after its next answer. */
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

/* Receives up to the end of a piece of `length` bytes. Returns as a step does, with RFS_POLL_AGAIN
 * once the piece is whole. */
static int receive_piece(struct tcp_link *link, void *piece, size_t length)
{
    while (link->received < length) {
        ssize_t received =
            recv(link->socket.fd, (char *)piece + link->received, length - link->received, 0);

        if (received <= 0)
            return rfs_poll_failure(received, EPOLLIN);
        link->received += (size_t)received;
    }
    link->received = 0;
    return RFS_POLL_AGAIN;
}

/* Returns 0 or -errno. */
static int take_answer(struct tcp_link *link)
{
    struct rfs_decoder decoder = { .data = link->answer, .left = sizeof(link->answer) };
    uint32_t status = rfs_get_u32(&decoder);
    uint32_t length = rfs_get_u32(&decoder);
    struct rfs_wr *wr;

    if (!link->is_admitted) {
        if (status != RFS_SUCCESS)
            return -EACCES;
        link->is_admitted = true;
        rfs_loop_post(link->base.provider->loop, &link->admitted);
        return 0;
    }
    wr = atomic_exchange(&link->awaited[link->next_to_answer++ % RFS_LINK_DEPTH], NULL);
    if (!wr)
        return -EPROTO;
    if (status != RFS_SUCCESS || length != wr->length) {
        rfs_link_reap(wr, status == RFS_REM_ACCESS_ERR ? RFS_REM_ACCESS_ERR : RFS_BAD_RESP_ERR);
        return -EPROTO;
    }
    link->arriving = wr;
    return 0;
}

static int receive_read(struct rfs_polled_socket *polled)
{
    struct tcp_link *link = container_of(polled, struct tcp_link, polled);
    struct rfs_wr *wr;
    int result;

    if (!link->arriving) {
        result = receive_piece(link, link->answer, sizeof(link->answer));
        if (result == RFS_POLL_AGAIN)
            result = take_answer(link);
        if (!link->arriving)
            return result ? result : EPOLLIN;
    }
    wr = link->arriving;
    result = receive_piece(link, wr->local, wr->length);
    if (result != RFS_POLL_AGAIN)
        return result;
    link->arriving = NULL;
    note_answer(link);
    rfs_link_reap(wr, RFS_SUCCESS);
    return atomic_load(&link->unanswered) > 0 ? RFS_POLL_AGAIN : EPOLLIN;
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

static void destroy(struct rfs_task *task)
{
    struct tcp_link *link = container_of(task, struct tcp_link, destroy);

    close(link->socket.fd);
    rfs_link_report_closed(&link->base);
    free(link);
}

static void stopped(struct rfs_polled_socket *polled, int result)
{
    struct tcp_link *link = container_of(polled, struct tcp_link, polled);

    link->is_polled = false;
    if (link->disconnected)
        destroy(&link->destroy);
    else
        report_broken(link, -result);
}

static int introduce(struct tcp_link *link)
{
    struct rfs_tcp_client *client =
        container_of(link->base.provider, struct rfs_tcp_client, provider);
    int result = rfs_tcp_introduce(link->socket.fd, RFS_GREETING_LINK, &link->ticket);

    link->polled = (struct rfs_polled_socket){ .fd = link->socket.fd,
                                               .step = receive_read,
                                               .stopped = stopped };
    return result ? result : rfs_pollers_add(&client->pollers, &link->polled, EPOLLIN);
}

static void socket_connected(struct rfs_watch *watch, uint32_t events)
{
    struct tcp_link *link = container_of(watch, struct tcp_link, socket);
    int result;

    (void)events;
    rfs_watch_stop(link->base.provider->loop, watch);
    result = introduce(link);
    link->is_polled = result == 0;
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
    link->destroy.run = destroy;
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
    /* Set first: either the poller sees it, or `unanswered` shows the poller's answers. */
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
    if (link->is_polled)
        tcp_disrupt(base);
    else
        rfs_loop_post(base->provider->loop, &link->destroy);
}

static const struct rfs_provider_operations operations = {
    .name = "tcp",
    .connect = tcp_connect,
    .post = rfs_link_enqueue,
    .send = tcp_send,
    .heard_us = tcp_heard_us,
    .disrupt = tcp_disrupt,
    .disconnect = tcp_disconnect,
};

void rfs_tcp_client_init(struct rfs_tcp_client *client, struct rfs_loop *loop,
                         const struct rfs_memory *memory, uint8_t tos)
{
    client->provider = (struct rfs_provider){ &operations, loop, memory, tos };
    rfs_pollers_init(&client->pollers, loop, "tcp-link");
}
