#include "fs/mount/supervisor/respawn.h"

#include "common/log.h"
#include "common/text.h"
#include "common/units.h"
#include "fs/mount/supervisor/ownership.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define START_TIMEOUT_US (30 * RFS_SECOND)
/* A worker that takes longer to quit is killed: that loses no state, and readers are waiting. */
#define QUIT_TIMEOUT_US (2 * RFS_SECOND)
/* A worker that has served for this long was not failing in a loop. */
#define STEADY_US (10 * RFS_SECOND)
#define IMMEDIATE_RESTARTS 2
#define FIRST_DELAY_US (25 * RFS_MILLISECOND)
#define MAX_DELAY_US (5 * RFS_SECOND)
/* A worker that was killed from outside has no fault that would repeat, so its backoff stays short.
 */
#define MAX_DELAY_AFTER_KILL_US (100 * RFS_MILLISECOND)

static void replace_fd(int *place, int fd)
{
    if (*place >= 0)
        close(*place);
    *place = fd;
}

static bool starts_workers(const struct rfs_supervisor *supervisor)
{
    return supervisor->settings->role == RFS_ROLE_BOTH;
}

/* Takes the reply. The worker that had the caller's connection has gone, so we write on it. */
static void answer_upgrade(struct rfs_supervisor *supervisor, json_t *reply)
{
    char *line = json_dumps(reply, JSON_COMPACT);

    if (line && supervisor->upgrade_caller >= 0)
        dprintf(supervisor->upgrade_caller, "%s\n", line);
    free(line);
    json_decref(reply);
    replace_fd(&supervisor->upgrade_caller, -1);
}

static void fail_upgrade(struct rfs_supervisor *supervisor, const char *why)
{
    struct rfs_error error;

    rfs_fail(&error, RFS_REQUEST, ENOEXEC,
             "the new worker did not start, so the old rdmafs stays: %s", why);
    rfs_log("%s", error.message);
    if (supervisor->upgrade_caller >= 0 && supervisor->worker_has_upgrade_caller) {
        rfs_handover_msg_send_text(supervisor->worker->watch.fd, RFS_MSG_FAILED, error.message);
        replace_fd(&supervisor->upgrade_caller, -1);
    }
    answer_upgrade(supervisor,
                   json_pack("{s:b, s:o}", "ok", false, "error", rfs_error_json(&error)));
}

static int spawn(struct rfs_supervisor *supervisor, int program, enum rfs_start_reason start_reason,
                 struct rfs_error *error)
{
    assert(!supervisor->candidate);
    supervisor->candidate =
        rfs_child_spawn(&supervisor->children, supervisor->command, program, error);
    if (!supervisor->candidate)
        return -error->code;
    supervisor->candidate->start_reason = start_reason;
    rfs_child_set_deadline(supervisor->candidate, START_TIMEOUT_US);
    rfs_watchdog_wake(supervisor);
    return 0;
}

static void plan_restart(struct rfs_supervisor *supervisor, const char *why, uint64_t longest_us)
{
    unsigned doublings = ++supervisor->failures - IMMEDIATE_RESTARTS - 1;
    uint64_t delay_us = supervisor->failures <= IMMEDIATE_RESTARTS
                            ? 0
                            : rfs_min(FIRST_DELAY_US << rfs_min(doublings, 16), longest_us);

    rfs_log("the worker has ended: %s; starting another%s%s", why, delay_us ? " in " : "",
            delay_us ? rfs_time_text(delay_us).text : "");
    rfs_timer_start(supervisor->loop, &supervisor->restart, rfs_now_us() + delay_us);
}

/* A restart runs the program that last served, whatever has been installed since. */
static void restart(struct rfs_timer *timer)
{
    struct rfs_supervisor *supervisor = container_of(timer, struct rfs_supervisor, restart);
    struct rfs_error error;

    if (supervisor->worker || supervisor->candidate ||
        spawn(supervisor, supervisor->program, RFS_START_RESTART, &error) == 0)
        return;
    if (supervisor->established)
        plan_restart(supervisor, error.message, MAX_DELAY_US);
    else
        rfs_ownership_end(supervisor, &error);
}

static const char *why_no_upgrade(const struct rfs_supervisor *supervisor)
{
    if (!starts_workers(supervisor))
        return "this supervisor starts no workers: run the new rdmafs with -o role=worker, and it "
               "replaces the one that is there";
    if (supervisor->ending || !supervisor->established)
        return "the mount is starting or ending";
    if (supervisor->candidate || (supervisor->worker && supervisor->worker->state != RFS_SERVING))
        return "another worker is starting just now; try again when it has";
    return NULL;
}

static void begin_upgrade(struct rfs_supervisor *supervisor)
{
    struct rfs_error error;

    rfs_log("upgrading to %s", supervisor->command->program);
    supervisor->upgrade_postponed = false;
    if (spawn(supervisor, -1, RFS_START_UPGRADE, &error))
        fail_upgrade(supervisor, error.message);
}

void rfs_respawn_upgrade(struct rfs_supervisor *supervisor, int caller)
{
    const char *why_not = why_no_upgrade(supervisor);

    if (why_not) {
        rfs_log("no upgrade: %s", why_not);
        if (caller >= 0)
            rfs_handover_msg_send_text(supervisor->worker->watch.fd, RFS_MSG_FAILED, why_not);
        replace_fd(&caller, -1);
        return;
    }
    replace_fd(&supervisor->upgrade_caller, caller);
    supervisor->worker_has_upgrade_caller = caller >= 0;
    begin_upgrade(supervisor);
}

static void promote(struct rfs_supervisor *supervisor)
{
    struct rfs_child *worker = supervisor->candidate;
    struct rfs_handover_msg msg = { .kind = RFS_MSG_SERVE };

    assert(!supervisor->worker && worker->state == RFS_READY);
    assert(rfs_mount_state_is_held(&supervisor->state));
    if (!supervisor->established)
        worker->start_reason = RFS_START_MOUNT;
    rfs_standby_stop(&supervisor->standby);
    supervisor->candidate = NULL;
    supervisor->worker = worker;
    worker->state = RFS_STARTING;
    msg.number = worker->start_reason;
    rfs_mount_state_send_tmpfs(&supervisor->state, worker->watch.fd);
    rfs_mount_state_attach(&supervisor->state, &msg);
    /* A restore may take any time, so from here on the watchdog judges the worker. */
    rfs_child_set_deadline(worker, 0);
    worker->stall = (struct rfs_stall){ 0 };
    worker->silent_us = 0;
    supervisor->state.inflight.shared->oldest_reply = 0;
    if (rfs_handover_msg_send(worker->watch.fd, &msg))
        rfs_child_terminate(worker, "it could not be given the mount");
}

static void ask_to_quit(struct rfs_supervisor *supervisor)
{
    struct rfs_child *worker = supervisor->worker;

    if (worker->state == RFS_LEAVING)
        return;
    worker->state = RFS_LEAVING;
    supervisor->worker_has_upgrade_caller = false;
    rfs_handover_msg_send_text(worker->watch.fd, RFS_MSG_QUIT, "");
    rfs_child_set_deadline(worker, QUIT_TIMEOUT_US);
    rfs_watchdog_wake(supervisor);
}

void rfs_respawn_reconcile(struct rfs_supervisor *supervisor)
{
    bool ready = supervisor->candidate && supervisor->candidate->state == RFS_READY &&
                 !supervisor->candidate->killed;

    if (supervisor->ending)
        return;
    rfs_watchdog_wake(supervisor);
    if (ready && supervisor->worker)
        ask_to_quit(supervisor);
    else if (ready)
        promote(supervisor);
    if (supervisor->worker)
        return;
    if (rfs_mount_state_is_held(&supervisor->state))
        rfs_standby_start(&supervisor->standby);
    if (!supervisor->candidate && starts_workers(supervisor) &&
        !rfs_list_linked(&supervisor->restart.in_loop))
        rfs_timer_soon(supervisor->loop, &supervisor->restart);
}

static enum rfs_trial choose_trial(const struct rfs_supervisor *supervisor)
{
    if (supervisor->worker || supervisor->taking_over)
        return RFS_TRIAL_PROBE;
    return supervisor->established ? RFS_TRIAL_PREPARE : RFS_TRIAL_CONNECT;
}

static void handle_hello(struct rfs_supervisor *supervisor, struct rfs_child *child,
                         struct rfs_handover_msg *hello)
{
    struct rfs_handover_msg msg = { .kind = RFS_MSG_TRY, .number = choose_trial(supervisor) };
    struct rfs_error error;

    if (supervisor->ending || (supervisor->candidate && supervisor->candidate != child)) {
        rfs_child_terminate(child, "another worker is starting just now, or the mount is "
                                   "ending; try again");
        return;
    }
    if (rfs_handover_msg_check(hello, supervisor->settings, supervisor->state.inflight.shared,
                               &error)) {
        rfs_child_terminate(child, error.message);
        return;
    }
    if (msg.number == RFS_TRIAL_PROBE)
        child->start_reason = RFS_START_UPGRADE;
    else if (!child->pid)
        child->start_reason = RFS_START_RESTART;
    if (child->pid && hello->fd_count == 1)
        child->program = hello->fds[--hello->fd_count];
    supervisor->candidate = child;
    child->state = RFS_TRYING;
    rfs_text_format(msg.text, sizeof(msg.text), "%s", supervisor->state.mountpoint);
    rfs_handover_msg_send(child->watch.fd, &msg);
    rfs_child_set_deadline(child, START_TIMEOUT_US);
    rfs_watchdog_wake(supervisor);
}

static void handle_ready(struct rfs_supervisor *supervisor, struct rfs_child *candidate)
{
    struct rfs_error error;

    candidate->state = RFS_READY;
    if (!supervisor->ending && rfs_ownership_obtain(supervisor, &error))
        rfs_ownership_end(supervisor, &error);
    rfs_respawn_reconcile(supervisor);
}

static void handle_serving(struct rfs_supervisor *supervisor, struct rfs_child *worker,
                           const struct rfs_handover_msg *msg)
{
    struct rfs_mount_state *state = &supervisor->state;

    if (!supervisor->established && !supervisor->ending)
        rfs_mount_state_set_read_ahead(state, supervisor->settings->read_ahead, true);
    rfs_handover_msg_send_text(worker->watch.fd, RFS_MSG_ACK, "");
    if (worker->state != RFS_STARTING || supervisor->ending)
        return;
    supervisor->established = true;
    worker->state = RFS_SERVING;
    worker->serving_since_us = rfs_now_us();
    if (worker->program >= 0) {
        replace_fd(&supervisor->former_program, supervisor->program);
        supervisor->program = worker->program;
        worker->program = -1;
    }
    if (worker->start_reason == RFS_START_UPGRADE) {
        rfs_log("process %u, of rdmafs %s, serves the mount now", msg->pid, msg->text);
        answer_upgrade(supervisor,
                       json_pack("{s:b, s:I, s:o}", "ok", true, "pid", (json_int_t)msg->pid,
                                 "version", rfs_text_json(msg->text)));
    }
    rfs_ownership_announce(supervisor);
    if (supervisor->upgrade_postponed && !supervisor->candidate)
        begin_upgrade(supervisor);
}

void rfs_respawn_handle_msg(struct rfs_supervisor *supervisor, struct rfs_child *child,
                            struct rfs_handover_msg *msg)
{
    if (msg->kind == RFS_MSG_HELLO && child->state == RFS_NEW)
        handle_hello(supervisor, child, msg);
    else if (msg->kind == RFS_MSG_READY && child->state == RFS_TRYING)
        handle_ready(supervisor, child);
    if (child != supervisor->worker)
        return;
    if (msg->kind == RFS_MSG_SERVING)
        handle_serving(supervisor, child, msg);
    else if (msg->kind == RFS_MSG_TMPFS)
        rfs_mount_state_receive_tmpfs(&supervisor->state, msg);
    else if (msg->kind == RFS_MSG_UPGRADE)
        rfs_respawn_upgrade(supervisor, msg->fd_count ? msg->fds[--msg->fd_count] : -1);
    else if (msg->kind == RFS_MSG_STOP && child->pid)
        rfs_ownership_end(supervisor, NULL);
    else if (msg->kind == RFS_MSG_STOP && !supervisor->ending)
        ask_to_quit(supervisor);
}

/* It may be impossible to kill a worker that is not our own process. While that one may still have
 * the mount, no other worker gets it. */
void rfs_respawn_overdue(struct rfs_supervisor *supervisor, struct rfs_child *child)
{
    if (child != supervisor->worker) {
        rfs_child_terminate(child, child->state == RFS_READY
                                       ? "the worker that has the mount does not end: kill it"
                                       : "it was not ready in time");
    } else if (supervisor->retired && child->state != RFS_LEAVING) {
        supervisor->worker = NULL;
    } else if (child->pid || supervisor->ending) {
        rfs_child_terminate(child, "it did not answer in time");
    } else {
        rfs_child_kill(child, "it did not answer in time");
    }
    /* The new supervisor's watchdog sees to the rest. */
    if (supervisor->retired && child == supervisor->worker)
        supervisor->worker = NULL;
}

/* Whether it was killed for no fault of its own. */
static bool was_killed(const struct rfs_child *worker)
{
    return !worker->stuck &&
           (!worker->pid || (WIFSIGNALED(worker->status) && WTERMSIG(worker->status) == SIGKILL));
}

static void handle_crash(struct rfs_supervisor *supervisor, const struct rfs_child *worker)
{
    bool served = worker->state == RFS_SERVING;
    bool steady = served && rfs_now_us() - worker->serving_since_us >= STEADY_US;

    if (steady)
        supervisor->failures = 0;
    if (worker->start_reason == RFS_START_UPGRADE && !steady && !was_killed(worker) &&
        supervisor->former_program >= 0) {
        rfs_log("the new rdmafs failed as soon as it served, so the old one comes back");
        replace_fd(&supervisor->program, supervisor->former_program);
        supervisor->former_program = -1;
    }
    plan_restart(supervisor, worker->failure,
                 served && was_killed(worker) ? MAX_DELAY_AFTER_KILL_US : MAX_DELAY_US);
}

static void handle_failure(struct rfs_supervisor *supervisor, const struct rfs_child *child)
{
    struct rfs_error error;

    if (!supervisor->established && child->pid) {
        rfs_fail(&error, RFS_INTERNAL, ECHILD, "%s", child->failure);
        rfs_ownership_end(supervisor, &error);
    } else if (child->start_reason == RFS_START_UPGRADE && child->state != RFS_SERVING) {
        fail_upgrade(supervisor, child->failure);
    } else if (starts_workers(supervisor)) {
        handle_crash(supervisor, child);
    } else {
        rfs_log("waiting for a worker; the last one ended: %s", child->failure);
    }
}

/* A worker that fails while the mount ends, as on a sanitizer's report at exit, fails the
 * supervisor too. */
static void handle_last_status(struct rfs_supervisor *supervisor, const struct rfs_child *worker)
{
    if (supervisor->failed || supervisor->retired || was_killed(worker) || worker->status == 0)
        return;
    supervisor->failed = true;
    rfs_fail(&supervisor->error, RFS_INTERNAL, ECHILD, "%s", worker->failure);
}

/* The worker has ended, so readers are waiting, and a trial may take long. */
static void postpone_upgrade(struct rfs_supervisor *supervisor)
{
    struct rfs_child *candidate = supervisor->candidate;

    if (!candidate || !candidate->pid || candidate->killed ||
        candidate->start_reason != RFS_START_UPGRADE || candidate->state == RFS_READY)
        return;
    rfs_log("the upgrade begins again once a worker serves");
    supervisor->upgrade_postponed = true;
    candidate->state = RFS_LEAVING;
    rfs_child_kill(candidate, "its trial was postponed");
}

void rfs_respawn_gone(struct rfs_supervisor *supervisor, struct rfs_child *child)
{
    bool had_mount = child == supervisor->worker;

    if (!had_mount && child != supervisor->candidate)
        return;
    if (had_mount) {
        supervisor->worker = NULL;
        supervisor->worker_has_upgrade_caller = false;
    } else {
        supervisor->candidate = NULL;
    }
    if (rfs_mount_state_ended(&supervisor->state))
        rfs_ownership_end(supervisor, NULL);
    if (supervisor->ending && child->state == RFS_SERVING)
        handle_last_status(supervisor, child);
    else if (!supervisor->ending && child->state != RFS_LEAVING)
        handle_failure(supervisor, child);
    if (had_mount && !supervisor->ending)
        postpone_upgrade(supervisor);
    rfs_respawn_reconcile(supervisor);
}

void rfs_respawn_init(struct rfs_supervisor *supervisor)
{
    supervisor->restart.fire = restart;
    supervisor->program = -1;
    supervisor->former_program = -1;
    supervisor->upgrade_caller = -1;
}

void rfs_respawn_finish(struct rfs_supervisor *supervisor)
{
    replace_fd(&supervisor->program, -1);
    replace_fd(&supervisor->former_program, -1);
    replace_fd(&supervisor->upgrade_caller, -1);
}
