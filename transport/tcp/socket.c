#include "transport/tcp/tcp.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>

int rfs_tcp_receive(int fd, void *buffer, size_t length)
{
    char *next = buffer;

    while (length > 0) {
        ssize_t received = recv(fd, next, length, MSG_WAITALL);

        if (received < 0 && errno == EINTR)
            continue;
        if (received <= 0)
            return received ? -errno : -ECONNRESET;
        next += received;
        length -= (size_t)received;
    }
    return 0;
}

int rfs_tcp_prepare(int fd)
{
    const struct linger discard = { .l_onoff = 1, .l_linger = 0 };

    if (fcntl(fd, F_SETFL, 0) || setsockopt(fd, SOL_SOCKET, SO_LINGER, &discard, sizeof(discard)))
        return -errno;
    return 0;
}

int rfs_tcp_introduce(int fd, const char *greeting, const struct rfs_ticket *ticket)
{
    uint8_t bytes[RFS_GREETING_SIZE + RFS_TICKET_SIZE];
    struct rfs_writer writer = RFS_WRITER(bytes);

    rfs_put_bytes(&writer, greeting, RFS_GREETING_SIZE);
    rfs_put_bytes(&writer, ticket->bytes, RFS_TICKET_SIZE);
    return send(fd, bytes, sizeof(bytes), MSG_NOSIGNAL) < 0 ? -errno : rfs_tcp_prepare(fd);
}
