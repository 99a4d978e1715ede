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
    int pipe[2]; /* both -1 without one */
};

static int send_all(int fd, const void *data, size_t length, int flags)
{
    const char *next = data;

    while (length > 0) {
        ssize_t sent = send(fd, next, length, MSG_NOSIGNAL | flags);

        if (sent < 0 && errno == EINTR)
            continue;
        if (sent < 0)
            return -errno;
        next += sent;
        length -= (size_t)sent;
    }
    return 0;
}

/* Splices the arena's pages into the socket through the pipe. As with an RDMA device, a slot
 * that is reused before they are sent gives wrong bytes, which the client's checks catch. */
static int send_without_copying(const struct served_link *link, const char *data, size_t length)
{
    size_t in_pipe = 0;

    while (length > 0 || in_pipe > 0) {
        ssize_t moved =
            in_pipe ? splice(link->pipe[0], NULL, link->base.fd, NULL, in_pipe,
                             length ? SPLICE_F_MORE : 0)
                    : vmsplice(link->pipe[1], &(struct iovec){ (void *)data, length }, 1, 0);

        if (moved <= 0)
            return moved ? -errno : -EPIPE;
        if (in_pipe) {
            in_pipe -= (size_t)moved;
        } else {
            in_pipe = (size_t)moved;
            data += moved;
            length -= in_pipe;
        }
    }
    return 0;
}

static int send_data(const struct served_link *link, const char *data, size_t length)
{
    return link->pipe[0] < 0 ? send_all(link->base.fd, data, length, 0)
                             : send_without_copying(link, data, length);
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

static int send_answer(int fd, enum rfs_status status, uint32_t length)
{
    uint8_t bytes[RFS_TCP_ANSWER_SIZE];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);

    rfs_put_u32(&encoder, status);
    rfs_put_u32(&encoder, length);
    return send_all(fd, bytes, sizeof(bytes), length ? MSG_MORE : 0);
}

/* Waits for the client to disconnect, because closing first would discard the answer. */
static int refuse(int fd)
{
    uint8_t ignored[RFS_LINK_DEPTH * RFS_TCP_REQUEST_SIZE];

    if (send_answer(fd, RFS_REM_ACCESS_ERR, 0) == 0 && shutdown(fd, SHUT_WR) == 0)
        rfs_tcp_receive(fd, ignored, sizeof(ignored));
    return -EACCES;
}

static int serve_read(struct served_link *link)
{
    const struct rfs_memory *memory = link->server->gate->memory;
    uint8_t bytes[RFS_TCP_REQUEST_SIZE] = { 0 };
    struct rfs_decoder decoder = { .data = bytes, .left = sizeof(bytes) };
    int result = rfs_tcp_receive(link->base.fd, bytes, sizeof(bytes));
    uint64_t address = rfs_get_u64(&decoder);
    uint32_t key = rfs_get_u32(&decoder);
    uint32_t length = rfs_get_u32(&decoder);

    if (result)
        return result;
    if (key != link->server->key || length > RFS_EXTENT_SIZE ||
        !rfs_memory_holds(memory, address, length))
        return refuse(link->base.fd);
    result = send_answer(link->base.fd, RFS_SUCCESS, length);
    return result ? result
                  : send_data(link, memory->base + (address - (uintptr_t)memory->base), length);
}

static void serve_all(struct rfs_socket_link *base)
{
    int result = send_answer(base->fd, RFS_SUCCESS, 0);

    while (result == 0)
        result = serve_read(container_of(base, struct served_link, base));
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
            .base = { .gate = server->gate, .fd = fd, .serve = serve_all, .destroy = destroy },
            .server = server,
            .pipe = { -1, -1 },
        };
    if (!link || !rfs_socket_link_admit(&link->base, ticket)) {
        send_answer(fd, RFS_REM_ACCESS_ERR, 0);
        close(fd);
        free(link);
        return;
    }
    server->link_count++;
    open_pipe(link);
    /* As on verbs, where the server's end takes the class from the connection request. */
    rfs_socket_tune(fd, rfs_ticket_read(ticket).tos);
    result = rfs_tcp_prepare(fd);
    if (result == 0)
        result = rfs_socket_link_start(&link->base, "tcp-serve");
    if (result) {
        rfs_fail_errno(&error, RFS_RESOURCE, -result, "cannot start serving a TCP link");
        rfs_error_report(&error);
        rfs_socket_link_release(&link->base);
    }
}

void rfs_tcp_server_init(struct rfs_tcp_server *server, struct rfs_gate *gate)
{
    *server = (struct rfs_tcp_server){ .gate = gate, .key = randombytes_random() };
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
