#include "fs/mount/supervisor_conn.h"

#include "common/log.h"
#include "common/text.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define LISTEN_RETRY_US (200 * RFS_MILLISECOND)
/* The loop blocks for a new connection's first message, and readers wait meanwhile. */
#define CALLER_TIMEOUT_US (200 * RFS_MILLISECOND)

static void stop_worker(struct rfs_supervisor_conn *conn)
{
    conn->mount->stopping = true;
}

static void end_mount(struct rfs_supervisor_conn *conn)
{
    conn->mount->stopping = true;
    conn->mount->ended = true;
}

static void refuse_upgrade(struct rfs_supervisor_conn *conn, const char *why)
{
    struct rfs_error error;

    if (!conn->upgrade)
        return;
    rfs_fail(&error, RFS_REQUEST, ENOEXEC, "%s", why);
    rfs_control_refuse(conn->upgrade, &error);
    conn->upgrade = NULL;
}

static void hand_over(struct rfs_supervisor_conn *conn, int new_owner,
                      const struct rfs_handover_msg *request)
{
    struct rfs_mount_state *state = &conn->mount->state;
    int ends[2];

    if (conn->is_child && !rfs_mount_state_is_mounted(state)) {
        rfs_handover_msg_send_text(new_owner, RFS_MSG_GONE, "");
        return;
    }
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return;
    if (rfs_mount_state_hand_over(state, conn->mount->settings, new_owner, request, ends[1],
                                  &conn->self)) {
        rfs_log("a new supervisor holds the mount");
        rfs_supervisor_conn_start(conn, ends[0]);
    } else {
        close(ends[0]);
    }
    close(ends[1]);
}

void rfs_supervisor_conn_accept(struct rfs_supervisor_conn *conn, int fd)
{
    struct rfs_handover_msg msg;

    if (rfs_handover_msg_receive(fd, &msg, CALLER_TIMEOUT_US) == 0 && msg.kind == RFS_MSG_TAKE_OVER)
        hand_over(conn, fd, &msg);
    else
        rfs_handover_msg_send_text(fd, RFS_MSG_FAILED,
                                   "the mount has no supervisor: start one with -o takeover");
    rfs_handover_msg_discard(&msg);
    close(fd);
}

static void listen_for_supervisor(struct rfs_timer *timer)
{
    struct rfs_supervisor_conn *conn = container_of(timer, struct rfs_supervisor_conn, listening);
    struct rfs_handover_socket *handover_socket = &conn->mount->state.handover_socket;
    struct rfs_error error;

    if (handover_socket->path[0] &&
        rfs_handover_socket_open(handover_socket, conn->mount->loop, false, &error))
        rfs_timer_start(conn->mount->loop, timer, rfs_now_us() + LISTEN_RETRY_US);
}

static void lose_supervisor(struct rfs_supervisor_conn *conn)
{
    struct rfs_error error;

    rfs_watch_stop(conn->mount->loop, &conn->watch);
    close(conn->watch.fd);
    conn->watch.fd = -1;
    refuse_upgrade(conn, "the supervisor has died");
    conn->lost_early = !conn->mount->stopping && !rfs_mount_state_is_held(&conn->mount->state);
    if (conn->lost_early)
        stop_worker(conn);
    if (conn->mount->stopping)
        return;
    rfs_fail(&error, RFS_INTERNAL, ESRCH,
             "the supervisor has died, so the mount would end with this worker; to give it a new "
             "one, run rdmafs with -o takeover");
    rfs_error_report(&error);
    conn->listening.fire = listen_for_supervisor;
    rfs_timer_soon(conn->mount->loop, &conn->listening);
}

void rfs_supervisor_conn_send_process(const struct rfs_supervisor_conn *conn)
{
    struct rfs_handover_msg msg = { .kind = RFS_MSG_PROCESS };

    rfs_worker_process_attach(&conn->self, &msg);
    rfs_handover_msg_send(conn->watch.fd, &msg);
}

static void handle_msg(struct rfs_supervisor_conn *conn, const struct rfs_handover_msg *msg)
{
    if (msg->kind == RFS_MSG_QUIT)
        stop_worker(conn);
    else if (msg->kind == RFS_MSG_END)
        end_mount(conn);
    else if (msg->kind == RFS_MSG_FAILED)
        refuse_upgrade(conn, msg->text);
    else if (msg->kind == RFS_MSG_PING && msg->number)
        rfs_supervisor_conn_send_process(conn);
}

static void ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_supervisor_conn *conn = container_of(watch, struct rfs_supervisor_conn, watch);
    struct rfs_handover_msg msg;
    int result = rfs_handover_msg_receive(watch->fd, &msg, 0);

    (void)events;
    if (result == 0)
        handle_msg(conn, &msg);
    else if (result == -EPIPE)
        lose_supervisor(conn);
    rfs_handover_msg_discard(&msg);
}

int rfs_supervisor_conn_start(struct rfs_supervisor_conn *conn, int fd)
{
    assert(!conn->watch.active);
    conn->watch = (struct rfs_watch){ .fd = fd, .ready = ready };
    return rfs_watch_start(conn->mount->loop, &conn->watch, EPOLLIN);
}

/* The loop does not turn here. If it did, a client that is to inherit sessions would connect and
 * start new ones. */
int rfs_supervisor_conn_await(struct rfs_supervisor_conn *conn, enum rfs_handover_msg_kind kind,
                              struct rfs_handover_msg *msg, struct rfs_error *error)
{
    while (!conn->mount->stopping) {
        struct pollfd sources[] = { { conn->watch.fd, POLLIN, 0 },
                                    { conn->signals.watch.fd, POLLIN, 0 } };
        int result;

        poll(sources, RFS_COUNT_OF(sources), -1);
        if (sources[1].revents)
            conn->signals.watch.ready(&conn->signals.watch, EPOLLIN);
        result = rfs_handover_msg_receive(conn->watch.fd, msg, 0);
        if (result == -EAGAIN)
            continue;
        if (result)
            return rfs_fail_errno(error, RFS_IPC, -result, "cannot hear from the supervisor");
        if (msg->kind == kind)
            return 0;
        rfs_mount_state_receive_tmpfs(&conn->mount->state, msg);
        rfs_handover_msg_discard(msg);
        if (msg->kind == RFS_MSG_FAILED)
            return rfs_fail(error, RFS_REQUEST, EBUSY, "cannot serve the mount: %s", msg->text);
        handle_msg(conn, msg);
    }
    return -ECANCELED;
}

static void ask_for_upgrade(struct rfs_supervisor_conn *conn, int caller)
{
    const struct rfs_handover_msg msg = { .kind = RFS_MSG_UPGRADE,
                                          .fds = { caller },
                                          .fd_count = caller >= 0 };

    if (rfs_handover_msg_send(conn->watch.fd, &msg) && caller >= 0)
        refuse_upgrade(conn, "the mount has no supervisor: run the new rdmafs with -o takeover");
}

/* The supervisor decides whether a stop signal ends the mount, because another process may have
 * taken the mount over. */
static void handle_signal(struct rfs_signals *signals, int number)
{
    struct rfs_supervisor_conn *conn = container_of(signals, struct rfs_supervisor_conn, signals);
    bool holds_mount = rfs_mount_state_is_held(&conn->mount->state);

    if (number == SIGHUP) {
        ask_for_upgrade(conn, -1);
        return;
    }
    rfs_handover_msg_send_text(conn->watch.fd, RFS_MSG_STOP, "");
    if (holds_mount && !conn->watch.active) {
        rfs_mount_state_unmount(&conn->mount->state);
        end_mount(conn);
    } else if (!holds_mount || !conn->is_child) {
        stop_worker(conn);
    }
}

void rfs_supervisor_conn_init(struct rfs_supervisor_conn *conn, struct rfs_mount *mount,
                              bool is_child)
{
    *conn = (struct rfs_supervisor_conn){ .mount = mount,
                                          .is_child = is_child,
                                          .watch.fd = -1,
                                          .self = rfs_worker_process_self(),
                                          .signals.caught = handle_signal };
}

/* The socket stays open until the process ends, because its closing tells the supervisor that the
 * worker's locks and ports are free. */
void rfs_supervisor_conn_stop(struct rfs_supervisor_conn *conn)
{
    refuse_upgrade(conn, "the worker has ended");
    rfs_timer_stop(&conn->listening);
    rfs_watch_stop(conn->mount->loop, &conn->watch);
    rfs_handover_socket_close(&conn->mount->state.handover_socket);
}

void rfs_supervisor_conn_upgrade(struct rfs_supervisor_conn *conn, struct rfs_control_call *call)
{
    struct rfs_error error;

    if (conn->upgrade) {
        rfs_fail(&error, RFS_REQUEST, EBUSY, "an upgrade is under way already");
        rfs_control_refuse(call, &error);
        return;
    }
    conn->upgrade = call;
    ask_for_upgrade(conn, rfs_control_descriptor(call));
}
