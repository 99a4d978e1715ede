/* A worker's dealings with its supervisor. */
#include "fs/mount/worker.h"

#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define LISTEN_AGAIN_US (200 * RFS_MILLISECOND)
/* Readers wait meanwhile. */
#define CALLER_TIMEOUT_US (200 * RFS_MILLISECOND)

static struct rfs_worker *worker_of(struct rfs_mount *mount)
{
    return container_of(mount, struct rfs_worker, mount);
}

static void leave(struct rfs_worker *worker)
{
    worker->mount.stopping = true;
}

static void end(struct rfs_worker *worker)
{
    worker->mount.stopping = true;
    worker->mount.ended = true;
}

static void refuse_upgrade(struct rfs_worker *worker, const char *why)
{
    struct rfs_error error;

    if (!worker->upgrade)
        return;
    rfs_fail(&error, RFS_REQUEST, ENOEXEC, "%s", why);
    rfs_control_refuse(worker->upgrade, &error);
    worker->upgrade = NULL;
}

static void pass_on(struct rfs_worker *worker, int new_owner,
                    const struct rfs_handover_msg *request)
{
    struct rfs_mount_state *state = &worker->mount.state;
    int ends[2];

    if (worker->is_child && !rfs_mount_state_is_mounted(state)) {
        rfs_handover_msg_send_text(new_owner, RFS_MSG_GONE, "");
        return;
    }
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return;
    if (rfs_mount_state_hand_over(state, worker->mount.settings, new_owner, request, ends[1])) {
        rfs_log("a new supervisor holds the mount");
        rfs_supervisor_conn_start(worker, ends[0]);
    } else {
        close(ends[0]);
    }
    close(ends[1]);
}

static void accepted(struct rfs_acceptor *acceptor, int fd)
{
    struct rfs_worker *worker =
        container_of(acceptor, struct rfs_worker, mount.state.handover_socket.acceptor);
    struct rfs_handover_msg msg;

    if (rfs_handover_msg_receive(fd, &msg, CALLER_TIMEOUT_US) == 0 && msg.kind == RFS_MSG_TAKE_OVER)
        pass_on(worker, fd, &msg);
    else
        rfs_handover_msg_send_text(fd, RFS_MSG_FAILED,
                                   "the mount has no supervisor: start one with -o takeover");
    rfs_handover_msg_discard(&msg);
    close(fd);
}

static void listen_for_supervisor(struct rfs_timer *timer)
{
    struct rfs_worker *worker = container_of(timer, struct rfs_worker, listening);
    struct rfs_handover_socket *handover_socket = &worker->mount.state.handover_socket;
    struct rfs_error error;

    handover_socket->acceptor.accepted = accepted;
    if (handover_socket->path[0] &&
        rfs_handover_socket_open(handover_socket, worker->mount.loop, false, &error))
        rfs_timer_start(worker->mount.loop, timer, rfs_now_us() + LISTEN_AGAIN_US);
}

static void lose_supervisor(struct rfs_worker *worker)
{
    struct rfs_error error;

    rfs_watch_stop(worker->mount.loop, &worker->supervisor);
    close(worker->supervisor.fd);
    worker->supervisor.fd = -1;
    refuse_upgrade(worker, "the supervisor has died");
    if (!rfs_mount_state_is_held(&worker->mount.state))
        leave(worker);
    if (worker->mount.stopping)
        return;
    rfs_fail(&error, RFS_INTERNAL, ESRCH,
             "the supervisor has died, so the mount would end with this worker; to give it a new "
             "one, run rdmafs with -o takeover");
    rfs_error_report(&error);
    worker->listening.fire = listen_for_supervisor;
    rfs_timer_soon(worker->mount.loop, &worker->listening);
}

static void handle_msg(struct rfs_worker *worker, const struct rfs_handover_msg *msg)
{
    if (msg->kind == RFS_MSG_QUIT)
        leave(worker);
    else if (msg->kind == RFS_MSG_END)
        end(worker);
    else if (msg->kind == RFS_MSG_FAILED)
        refuse_upgrade(worker, msg->text);
}

static void ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_worker *worker = container_of(watch, struct rfs_worker, supervisor);
    struct rfs_handover_msg msg;
    int result = rfs_handover_msg_receive(watch->fd, &msg, 0);

    (void)events;
    if (result == 0)
        handle_msg(worker, &msg);
    else if (result == -EPIPE)
        lose_supervisor(worker);
    rfs_handover_msg_discard(&msg);
}

int rfs_supervisor_conn_start(struct rfs_worker *worker, int fd)
{
    worker->supervisor = (struct rfs_watch){ .fd = fd, .ready = ready };
    return rfs_watch_start(worker->mount.loop, &worker->supervisor, EPOLLIN);
}

/* The loop does not turn, so that a client that is waiting to inherit sessions dials nobody. */
int rfs_supervisor_conn_await(struct rfs_worker *worker, enum rfs_handover_msg_kind kind,
                              struct rfs_handover_msg *msg, struct rfs_error *error)
{
    while (!worker->mount.stopping) {
        struct pollfd sources[] = { { worker->supervisor.fd, POLLIN, 0 },
                                    { worker->signals.watch.fd, POLLIN, 0 } };
        int result;

        poll(sources, RFS_COUNT_OF(sources), -1);
        if (sources[1].revents)
            worker->signals.watch.ready(&worker->signals.watch, EPOLLIN);
        result = rfs_handover_msg_receive(worker->supervisor.fd, msg, 0);
        if (result == -EAGAIN)
            continue;
        if (result)
            return rfs_fail_errno(error, RFS_IPC, -result, "cannot hear from the supervisor");
        if (msg->kind == kind)
            return 0;
        rfs_mount_state_receive_tmpfs(&worker->mount.state, msg);
        rfs_handover_msg_discard(msg);
        if (msg->kind == RFS_MSG_FAILED)
            return rfs_fail(error, RFS_REQUEST, EBUSY, "cannot serve the mount: %s", msg->text);
        handle_msg(worker, msg);
    }
    return -ECANCELED;
}

void rfs_supervisor_conn_share_tmpfs(struct rfs_mount *mount)
{
    rfs_mount_state_send_tmpfs(&mount->state, worker_of(mount)->supervisor.fd);
}

static void ask_for_upgrade(struct rfs_worker *worker, int caller)
{
    const struct rfs_handover_msg msg = { .kind = RFS_MSG_UPGRADE,
                                          .fds = { caller },
                                          .fd_count = caller >= 0 };

    if (rfs_handover_msg_send(worker->supervisor.fd, &msg) && caller >= 0)
        refuse_upgrade(worker, "the mount has no supervisor: run the new rdmafs with -o takeover");
}

/* Whether a stop ends the mount is for the supervisor to say: the mount may be another's by now. */
void rfs_supervisor_conn_handle_signal(struct rfs_signals *signals, int number)
{
    struct rfs_worker *worker = container_of(signals, struct rfs_worker, signals);
    bool holds_mount = rfs_mount_state_is_held(&worker->mount.state);

    if (number == SIGHUP) {
        ask_for_upgrade(worker, -1);
        return;
    }
    rfs_handover_msg_send_text(worker->supervisor.fd, RFS_MSG_STOP, "");
    if (holds_mount && !worker->supervisor.active) {
        rfs_mount_state_unmount(&worker->mount.state);
        end(worker);
    } else if (!holds_mount || !worker->is_child) {
        leave(worker);
    }
}

/* The supervisor's socket stays open until the process ends: its closing says that all is free. */
void rfs_supervisor_conn_stop(struct rfs_worker *worker)
{
    refuse_upgrade(worker, "the worker has ended");
    rfs_timer_stop(&worker->listening);
    rfs_watch_stop(worker->mount.loop, &worker->supervisor);
    rfs_handover_socket_close(&worker->mount.state.handover_socket);
}

void rfs_command_upgrade(void *context, struct rfs_control_call *call, json_t *request)
{
    struct rfs_worker *worker = worker_of(context);
    struct rfs_error error;

    (void)request;
    if (worker->upgrade) {
        rfs_fail(&error, RFS_REQUEST, EBUSY, "an upgrade is under way already");
        rfs_control_refuse(call, &error);
        return;
    }
    worker->upgrade = call;
    ask_for_upgrade(worker, rfs_control_descriptor(call));
}

void rfs_supervisor_conn_add_stats(struct rfs_mount *mount, json_t *stats)
{
    const struct rfs_shared_memory *shared = mount->state.inflight.shared;

    rfs_json_set_count(stats, "read_ahead", shared ? shared->read_ahead : 0);
    rfs_json_set_count(stats, "restarts", shared ? shared->restarts : 0);
    rfs_json_set_count(stats, "upgrades", shared ? shared->upgrades : 0);
    rfs_json_set_count(stats, "ledger_bytes", mount->state_log.journal.used);
    json_object_set_new(stats, "supervised", json_boolean(worker_of(mount)->supervisor.active));
}
