/* The supervisor's own life: how it gets a mount, and how it ends. */
#include "fs/mount/supervisor/supervisor.h"

#include "common/log.h"
#include "common/notify.h"
#include "fs/mount/setup/background.h"
#include "fs/mount/setup/mountpoint.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#define HELLO_TIMEOUT_US (10 * RFS_SECOND)
/* For the disk cache to be written out. Servers are not waited for. */
#define ENDING_TIME_US (10 * RFS_SECOND)
#define ORPHANS_TIME_US (2 * RFS_SECOND)
#define LOOK_AGAIN_US (20 * RFS_MILLISECOND)

static struct rfs_supervisor *supervisor_of(const struct rfs_child *child)
{
    return container_of(child->children, struct rfs_supervisor, children);
}

void rfs_supervisor_announce(struct rfs_supervisor *supervisor)
{
    if (supervisor->announced)
        return;
    supervisor->announced = true;
    rfs_notify("READY=1");
    if (supervisor->ready_fd >= 0)
        rfs_background_ready(supervisor->ready_fd);
}

static void wind_down(struct rfs_supervisor *supervisor)
{
    supervisor->ending = true;
    rfs_standby_stop(&supervisor->standby);
    rfs_timer_stop(&supervisor->restart);
    if (supervisor->worker)
        rfs_child_set_deadline(supervisor->worker, ENDING_TIME_US);
    if (supervisor->candidate)
        rfs_child_terminate(supervisor->candidate, "the supervisor is ending");
}

void rfs_supervisor_end(struct rfs_supervisor *supervisor, const struct rfs_error *error)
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
    wind_down(supervisor);
}

/* It stays until its own worker has made way, because in a container its end would kill that. */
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
    wind_down(supervisor);
}

static void handle_take_over(struct rfs_supervisor *supervisor, struct rfs_child *new_owner,
                             const struct rfs_handover_msg *msg)
{
    int worker = supervisor->worker ? supervisor->worker->watch.fd : -1;
    struct rfs_mount_state *state = &supervisor->state;

    if (supervisor->ending || !rfs_mount_state_is_mounted(state)) {
        if (!supervisor->ending && !rfs_mount_state_is_held(state))
            retire(supervisor);
        rfs_handover_msg_send_text(new_owner->watch.fd, RFS_MSG_GONE, "");
    } else if (rfs_mount_state_hand_over(state, supervisor->settings, new_owner->watch.fd, msg,
                                         worker)) {
        retire(supervisor);
    }
}

static void received(struct rfs_child *child, struct rfs_handover_msg *msg)
{
    if (msg->kind == RFS_MSG_TAKE_OVER && child->state == RFS_NEW)
        handle_take_over(supervisor_of(child), child, msg);
    else
        rfs_respawn_handle_msg(supervisor_of(child), child, msg);
}

static void gone(struct rfs_child *child)
{
    rfs_respawn_gone(supervisor_of(child), child);
}

static void overdue(struct rfs_child *child)
{
    rfs_respawn_overdue(supervisor_of(child), child);
}

static void accepted(struct rfs_acceptor *acceptor, int fd)
{
    struct rfs_supervisor *supervisor =
        container_of(acceptor, struct rfs_supervisor, state.handover_socket.acceptor);
    struct rfs_child *connection = rfs_child_adopt(&supervisor->children, fd);

    if (connection)
        rfs_child_set_deadline(connection, HELLO_TIMEOUT_US);
}

static void unmounted(struct rfs_standby *standby)
{
    rfs_supervisor_end(container_of(standby, struct rfs_supervisor, standby), NULL);
}

static void caught(struct rfs_signals *signals, int number)
{
    struct rfs_supervisor *supervisor = container_of(signals, struct rfs_supervisor, signals);

    if (number == SIGCHLD)
        rfs_children_reap(&supervisor->children);
    else if (number == SIGHUP)
        rfs_respawn_upgrade(supervisor, -1);
    else
        rfs_supervisor_end(supervisor, NULL);
}

/* A mount whose options do not ask for the socket can do without. */
static int unless_optional(const struct rfs_mount_settings *settings, const struct rfs_error *error)
{
    if (settings->handover || settings->role == RFS_ROLE_SUPERVISOR)
        return -error->code;
    rfs_log("nothing can take this mount over: %s", error->message);
    return 0;
}

/* Whoever still answers at a free mount point's own socket has been unmounted lazily. */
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

/* A worker whose supervisor has just died takes a moment to listen in its place. */
static bool await_orphan(const struct rfs_mount_state *state)
{
    if (!rfs_mountpoint_is_alive(state->mountpoint))
        return false;
    for (uint64_t until_us = rfs_now_us() + ORPHANS_TIME_US; rfs_now_us() < until_us;) {
        if (rfs_handover_socket_answers(&state->handover_socket))
            return true;
        usleep(LOOK_AGAIN_US);
    }
    return false;
}

/* A signal that came during a wait would be handled after the takeover, and so would unmount. */
static int ask_for_mount_state(struct rfs_supervisor *supervisor, int *worker,
                               struct rfs_error *error)
{
    struct rfs_mount_state *state = &supervisor->state;
    sigset_t pending;

    sigpending(&pending);
    if (sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT))
        return rfs_fail(error, RFS_REQUEST, EINTR, "told to stop before taking over %s",
                        state->mountpoint);
    return rfs_mount_state_inherit(state, supervisor->loop, supervisor->settings, worker, error);
}

static int inherit(struct rfs_supervisor *supervisor, struct rfs_error *error)
{
    struct rfs_mount_state *state = &supervisor->state;
    int worker = -1;

    supervisor->new_owner = false;
    if (ask_for_mount_state(supervisor, &worker, error))
        return -error->code;
    /* The supervisor may have died while it was being asked. */
    if (!rfs_mount_state_is_held(state) && await_orphan(state) &&
        ask_for_mount_state(supervisor, &worker, error))
        return -error->code;
    if (!rfs_mount_state_is_held(state))
        return claim_mountpoint(supervisor, error);
    supervisor->established = true;
    if (worker >= 0)
        rfs_respawn_adopt(supervisor, worker);
    return 0;
}

int rfs_supervisor_obtain_mount_state(struct rfs_supervisor *supervisor, struct rfs_error *error)
{
    if (supervisor->new_owner && inherit(supervisor, error))
        return -error->code;
    if (rfs_mount_state_is_held(&supervisor->state))
        return 0;
    return rfs_mount_state_create(&supervisor->state, supervisor->settings, error);
}

static int start(struct rfs_supervisor *supervisor, struct rfs_error *error)
{
    static const int numbers[] = { SIGTERM, SIGINT, SIGHUP, SIGCHLD, 0 };
    const struct rfs_mount_settings *settings = supervisor->settings;
    struct rfs_mount_state *state = &supervisor->state;
    int result = rfs_signals_start(&supervisor->signals, supervisor->loop, numbers);

    /* Inherited as ignored, it would never come. */
    (void)signal(SIGCHLD, SIG_DFL);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot watch signals");
    if (rfs_mountpoint_resolve(settings->mountpoint, state->mountpoint, error))
        return -error->code;
    if (rfs_handover_socket_locate(&state->handover_socket, settings, state->mountpoint, error) &&
        unless_optional(settings, error))
        return -error->code;
    supervisor->new_owner =
        settings->takeover &&
        (rfs_handover_socket_answers(&state->handover_socket) || await_orphan(state));
    if (!supervisor->new_owner)
        result = claim_mountpoint(supervisor, error);
    else if (settings->role == RFS_ROLE_SUPERVISOR)
        result = inherit(supervisor, error);
    if (result == 0 && settings->role == RFS_ROLE_SUPERVISOR)
        rfs_supervisor_announce(supervisor);
    return result;
}

static void run(struct rfs_supervisor *supervisor)
{
    struct rfs_error error;

    supervisor->standby =
        (struct rfs_standby){ .loop = supervisor->loop,
                              .inflight = &supervisor->state.inflight,
                              .timeout_us = supervisor->settings->client.timeout_us,
                              .unmounted = unmounted };
    supervisor->children = (struct rfs_children){ .loop = supervisor->loop,
                                                  .mountpoint = supervisor->state.mountpoint,
                                                  .received = received,
                                                  .gone = gone,
                                                  .overdue = overdue };
    supervisor->state.handover_socket.acceptor.accepted = accepted;
    rfs_list_init(&supervisor->children.all);
    rfs_respawn_init(supervisor);
    if (start(supervisor, &error))
        rfs_supervisor_end(supervisor, &error);
    rfs_respawn_reconcile(supervisor);
    while (!supervisor->ending || supervisor->worker || supervisor->candidate)
        rfs_loop_turn(supervisor->loop);
    RFS_LIST_EACH (&supervisor->children.all, child, struct rfs_child, in_all)
        rfs_child_destroy(child);
    rfs_respawn_finish(supervisor);
    rfs_mount_state_release(&supervisor->state);
    rfs_signals_stop(&supervisor->signals, supervisor->loop);
}

int rfs_supervise(const struct rfs_mount_settings *settings, const struct rfs_command_line *command,
                  struct rfs_error *error)
{
    struct rfs_supervisor supervisor = {
        .settings = settings, .command = command, .signals.caught = caught, .ready_fd = -1
    };
    int result;

    if (!settings->foreground) {
        supervisor.ready_fd = rfs_background_fork(error);
        if (supervisor.ready_fd < 0)
            return supervisor.ready_fd;
    }
    result = rfs_loop_create(&supervisor.loop);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the event loop");
    run(&supervisor);
    rfs_loop_destroy(supervisor.loop);
    *error = supervisor.error;
    return supervisor.failed ? -error->code : 0;
}
