#include "fs/mount/handover/mount_state.h"

#include "common/log.h"
#include "common/text.h"
#include "fs/mount/handover/proc.h"
#include "fs/mount/setup/mountpoint.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define OLD_OWNER_TIMEOUT_US (5 * RFS_SECOND)
#define NEW_OWNER_TIMEOUT_US (3 * OLD_OWNER_TIMEOUT_US)

static int create_memory(struct rfs_mount_state *state)
{
    int *fds = state->fds;

    fds[RFS_FD_INFLIGHT] = rfs_inflight_create();
    if (fds[RFS_FD_INFLIGHT] < 0)
        return fds[RFS_FD_INFLIGHT];
    for (int i = RFS_FD_LOG_BUFFERS; i < RFS_MOUNT_STATE_FDS; i++) {
        fds[i] = memfd_create("rdmafs-ledger", MFD_CLOEXEC);
        if (fds[i] < 0)
            return -errno;
    }
    return rfs_inflight_open(&state->inflight, fds[RFS_FD_INFLIGHT], -1);
}

static void close_all(struct rfs_mount_state *state)
{
    rfs_inflight_close(&state->inflight);
    for (size_t i = 0; i < RFS_MOUNT_STATE_FDS; i++) {
        if (state->fds[i] >= 0)
            close(state->fds[i]);
    }
}

int rfs_mount_state_create(struct rfs_mount_state *state, const struct rfs_mount_settings *settings,
                           struct rfs_error *error)
{
    int result;

    assert(!rfs_mount_state_is_held(state));
    for (size_t i = 0; i < RFS_MOUNT_STATE_FDS; i++)
        state->fds[i] = -1;
    result = create_memory(state);
    result = result ? rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot make shared memory")
                    : rfs_mountpoint_mount(state->mountpoint, settings, error);
    if (result < 0) {
        close_all(state);
        return result;
    }
    state->fds[RFS_FD_DEVICE] = result;
    state->inflight.device = result;
    state->inflight.shared->device_number = rfs_mountpoint_device(state->mountpoint);
    state->inflight.shared->pid_namespace = rfs_pid_namespace();
    state->inflight.sees_callers = rfs_proc_is_ours();
    return 0;
}

int rfs_mount_state_receive(struct rfs_mount_state *state, const struct rfs_handover_msg *msg,
                            struct rfs_error *error)
{
    int result = -EPROTO;

    assert(!rfs_mount_state_is_held(state));
    if (msg->fd_count >= RFS_MOUNT_STATE_FDS)
        result =
            rfs_inflight_open(&state->inflight, msg->fds[RFS_FD_INFLIGHT], msg->fds[RFS_FD_DEVICE]);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot map the mount's memory");
    memcpy(state->fds, msg->fds, sizeof(state->fds));
    return 0;
}

void rfs_mount_state_attach(const struct rfs_mount_state *state, struct rfs_handover_msg *msg)
{
    memcpy(msg->fds, state->fds, sizeof(state->fds));
    msg->fd_count = RFS_MOUNT_STATE_FDS;
}

static void close_tmpfs(struct rfs_mount_state *state)
{
    if (state->has_tmpfs)
        close(state->tmpfs);
    state->has_tmpfs = false;
}

void rfs_mount_state_receive_tmpfs(struct rfs_mount_state *state, struct rfs_handover_msg *msg)
{
    if (msg->kind != RFS_MSG_TMPFS || msg->fd_count != 1)
        return;
    close_tmpfs(state);
    state->tmpfs = msg->fds[--msg->fd_count];
    state->has_tmpfs = true;
}

void rfs_mount_state_send_tmpfs(const struct rfs_mount_state *state, int fd)
{
    const struct rfs_handover_msg msg = { .kind = RFS_MSG_TMPFS,
                                          .fds = { state->tmpfs },
                                          .fd_count = 1 };

    if (state->has_tmpfs)
        rfs_handover_msg_send(fd, &msg);
}

void rfs_mount_state_release(struct rfs_mount_state *state)
{
    close_tmpfs(state);
    if (rfs_mount_state_is_held(state))
        close_all(state);
}

bool rfs_mount_state_ended(const struct rfs_mount_state *state)
{
    return rfs_mount_state_is_held(state) && rfs_inflight_has_ended(&state->inflight);
}

bool rfs_mount_state_is_mounted(const struct rfs_mount_state *state)
{
    return rfs_mount_state_is_held(state) && !rfs_mount_state_ended(state) &&
           rfs_mountpoint_device(state->mountpoint) == state->inflight.shared->device_number;
}

void rfs_mount_state_unmount(const struct rfs_mount_state *state)
{
    if (rfs_mount_state_is_mounted(state))
        rfs_mountpoint_unmount(state->mountpoint);
}

/* The socket's holder has a different mount. With the default socket that is no error: it is named
 * after a path, which in another mount namespace is another mount point. */
static int decline_state(struct rfs_mount_state *state, const struct rfs_mount_settings *settings,
                         struct rfs_error *error)
{
    rfs_inflight_close(&state->inflight);
    if (!settings->handover)
        return 0;
    return rfs_fail(error, RFS_REQUEST, EBUSY,
                    "the mount at the handover socket %s is not the one on %s: name its mount "
                    "point, or another socket",
                    state->handover_socket.path, state->mountpoint);
}

/* Until the other side has retired or died, it may still decide to keep the mount. */
static int accept_state(struct rfs_mount_state *state, int fd, struct rfs_error *error)
{
    struct rfs_handover_msg last;
    int result;

    rfs_handover_msg_send_text(fd, RFS_MSG_ACCEPTED, "");
    do {
        result = rfs_handover_msg_receive(fd, &last, NEW_OWNER_TIMEOUT_US);
    } while (result == -EAGAIN);
    rfs_handover_msg_discard(&last);
    if (result == -EPIPE || (result == 0 && last.kind == RFS_MSG_RETIRED))
        return 0;
    rfs_inflight_close(&state->inflight);
    return rfs_fail(error, RFS_IPC, ETIMEDOUT, "it gave up waiting for this process");
}

static int request_state(struct rfs_mount_state *state, int fd,
                         const struct rfs_mount_settings *settings, struct rfs_handover_msg *answer,
                         struct rfs_error *error)
{
    struct rfs_handover_msg request = {
        .kind = RFS_MSG_TAKE_OVER, .number = RFS_NEW_OWNER_TAKES_TMPFS | RFS_NEW_OWNER_TAKES_PROCESS
    };
    int result;

    rfs_text_format(request.text, sizeof(request.text), "%s", settings->client.export_path);
    rfs_handover_msg_send(fd, &request);
    result = rfs_handover_msg_receive(fd, answer, NEW_OWNER_TIMEOUT_US);
    if (result == 0 && answer->kind == RFS_MSG_TMPFS) {
        rfs_mount_state_receive_tmpfs(state, answer);
        rfs_handover_msg_discard(answer);
        result = rfs_handover_msg_receive(fd, answer, NEW_OWNER_TIMEOUT_US);
    }
    if (result == -EPIPE || (result == 0 && answer->kind == RFS_MSG_GONE))
        return 0;
    if (result)
        return rfs_fail(error, RFS_IPC, ETIMEDOUT,
                        "its supervisor does not answer, nor a worker in its place; if that "
                        "process is stopped, continue it with SIGCONT");
    if (answer->kind != RFS_MSG_STATE)
        return rfs_fail(error, RFS_REQUEST, EBUSY, "%s", answer->text);
    if (answer->fd_count <= RFS_FD_LISTENER)
        return rfs_fail(error, RFS_IPC, EPROTO, "it sent too few descriptors");
    if (rfs_mount_state_receive(state, answer, error))
        return -error->code;
    return rfs_mount_state_is_mounted(state) ? accept_state(state, fd, error)
                                             : decline_state(state, settings, error);
}

int rfs_mount_state_inherit(struct rfs_mount_state *state, struct rfs_loop *loop,
                            const struct rfs_mount_settings *settings, int *worker,
                            struct rfs_worker_process *process, struct rfs_error *error)
{
    int fd = rfs_handover_socket_connect(&state->handover_socket);
    struct rfs_handover_msg answer;
    int result;

    *worker = -1;
    if (fd < 0)
        return 0;
    if (rfs_handover_socket_check_holder(&state->handover_socket, fd, error) < 0)
        return -error->code;
    result = request_state(state, fd, settings, &answer, error);
    close(fd);
    if (!rfs_mount_state_is_held(state)) {
        rfs_handover_msg_discard(&answer);
        close_tmpfs(state);
        return result ? rfs_error_prefix(error, "cannot take over %s", state->mountpoint) : 0;
    }
    if (answer.fd_count > RFS_FD_WORKER)
        *worker = answer.fds[RFS_FD_WORKER];
    rfs_worker_process_receive(process, &answer, RFS_FD_PROCESS);
    if (rfs_handover_socket_adopt(&state->handover_socket, loop, answer.fds[RFS_FD_LISTENER]))
        rfs_log("cannot listen on %s, so nothing can take over from this process",
                state->handover_socket.path);
    rfs_log("took over the mount on %s", state->mountpoint);
    return 0;
}

bool rfs_mount_state_hand_over(struct rfs_mount_state *state,
                               const struct rfs_mount_settings *settings, int new_owner,
                               const struct rfs_handover_msg *request, int worker,
                               const struct rfs_worker_process *process)
{
    struct rfs_handover_msg msg = { .kind = RFS_MSG_STATE };
    struct rfs_error error;
    bool accepted;

    if (rfs_handover_msg_check(request, settings, state->inflight.shared, &error)) {
        rfs_handover_msg_send_text(new_owner, RFS_MSG_FAILED, error.message);
        return false;
    }
    if (request->number & RFS_NEW_OWNER_TAKES_TMPFS)
        rfs_mount_state_send_tmpfs(state, new_owner);
    rfs_mount_state_attach(state, &msg);
    msg.fds[msg.fd_count++] = state->handover_socket.acceptor.watch.fd;
    if (worker >= 0)
        msg.fds[msg.fd_count++] = worker;
    if (worker >= 0 && (request->number & RFS_NEW_OWNER_TAKES_PROCESS))
        rfs_worker_process_attach(process, &msg);
    rfs_handover_msg_send(new_owner, &msg);
    accepted = rfs_handover_msg_receive(new_owner, &msg, OLD_OWNER_TIMEOUT_US) == 0 &&
               msg.kind == RFS_MSG_ACCEPTED;
    rfs_handover_msg_discard(&msg);
    accepted = rfs_handover_msg_send_text(new_owner, accepted ? RFS_MSG_RETIRED : RFS_MSG_FAILED,
                                          "") == 0 &&
               accepted;
    if (accepted)
        rfs_acceptor_stop(&state->handover_socket.acceptor);
    return accepted;
}

void rfs_mount_state_set_read_ahead(struct rfs_mount_state *state, uint64_t option, bool is_new)
{
    struct rfs_shared_memory *shared = state->inflight.shared;
    uint64_t page = (uint64_t)getpagesize();

    if (option != RFS_OPTION_UNSET)
        shared->read_ahead_wanted = rfs_max(option / page, 1) * page;
    else if (!is_new)
        return;
    shared->read_ahead = rfs_mountpoint_set_read_ahead(
        shared->device_number,
        shared->read_ahead_wanted ? shared->read_ahead_wanted : RFS_READ_AHEAD);
}
