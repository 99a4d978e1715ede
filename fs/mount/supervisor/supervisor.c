/* The supervisor's main loop. It passes each event to respawn.c or ownership.c. */
#include "fs/mount/supervisor/supervisor.h"

#include "fs/mount/setup/background.h"
#include "fs/mount/supervisor/ownership.h"
#include "fs/mount/supervisor/respawn.h"

#include <signal.h>

#define HELLO_TIMEOUT_US (10 * RFS_SECOND)

static struct rfs_supervisor *supervisor_of(const struct rfs_child *child)
{
    return container_of(child->children, struct rfs_supervisor, children);
}

static void received(struct rfs_child *child, struct rfs_handover_msg *msg)
{
    if (msg->kind == RFS_MSG_TAKE_OVER && child->state == RFS_NEW)
        rfs_ownership_hand_over(supervisor_of(child), child, msg);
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
    rfs_ownership_end(container_of(standby, struct rfs_supervisor, standby), NULL);
}

static void caught(struct rfs_signals *signals, int number)
{
    struct rfs_supervisor *supervisor = container_of(signals, struct rfs_supervisor, signals);

    if (number == SIGCHLD)
        rfs_children_reap(&supervisor->children);
    else if (number == SIGIO)
        rfs_watchdog_wake(supervisor);
    else if (number == SIGHUP)
        rfs_respawn_upgrade(supervisor, -1);
    else
        rfs_ownership_end(supervisor, NULL);
}

static int start(struct rfs_supervisor *supervisor, struct rfs_error *error)
{
    static const int numbers[] = { SIGTERM, SIGINT, SIGHUP, SIGCHLD, SIGIO, 0 };
    int result = rfs_signals_start(&supervisor->signals, supervisor->loop, numbers);

    /* SIGCHLD would never be delivered if it was inherited as ignored. */
    (void)signal(SIGCHLD, SIG_DFL);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot watch signals");
    return rfs_ownership_start(supervisor, error);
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
        rfs_ownership_end(supervisor, &error);
    rfs_respawn_reconcile(supervisor);
    while (!supervisor->ending || supervisor->worker || supervisor->candidate)
        rfs_loop_turn(supervisor->loop);
    RFS_LIST_EACH (&supervisor->children.all, child, struct rfs_child, in_all)
        rfs_child_destroy(child);
    rfs_watchdog_stop(supervisor);
    rfs_standby_stop(&supervisor->standby);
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
