#include "transport/server/classifier.h"

#include "common/process.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_PENDING_CONNS = 1024, DESCRIPTORS_FOR_A_PENDING_CONN = 16 };

struct pending_conn {
    struct rfs_classifier *classifier;
    struct rfs_list in_classifier;
    struct rfs_watch watch;
    uint64_t deadline_us;
    uint8_t bytes[RFS_GREETING_SIZE + RFS_TICKET_SIZE];
    size_t received;
};

size_t rfs_max_pending_conns(void)
{
    return rfs_clamp(rfs_process_descriptors() / DESCRIPTORS_FOR_A_PENDING_CONN, 1,
                     MAX_PENDING_CONNS);
}

/* Returns its socket. */
static int forget(struct pending_conn *pending_conn)
{
    int fd = pending_conn->watch.fd;

    rfs_watch_stop(pending_conn->classifier->loop, &pending_conn->watch);
    rfs_list_remove(&pending_conn->in_classifier);
    pending_conn->classifier->pending_conn_count--;
    free(pending_conn);
    return fd;
}

static bool said(const struct pending_conn *pending_conn, const char *greeting)
{
    return pending_conn->received >= RFS_GREETING_SIZE &&
           memcmp(pending_conn->bytes, greeting, RFS_GREETING_SIZE) == 0;
}

static size_t bytes_wanted(const struct pending_conn *pending_conn)
{
    bool has_ticket =
        said(pending_conn, RFS_GREETING_LINK) ||
        (said(pending_conn, RFS_GREETING_UCX) && pending_conn->classifier->classified_for_ucx);

    return (has_ticket ? sizeof(pending_conn->bytes) : RFS_GREETING_SIZE) - pending_conn->received;
}

static void readable(struct rfs_watch *watch, uint32_t events)
{
    struct pending_conn *pending_conn = container_of(watch, struct pending_conn, watch);
    struct rfs_classifier *classifier = pending_conn->classifier;
    ssize_t length = recv(watch->fd, pending_conn->bytes + pending_conn->received,
                          bytes_wanted(pending_conn), 0);
    struct rfs_ticket ticket;

    (void)events;
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    pending_conn->received += length > 0 ? (size_t)length : 0;
    if (length > 0 && bytes_wanted(pending_conn))
        return;
    memcpy(ticket.bytes, pending_conn->bytes + RFS_GREETING_SIZE, sizeof(ticket.bytes));
    if (pending_conn->received == sizeof(pending_conn->bytes) &&
        said(pending_conn, RFS_GREETING_UCX))
        classifier->classified_for_ucx(classifier, forget(pending_conn), &ticket);
    else if (pending_conn->received == sizeof(pending_conn->bytes))
        classifier->classified(classifier, forget(pending_conn), &ticket);
    else if (said(pending_conn, RFS_GREETING_CONTROL))
        classifier->classified(classifier, forget(pending_conn), NULL);
    else
        close(forget(pending_conn));
}

static void sweep(struct rfs_timer *timer)
{
    struct rfs_classifier *classifier = container_of(timer, struct rfs_classifier, sweep);
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&classifier->pending_conns, pending_conn, struct pending_conn, in_classifier) {
        if (pending_conn->deadline_us > now &&
            classifier->pending_conn_count <= classifier->max_pending_conns) {
            rfs_timer_advance(classifier->loop, timer, pending_conn->deadline_us);
            return;
        }
        close(forget(pending_conn));
    }
}

static void accepted(struct rfs_acceptor *acceptor, int fd)
{
    struct rfs_classifier *classifier =
        container_of(acceptor, struct rfs_classifier_socket, acceptor)->classifier;
    struct pending_conn *pending_conn = calloc(1, sizeof(*pending_conn));

    if (pending_conn)
        pending_conn->watch = (struct rfs_watch){ .fd = fd, .ready = readable };
    if (!pending_conn || rfs_watch_start(classifier->loop, &pending_conn->watch, EPOLLIN)) {
        free(pending_conn);
        close(fd);
        return;
    }
    rfs_socket_tune(fd, classifier->tos);
    pending_conn->classifier = classifier;
    pending_conn->deadline_us = rfs_now_us() + classifier->pending_conn_time_us;
    rfs_list_append(&classifier->pending_conns, &pending_conn->in_classifier);
    classifier->pending_conn_count++;
    sweep(&classifier->sweep);
}

void rfs_classifier_init(struct rfs_classifier *classifier, struct rfs_loop *loop, uint8_t tos,
                         rfs_classified *classified)
{
    *classifier = (struct rfs_classifier){
        .loop = loop, .tos = tos, .classified = classified, .sweep.fire = sweep
    };
    classifier->max_pending_conns = rfs_max_pending_conns();
    classifier->pending_conn_time_us = RFS_PENDING_CONN_TIME_US;
    rfs_list_init(&classifier->pending_conns);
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
    struct rfs_classifier_socket *socket = &classifier->sockets[classifier->socket_count++];
    int result = bind_socket(address, classifier->tos);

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
    rfs_timer_stop(&classifier->sweep);
    for (size_t i = 0; i < classifier->socket_count; i++)
        rfs_acceptor_stop(&classifier->sockets[i].acceptor);
    RFS_LIST_EACH (&classifier->pending_conns, pending_conn, struct pending_conn, in_classifier)
        close(forget(pending_conn));
}
