#include "csi/listener.h"

#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHECK_EVERY_US RFS_SECOND

static void accepted(struct rfs_acceptor *acceptor, int fd)
{
    rfs_grpc_serve(container_of(acceptor, struct rfs_csi_listener, acceptor)->server, fd);
}

static int create_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static int take_path(struct rfs_csi_listener *listener, struct rfs_error *error)
{
    const char *path = listener->address.sun_path;
    struct stat status;
    int result;
    int fd;

    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return rfs_fail(error, RFS_IPC, EEXIST, "socket %s: another kind of file is there", path);
    unlink(path);
    rfs_acceptor_stop(&listener->acceptor);
    fd = create_socket();
    if (fd < 0 || fchmod(fd, 0600) ||
        bind(fd, (struct sockaddr *)&listener->address, sizeof(listener->address))) {
        result = rfs_fail_errno(error, RFS_IPC, errno, "cannot create the socket %s", path);
        if (fd >= 0)
            close(fd);
        return result;
    }
    result = rfs_acceptor_start(&listener->acceptor, listener->loop, fd);
    return result ? rfs_fail_errno(error, RFS_IPC, -result, "cannot listen on %s", path) : 0;
}

static bool is_deserted(const struct sockaddr_un *address)
{
    int fd = create_socket();
    bool deserted = fd >= 0 && connect(fd, (const struct sockaddr *)address, sizeof(*address)) &&
                    (errno == ECONNREFUSED || errno == ENOENT);

    if (fd >= 0)
        close(fd);
    return deserted;
}

static void check(struct rfs_timer *timer)
{
    struct rfs_csi_listener *listener = container_of(timer, struct rfs_csi_listener, check);
    struct rfs_error error;

    if (is_deserted(&listener->address)) {
        rfs_log("nobody listens on %s: taking it back", listener->address.sun_path);
        if (take_path(listener, &error))
            rfs_error_report(&error);
    }
    rfs_timer_start(listener->loop, timer, rfs_now_us() + CHECK_EVERY_US);
}

int rfs_csi_listener_start(struct rfs_csi_listener *listener, struct rfs_loop *loop,
                           const char *path, struct rfs_grpc_server *server,
                           struct rfs_error *error)
{
    *listener = (struct rfs_csi_listener){ .loop = loop,
                                           .server = server,
                                           .address.sun_family = AF_UNIX,
                                           .acceptor.accepted = accepted,
                                           .check.fire = check };
    if (!rfs_text_format(listener->address.sun_path, sizeof(listener->address.sun_path), "%s",
                         path))
        return rfs_fail(error, RFS_IPC, EINVAL, "socket %s: the path may have at most %zu bytes",
                        path, sizeof(listener->address.sun_path) - 1);
    if (take_path(listener, error))
        return -error->code;
    rfs_timer_start(loop, &listener->check, rfs_now_us() + CHECK_EVERY_US);
    return 0;
}
