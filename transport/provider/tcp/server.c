#include "transport/provider/tcp/tcp.h"

#include "common/process.h"
#include "transport/provider/socket_link.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PIPE_SIZE = 512 * 1024, PIPES_FOR_A_USER = 64, DESCRIPTORS_FOR_A_PIPE = 16 };

struct served_link {
    struct rfs_socket_link base;
    struct rfs_tcp_server *server;
    struct rfs_polled_socket polled;
    int pipe[2]; /* both -1 without one */

    /* Only the poller that has the link uses the rest. */
    uint8_t requests[RFS_LINK_DEPTH * RFS_TCP_REQUEST_SIZE];
    struct rfs_decoder unread; /* of `requests` */
    bool refused;
    /* What is still to be sent, in this order. */
    uint8_t answer[RFS_TCP_ANSWER_SIZE];
    size_t answer_left;
    size_t in_pipe;
    const char *data;
    size_t data_left;
};

/* With a pipe, the arena's pages are spliced into the socket. As with an RDMA device, a slot that
 * is reused before they are sent then gives wrong bytes, which the client's checks catch. */
static ssize_t send_some(struct served_link *link)
{
    int fd = link->base.fd;
    ssize_t moved;

    if (link->answer_left) {
        moved = send(fd, link->answer + sizeof(link->answer) - link->answer_left, link->answer_left,
                     MSG_NOSIGNAL | (link->data_left ? MSG_MORE : 0));
        link->answer_left -= moved > 0 ? (size_t)moved : 0;
        return moved;
    }
    if (link->in_pipe) {
        moved = splice(link->pipe[0], NULL, fd, NULL, link->in_pipe,
                       link->data_left ? SPLICE_F_MORE : 0);
        link->in_pipe -= moved > 0 ? (size_t)moved : 0;
        return moved;
    }
    moved =
        link->pipe[1] < 0
            ? send(fd, link->data, link->data_left, MSG_NOSIGNAL)
            : vmsplice(link->pipe[1], &(struct iovec){ (void *)link->data, link->data_left }, 1, 0);
    if (moved > 0) {
        link->in_pipe = link->pipe[1] < 0 ? 0 : (size_t)moved;
        link->data += moved;
        link->data_left -= (size_t)moved;
    }
    return moved;
}

static bool has_unsent(const struct served_link *link)
{
    return link->answer_left || link->in_pipe || link->data_left;
}

/* A small pipe is slower than a copy, so a link that cannot get a large one has none. */
static void open_pipe(struct served_link *link)
{
    int ends[2];

    if (link->server->piped_link_count == link->server->max_piped_links || pipe2(ends, O_CLOEXEC))
        return;
    if (fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE) >= 0 && vmsplice(ends[1], NULL, 0, 0) == 0) {
        memcpy(link->pipe, ends, sizeof(ends));
        link->server->piped_link_count++;
        return;
    }
    close(ends[0]);
    close(ends[1]);
}

static void put_answer(uint8_t *answer, enum rfs_status status, uint32_t length)
{
    struct rfs_encoder encoder = { .data = answer, .size = RFS_TCP_ANSWER_SIZE };

    rfs_put_u32(&encoder, status);
    rfs_put_u32(&encoder, length);
}

static void take_request(struct served_link *link)
{
    const struct rfs_memory *memory = link->server->gate->memory;
    uint64_t address = rfs_get_u64(&link->unread);
    uint32_t key = rfs_get_u32(&link->unread);
    uint32_t length = rfs_get_u32(&link->unread);

    link->refused = key != link->server->key || length > RFS_EXTENT_SIZE ||
                    !rfs_memory_holds(memory, address, length);
    if (!link->refused) {
        link->data = memory->base + (address - (uintptr_t)memory->base);
        link->data_left = length;
    }
    put_answer(link->answer, link->refused ? RFS_REM_ACCESS_ERR : RFS_SUCCESS,
               (uint32_t)link->data_left);
    link->answer_left = sizeof(link->answer);
}

/* After a refusal it waits for the client to disconnect, because closing first would discard the
 * answer. A client sends no more than a full queue meanwhile. */
static int receive_requests(struct served_link *link)
{
    size_t kept = link->unread.left;
    ssize_t received;

    memmove(link->requests, link->unread.data, kept);
    link->unread.data = link->requests;
    if (kept == sizeof(link->requests))
        return -EACCES;
    received = recv(link->base.fd, link->requests + kept, sizeof(link->requests) - kept, 0);
    if (received <= 0)
        return rfs_poll_failure(received, EPOLLIN);
    link->unread.left += (size_t)received;
    return link->refused || link->unread.left < RFS_TCP_REQUEST_SIZE ? EPOLLIN : RFS_POLL_AGAIN;
}

static int serve_read(struct rfs_polled_socket *polled)
{
    struct served_link *link = container_of(polled, struct served_link, polled);

    if (!has_unsent(link)) {
        int result = link->refused || link->unread.left < RFS_TCP_REQUEST_SIZE
                         ? receive_requests(link)
                         : RFS_POLL_AGAIN;

        if (result != RFS_POLL_AGAIN)
            return result;
        take_request(link);
    }
    while (has_unsent(link)) {
        ssize_t sent = send_some(link);

        if (sent <= 0)
            return rfs_poll_failure(sent, EPOLLOUT);
    }
    if (link->refused && shutdown(link->base.fd, SHUT_WR))
        return -errno;
    return RFS_POLL_AGAIN;
}

static void stopped(struct rfs_polled_socket *polled, int result)
{
    (void)result;
    rfs_socket_link_release(&container_of(polled, struct served_link, polled)->base);
}

static void refuse_ticket(int fd)
{
    uint8_t answer[RFS_TCP_ANSWER_SIZE];

    put_answer(answer, RFS_REM_ACCESS_ERR, 0);
    send(fd, answer, sizeof(answer), MSG_NOSIGNAL);
    close(fd);
}

static void destroy(struct rfs_socket_link *base)
{
    struct served_link *link = container_of(base, struct served_link, base);

    assert(link->server->link_count > 0);
    if (link->pipe[0] >= 0) {
        close(link->pipe[0]);
        close(link->pipe[1]);
        link->server->piped_link_count--;
    }
    link->server->link_count--;
    free(link);
}

void rfs_tcp_serve(struct rfs_tcp_server *server, int fd, const struct rfs_ticket *ticket)
{
    struct served_link *link = calloc(1, sizeof(*link));
    struct rfs_error error;
    int result;

    assert(rfs_loop_is_current(server->gate->loop));
    if (link)
        *link = (struct served_link){
            .base = { .gate = server->gate, .fd = fd, .destroy = destroy },
            .server = server,
            .polled = { .fd = fd, .step = serve_read, .stopped = stopped },
            .pipe = { -1, -1 },
            .unread.data = link->requests,
            .answer_left = sizeof(link->answer),
        };
    if (!link || !rfs_socket_link_admit(&link->base, ticket)) {
        refuse_ticket(fd);
        free(link);
        return;
    }
    server->link_count++;
    open_pipe(link);
    put_answer(link->answer, RFS_SUCCESS, 0);
    /* As on verbs, where the server's end takes the class from the connection request. */
    rfs_socket_tune(fd, rfs_ticket_read(ticket).tos);
    result = rfs_tcp_prepare(fd);
    if (result == 0)
        result = rfs_pollers_add(&server->pollers, &link->polled, EPOLLOUT);
    if (result) {
        rfs_fail_errno(&error, RFS_RESOURCE, -result, "cannot start serving a TCP link");
        rfs_error_report(&error);
        rfs_socket_link_release(&link->base);
    }
}

void rfs_tcp_server_init(struct rfs_tcp_server *server, struct rfs_gate *gate)
{
    *server = (struct rfs_tcp_server){ .gate = gate, .key = randombytes_random() };
    rfs_pollers_init(&server->pollers, gate->loop, "tcp-serve");
    /* Pipes may take an eighth of the descriptors, and half of the pipe space that an ordinary user
     * gets by default. Further links copy. */
    server->max_piped_links = rfs_process_descriptors() / DESCRIPTORS_FOR_A_PIPE;
    if (!rfs_process_capable(CAP_SYS_ADMIN))
        server->max_piped_links = rfs_min(server->max_piped_links, PIPES_FOR_A_USER);
}

void rfs_tcp_server_finish(struct rfs_tcp_server *server)
{
    while (server->link_count)
        rfs_loop_turn(server->gate->loop);
}
