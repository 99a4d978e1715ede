#include "fs/mount/supervisor/ownership.h"

#include "common/log.h"
#include "common/notify.h"
#include "fs/mount/setup/background.h"
#include "fs/mount/setup/mountpoint.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* How long a worker has to write out the disk cache when the mount ends. It does not wait for
 * servers. */
#define END_TIMEOUT_US (10 * RFS_SECOND)
#define ORPHAN_TIMEOUT_US (2 * RFS_SECOND)
#define RETRY_US (20 * RFS_MILLISECOND)

void rfs_ownership_announce(struct rfs_supervisor *supervisor)
{
    if (supervisor->announced)
        return;
    supervisor->announced = true;
    rfs_notify("READY=1");
    if (supervisor->ready_fd >= 0)
        rfs_background_ready(supervisor->ready_fd);
}

static void begin_ending(struct rfs_supervisor *supervisor)
{
    supervisor->ending = true;
    rfs_standby_stop(&supervisor->standby);
    rfs_timer_stop(&supervisor->restart);
    rfs_watchdog_wake(supervisor);
    if (supervisor->worker)
        rfs_child_set_deadline(supervisor->worker, END_TIMEOUT_US);
    if (supervisor->candidate)
        rfs_child_terminate(supervisor->candidate, "the supervisor is ending");
}

void rfs_ownership_end(struct rfs_supervisor *supervisor, const struct rfs_error *error)
{
    if (supervisor->ending)
        return;
    supervisor->failed = error != NULL;
    if (error)
        supervisor->error = *error;
    rfs_handover_socket_close(&supervisor->state.handover_socket);
    rfs_mount_state_unmount(&supervisor->state);
    if (supervisor->worker)
        rfs_handover_msg_send_text(supervisor->worker->watch.fd, RFS_MSG_END, "");
    begin_ending(supervisor);
}

/* After a takeover, the supervisor stays until its own worker has quit, because in a container its
 * exit would kill that worker. */
static void retire(struct rfs_supervisor *supervisor)
{
    struct rfs_child *worker = supervisor->worker;

    rfs_log("another rdmafs has taken over %s", supervisor->state.mountpoint);
    supervisor->retired = true;
    if (worker)
        rfs_watch_stop(supervisor->loop, &worker->watch);
    if (worker && !worker->pid) {
        rfs_child_destroy(worker);
        supervisor->worker = NULL;
    }
    rfs_acceptor_stop(&supervisor->state.handover_socket.acceptor);
    begin_ending(supervisor);
}

void rfs_ownership_hand_over(struct rfs_supervisor *supervisor, struct rfs_child *new_owner,
                             const struct rfs_handover_msg *msg)
{
    const struct rfs_child *worker = supervisor->worker;
    struct rfs_mount_state *state = &supervisor->state;

    /* This also stops the kernel's signals, which are the new owner's to ask for. */
    rfs_watchdog_wake(supervisor);
    if (supervisor->ending || !rfs_mount_state_is_mounted(state)) {
        if (!supervisor->ending && !rfs_mount_state_is_held(state))
            retire(supervisor);
        rfs_handover_msg_send_text(new_owner->watch.fd, RFS_MSG_GONE, "");
    } else if (rfs_mount_state_hand_over(state, supervisor->settings, new_owner->watch.fd, msg,
                                         worker ? worker->watch.fd : -1,
                                         worker ? &worker->process : NULL)) {
        retire(supervisor);
    }
}

/* Failing to get the handover socket is an error only if the options ask for that socket. */
static int unless_optional(const struct rfs_mount_settings *settings, const struct rfs_error *error)
{
    if (settings->handover || settings->role == RFS_ROLE_SUPERVISOR)
        return -error->code;
    rfs_log("nothing can take this mount over: %s", error->message);
    return 0;
}

/* If a process still answers at the default socket of a free mount point, its mount was lazily
 * unmounted, so the socket is replaced. */
static int claim_mountpoint(struct rfs_supervisor *supervisor, struct rfs_error *error)
{
    const struct rfs_mount_settings *settings = supervisor->settings;
    struct rfs_mount_state *state = &supervisor->state;

    if (rfs_mountpoint_prepare(state->mountpoint, error))
        return -error->code;
    if (!settings->handover)
        rfs_handover_sockets_sweep();
    if (state->handover_socket.path[0] &&
        rfs_handover_socket_open(&state->handover_socket, supervisor->loop,
                                 settings->takeover || !settings->handover, error))
        return unless_optional(settings, error);
    return 0;
}

/* A worker whose supervisor has just died takes a moment to listen in its place. One that is
 * stopped can only be waited for, because nothing else holds the mount. */
static bool await_orphan(const struct rfs_mount_state *state)
{
    if (!rfs_mountpoint_source(state->mountpoint, NULL))
        return false;
    rfs_log("no supervisor answers for %s, so this waits for its worker; if that is stopped, "
            "continue it with SIGCONT, since killing it ends the mount",
            state->mountpoint);
    if (!rfs_mountpoint_is_alive(state->mountpoint))
        return false;
    for (uint64_t until_us = rfs_now_us() + ORPHAN_TIMEOUT_US; rfs_now_us() < until_us;) {
        if (rfs_handover_socket_answers(&state->handover_socket))
            return true;
        usleep(RETRY_US);
    }
    return false;
}

/* A signal that came during a wait would be handled after the takeover, and so would unmount. */
static int ask_for_mount_state(struct rfs_supervisor *supervisor, int *worker,
                               struct rfs_worker_process *process, struct rfs_error *error)
{
    struct rfs_mount_state *state = &supervisor->state;
    sigset_t pending;

    sigpending(&pending);
    if (sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT))
        return rfs_fail(error, RFS_REQUEST, EINTR, "told to stop before taking over %s",
                        state->mountpoint);
    return rfs_mount_state_inherit(state, supervisor->loop, supervisor->settings, worker, process,
                                   error);
}

static int inherit(struct rfs_supervisor *supervisor, struct rfs_error *error)
{
    struct rfs_mount_state *state = &supervisor->state;
    struct rfs_worker_process process = RFS_NO_WORKER_PROCESS;
    int worker = -1;

    assert(supervisor->taking_over && !supervisor->worker);
    supervisor->taking_over = false;
    if (ask_for_mount_state(supervisor, &worker, &process, error))
        return -error->code;
    /* The supervisor may have died while it was being asked. */
    if (!rfs_mount_state_is_held(state) && await_orphan(state) &&
        ask_for_mount_state(supervisor, &worker, &process, error))
        return -error->code;
    if (!rfs_mount_state_is_held(state))
        return claim_mountpoint(supervisor, error);
    supervisor->established = true;
    rfs_mount_state_set_read_ahead(state, supervisor->settings->read_ahead, false);
    if (worker < 0)
        return 0;
    supervisor->worker = rfs_child_adopt(&supervisor->children, worker);
    /* That worker may still have the mount, so going on would start another beside it. */
    if (!supervisor->worker)
        abort();
    supervisor->worker->state = RFS_SERVING;
    supervisor->worker->process = process;
    return 0;
}

int rfs_ownership_obtain(struct rfs_supervisor *supervisor, struct rfs_error *error)
{
    if (supervisor->taking_over && inherit(supervisor, error))
        return -error->code;
    if (rfs_mount_state_is_held(&supervisor->state))
        return 0;
    return rfs_mount_state_create(&supervisor->state, supervisor->settings, error);
}

int rfs_ownership_start(struct rfs_supervisor *supervisor, struct rfs_error *error)
{
    const struct rfs_mount_settings *settings = supervisor->settings;
    struct rfs_mount_state *state = &supervisor->state;
    int result = 0;

    if (rfs_mountpoint_resolve(settings->mountpoint, state->mountpoint, error))
        return -error->code;
    if (rfs_handover_socket_locate(&state->handover_socket, settings, state->mountpoint, error) &&
        unless_optional(settings, error))
        return -error->code;
    supervisor->taking_over =
        settings->takeover &&
        (rfs_handover_socket_answers(&state->handover_socket) || await_orphan(state));
    if (!supervisor->taking_over)
        result = claim_mountpoint(supervisor, error);
    else if (settings->role == RFS_ROLE_SUPERVISOR)
        result = inherit(supervisor, error);
    if (result == 0 && settings->role == RFS_ROLE_SUPERVISOR)
        rfs_ownership_announce(supervisor);
    return result;
}
