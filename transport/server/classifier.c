#include "transport/server/classifier.h"

#include "common/process.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_STRANGERS = 1024, DESCRIPTORS_FOR_A_STRANGER = 16 };

struct stranger {
    struct rfs_greeter *greeter;
    struct rfs_list in_greeter;
    struct rfs_watch watch;
    uint64_t deadline_us;
    uint8_t bytes[RFS_GREETING_SIZE + RFS_TICKET_SIZE];
    size_t received;
};

size_t rfs_most_strangers(void)
{
    return rfs_clamp(rfs_process_descriptors() / DESCRIPTORS_FOR_A_STRANGER, 1, MOST_STRANGERS);
}

/* Returns its socket. */
static int forget(struct stranger *stranger)
{
    int fd = stranger->watch.fd;

    rfs_watch_stop(stranger->greeter->loop, &stranger->watch);
    rfs_list_remove(&stranger->in_greeter);
    stranger->greeter->stranger_count--;
    free(stranger);
    return fd;
}

static bool said(const struct stranger *stranger, const char *greeting)
{
    return stranger->received >= RFS_GREETING_SIZE &&
           memcmp(stranger->bytes, greeting, RFS_GREETING_SIZE) == 0;
}

static size_t bytes_wanted(const struct stranger *stranger)
{
    bool has_ticket = said(stranger, RFS_GREETING_LINK) ||
                      (said(stranger, RFS_GREETING_UCX) && stranger->greeter->greeted_for_ucx);

    return (has_ticket ? sizeof(stranger->bytes) : RFS_GREETING_SIZE) - stranger->received;
}

static void readable(struct rfs_watch *watch, uint32_t events)
{
    struct stranger *stranger = RFS_OWNER(watch, struct stranger, watch);
    struct rfs_greeter *greeter = stranger->greeter;
    ssize_t length =
        recv(watch->fd, stranger->bytes + stranger->received, bytes_wanted(stranger), 0);
    struct rfs_ticket ticket;

    (void)events;
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    stranger->received += length > 0 ? (size_t)length : 0;
    if (length > 0 && bytes_wanted(stranger))
        return;
    memcpy(ticket.bytes, stranger->bytes + RFS_GREETING_SIZE, sizeof(ticket.bytes));
    if (stranger->received == sizeof(stranger->bytes) && said(stranger, RFS_GREETING_UCX))
        greeter->greeted_for_ucx(greeter, forget(stranger), &ticket);
    else if (stranger->received == sizeof(stranger->bytes))
        greeter->greeted(greeter, forget(stranger), &ticket);
    else if (said(stranger, RFS_GREETING_CONTROL))
        greeter->greeted(greeter, forget(stranger), NULL);
    else
        close(forget(stranger));
}

static void sweep(struct rfs_timer *timer)
{
    struct rfs_greeter *greeter = RFS_OWNER(timer, struct rfs_greeter, sweep);
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&greeter->strangers, stranger, struct stranger, in_greeter) {
        if (stranger->deadline_us > now && greeter->stranger_count <= greeter->most_strangers) {
            rfs_timer_advance(greeter->loop, timer, stranger->deadline_us);
            return;
        }
        close(forget(stranger));
    }
}

static void accepted(struct rfs_acceptor *acceptor, int fd)
{
    struct rfs_greeter *greeter = RFS_OWNER(acceptor, struct rfs_greeter_socket, acceptor)->greeter;
    struct stranger *stranger = calloc(1, sizeof(*stranger));

    if (stranger)
        stranger->watch = (struct rfs_watch){ .fd = fd, .ready = readable };
    if (!stranger || rfs_watch_start(greeter->loop, &stranger->watch, EPOLLIN)) {
        free(stranger);
        close(fd);
        return;
    }
    rfs_socket_tune(fd, greeter->tos);
    stranger->greeter = greeter;
    stranger->deadline_us = rfs_now_us() + greeter->stranger_time_us;
    rfs_list_append(&greeter->strangers, &stranger->in_greeter);
    greeter->stranger_count++;
    sweep(&greeter->sweep);
}

void rfs_greeter_init(struct rfs_greeter *greeter, struct rfs_loop *loop, uint8_t tos,
                      rfs_greeted *greeted)
{
    *greeter =
        (struct rfs_greeter){ .loop = loop, .tos = tos, .greeted = greeted, .sweep.fire = sweep };
    greeter->most_strangers = rfs_most_strangers();
    greeter->stranger_time_us = RFS_STRANGER_TIME_US;
    rfs_list_init(&greeter->strangers);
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

int rfs_greeter_listen(struct rfs_greeter *greeter, const union rfs_address *address,
                       struct rfs_error *error)
{
    struct rfs_greeter_socket *socket = &greeter->sockets[greeter->socket_count++];
    int result = bind_socket(address, greeter->tos);

    socket->greeter = greeter;
    socket->acceptor.accepted = accepted;
    if (result >= 0)
        result = rfs_acceptor_start(&socket->acceptor, greeter->loop, result);
    return result ? rfs_fail_errno(error, RFS_NETWORK, -result, "cannot listen on %s",
                                   rfs_address_text(address).text)
                  : 0;
}

void rfs_greeter_stop(struct rfs_greeter *greeter)
{
    rfs_timer_stop(&greeter->sweep);
    for (size_t i = 0; i < greeter->socket_count; i++)
        rfs_acceptor_stop(&greeter->sockets[i].acceptor);
    RFS_LIST_EACH (&greeter->strangers, stranger, struct stranger, in_greeter)
        close(forget(stranger));
}
