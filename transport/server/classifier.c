#include "transport/server/classifier.h"

#include "common/process.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define PENDING_CONN_TIMEOUT_US (10 * RFS_SECOND)

enum { MAX_PENDING_CONNS = 1024, DESCRIPTORS_PER_PENDING_CONN = 16 };

struct pending_conn {
    struct rfs_classifier *classifier;
    struct rfs_limited_conn limited;
    struct rfs_watch watch;
    uint8_t bytes[RFS_GREETING_SIZE + RFS_TICKET_SIZE];
    size_t received;
};

void rfs_pending_conns_init(struct rfs_conn_limit *limit, struct rfs_loop *loop,
                            rfs_conn_evict *evict)
{
    size_t max_count =
        rfs_clamp(rfs_process_descriptors() / DESCRIPTORS_PER_PENDING_CONN, 1, MAX_PENDING_CONNS);

    rfs_conn_limit_init(limit, loop, max_count, PENDING_CONN_TIMEOUT_US, evict);
}

/* Frees the connection, and returns its socket, which is still open. */
static int forget(struct pending_conn *conn)
{
    int fd = conn->watch.fd;

    rfs_watch_stop(conn->classifier->loop, &conn->watch);
    rfs_conn_limit_remove(&conn->classifier->pending_conns, &conn->limited);
    free(conn);
    return fd;
}

static bool greeted_with(const struct pending_conn *conn, const char *greeting)
{
    return conn->received >= RFS_GREETING_SIZE &&
           memcmp(conn->bytes, greeting, RFS_GREETING_SIZE) == 0;
}

static size_t bytes_wanted(const struct pending_conn *conn)
{
    bool has_ticket =
        greeted_with(conn, RFS_GREETING_LINK) ||
        (greeted_with(conn, RFS_GREETING_UCX) && conn->classifier->classified_for_ucx);

    return (has_ticket ? sizeof(conn->bytes) : RFS_GREETING_SIZE) - conn->received;
}

static void readable(struct rfs_watch *watch, uint32_t events)
{
    struct pending_conn *conn = container_of(watch, struct pending_conn, watch);
    struct rfs_classifier *classifier = conn->classifier;
    ssize_t length = recv(watch->fd, conn->bytes + conn->received, bytes_wanted(conn), 0);
    struct rfs_ticket ticket;

    (void)events;
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    conn->received += length > 0 ? (size_t)length : 0;
    if (length > 0 && bytes_wanted(conn))
        return;
    memcpy(ticket.bytes, conn->bytes + RFS_GREETING_SIZE, sizeof(ticket.bytes));
    if (conn->received == sizeof(conn->bytes) && greeted_with(conn, RFS_GREETING_UCX))
        classifier->classified_for_ucx(classifier, forget(conn), &ticket);
    else if (conn->received == sizeof(conn->bytes))
        classifier->classified(classifier, forget(conn), &ticket);
    else if (greeted_with(conn, RFS_GREETING_CONTROL))
        classifier->classified(classifier, forget(conn), NULL);
    else
        close(forget(conn));
}

static void evict(struct rfs_conn_limit *limit, struct rfs_limited_conn *conn)
{
    (void)limit;
    close(forget(container_of(conn, struct pending_conn, limited)));
}

static void accepted(struct rfs_acceptor *acceptor, int fd)
{
    struct rfs_classifier *classifier =
        container_of(acceptor, struct rfs_classifier_socket, acceptor)->classifier;
    struct pending_conn *conn = calloc(1, sizeof(*conn));

    if (conn)
        conn->watch = (struct rfs_watch){ .fd = fd, .ready = readable };
    if (!conn || rfs_watch_start(classifier->loop, &conn->watch, EPOLLIN)) {
        free(conn);
        close(fd);
        return;
    }
    rfs_socket_tune(fd, classifier->tos);
    conn->classifier = classifier;
    rfs_conn_limit_add(&classifier->pending_conns, &conn->limited);
}

void rfs_classifier_init(struct rfs_classifier *classifier, struct rfs_loop *loop, uint8_t tos,
                         rfs_classified *classified)
{
    *classifier = (struct rfs_classifier){ .loop = loop, .tos = tos, .classified = classified };
    rfs_pending_conns_init(&classifier->pending_conns, loop, evict);
}

static int bind_socket(const union rfs_address *address, uint8_t tos)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int on = 1;
    int result;

    if (fd < 0)
        return -errno;
    rfs_socket_tune(fd, tos);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (address->any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on));
    if (bind(fd, &address->any, rfs_address_length(address)) == 0)
        return fd;
    result = -errno;
    close(fd);
    return result;
}

int rfs_classifier_listen(struct rfs_classifier *classifier, const union rfs_address *address,
                          struct rfs_error *error)
{
    struct rfs_classifier_socket *socket = &classifier->sockets[classifier->socket_count];
    int result = bind_socket(address, classifier->tos);

    assert(classifier->socket_count < RFS_COUNT_OF(classifier->sockets));
    classifier->socket_count++;
    socket->classifier = classifier;
    socket->acceptor.accepted = accepted;
    if (result >= 0)
        result = rfs_acceptor_start(&socket->acceptor, classifier->loop, result);
    return result ? rfs_fail_errno(error, RFS_NETWORK, -result, "cannot listen on %s",
                                   rfs_address_text(address).text)
                  : 0;
}

void rfs_classifier_stop(struct rfs_classifier *classifier)
{
    for (size_t i = 0; i < classifier->socket_count; i++)
        rfs_acceptor_stop(&classifier->sockets[i].acceptor);
    RFS_LIST_EACH (&classifier->pending_conns.conns, conn, struct pending_conn, limited.in_limit)
        close(forget(conn));
}
