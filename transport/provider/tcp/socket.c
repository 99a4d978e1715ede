#include "transport/provider/tcp/tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#define SHORT_PATH_US RFS_MILLISECOND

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

uint64_t rfs_tcp_heard_us(int fd)
{
    struct tcp_info info = { 0 };
    socklen_t size = sizeof(info);
    uint64_t now = rfs_now_us();

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size))
        return 0;
    return now - rfs_min(now, info.tcpi_last_data_recv * RFS_MILLISECOND);
}

static bool choose_congestion_control(int fd, const char *name)
{
    return setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strlen(name)) == 0;
}

void rfs_tcp_avoid_pacing(int fd, uint64_t short_path_us)
{
    char name[32] = "";
    struct tcp_info path = { 0 };
    socklen_t name_size = sizeof(name) - 1;
    socklen_t path_size = sizeof(path);

    if (getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &name_size) ||
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &path, &path_size))
        return;
    if (strncmp(name, "bbr", strlen("bbr")) != 0 || path.tcpi_rtt >= short_path_us)
        return;
    /* Beside the default, Reno is the only one that an ordinary user may choose. */
    if (!choose_congestion_control(fd, "cubic"))
        choose_congestion_control(fd, "reno");
}

int rfs_tcp_prepare(int fd)
{
    const struct linger discard = { .l_onoff = 1, .l_linger = 0 };

    if (setsockopt(fd, SOL_SOCKET, SO_LINGER, &discard, sizeof(discard)))
        return -errno;
    rfs_tcp_avoid_pacing(fd, SHORT_PATH_US);
    return 0;
}

int rfs_tcp_introduce(int fd, const char *greeting, const struct rfs_ticket *ticket)
{
    uint8_t bytes[RFS_GREETING_SIZE + RFS_TICKET_SIZE];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);

    rfs_put_bytes(&encoder, greeting, RFS_GREETING_SIZE);
    rfs_put_bytes(&encoder, ticket->bytes, RFS_TICKET_SIZE);
    return send(fd, bytes, sizeof(bytes), MSG_NOSIGNAL) < 0 ? -errno : rfs_tcp_prepare(fd);
}
