#include "fs/mount/supervisor/watchdog.h"

#include "common/log.h"
#include "fs/mount/supervisor/ownership.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define IDLE_CHECK_US (5 * RFS_SECOND)
/* The next worker would rather have the locks, ports and memory of the last. So it waits a moment
 * for one whose threads all sleep, and longer for one that is at work on its exit. */
#define MIN_DYING_US (200 * RFS_MILLISECOND)
#define MAX_DYING_US (2 * RFS_SECOND)
/* Without a view of a worker's threads, only a long silence shows that it is not just busy. */
#define MAX_UNSEEN_SILENCE_US (30 * RFS_SECOND)
/* An earlier release waits for the cache's lock and for the resolver when it starts. */
#define MAX_BLOCKED_START_US (10 * RFS_SECOND)

static const char *const reasons[] = {
    [RFS_STALL_STOPPED] = "it was stopped or frozen, so it was killed",
    [RFS_STALL_BLOCKED] = "it was blocked, so it was killed",
    [RFS_STALL_SPINNING] = "it was spinning, so it was killed",
};

/* Unlike poll, the signal also tells of a request that the worker has taken at once. */
static void signal_requests(struct rfs_supervisor *supervisor, bool wanted)
{
    int device = supervisor->state.fds[RFS_FD_DEVICE];

    if (supervisor->watchdog.awaits_signal == wanted)
        return;
    supervisor->watchdog.awaits_signal = wanted;
    if (wanted)
        fcntl(device, F_SETOWN, getpid());
    ioctl(device, FIOASYNC, &(int){ wanted });
}

static bool has_requests(struct rfs_mount_state *state)
{
    return poll(&(struct pollfd){ state->fds[RFS_FD_DEVICE], POLLIN, 0 }, 1, 0) == 1 ||
           state->inflight.shared->rx_buffer.len || rfs_inflight_next(&state->inflight, NULL);
}

static uint64_t log_bytes(const struct rfs_mount_state *state)
{
    uint64_t bytes = 0;
    struct stat file;

    for (int i = RFS_FD_LOG_BUFFERS; i < RFS_MOUNT_STATE_FDS && rfs_mount_state_is_held(state); i++)
        bytes += fstat(state->fds[i], &file) ? 0 : (uint64_t)file.st_size;
    return bytes;
}

/* Returns whether the worker's loop has read all that it was sent, and if so sends it more. */
static bool ping(struct rfs_child *worker)
{
    const struct rfs_handover_msg msg = { .kind = RFS_MSG_PING,
                                          .number = worker->process.kill_pipe < 0 };
    int unread = 0;

    ioctl(worker->watch.fd, SIOCOUTQ, &unread);
    return !unread && rfs_handover_msg_send(worker->watch.fd, &msg) == 0;
}

static bool is_serving(const struct rfs_child *child)
{
    return child->state == RFS_SERVING || child->state == RFS_STARTING;
}

static void kill_stuck(struct rfs_supervisor *supervisor, struct rfs_child *child, const char *why)
{
    if (rfs_child_kill(child, why) && rfs_mount_state_is_held(&supervisor->state))
        supervisor->state.inflight.shared->stuck_workers++;
}

/* A candidate has no part of the mount, so it needs no fence. May free the child. */
static void await_death(struct rfs_supervisor *supervisor, struct rfs_child *child)
{
    bool had_mount = child == supervisor->worker;
    struct rfs_worker_sample sample = { 0 };

    child->dying_us += RFS_STALL_SAMPLE_US;
    rfs_worker_process_sample(&child->process, NULL, &sample);
    if (child->dying_us <= (sample.runnable || supervisor->ending ? MAX_DYING_US : MIN_DYING_US))
        return;
    if (had_mount && !supervisor->ending && !rfs_worker_process_is_fenced(&child->process)) {
        rfs_standby_assist(&supervisor->standby, child->silent_us);
        return;
    }
    rfs_log("a worker cannot finish dying, as when it waits for a disk that hangs or is frozen; "
            "going on without it");
    if (had_mount) {
        supervisor->state.inflight.shared->stuck_workers += !child->killed && is_serving(child);
        supervisor->state.inflight.shared->worker_lingers = true;
    }
    rfs_child_abandon(child);
}

/* Judges all its threads, or only the repliers. May free the child. */
static void examine(struct rfs_supervisor *supervisor, struct rfs_child *child, bool repliers)
{
    struct rfs_stall *stall = repliers ? &child->replier_stall : &child->stall;
    struct rfs_worker_sample sample = { 0 };
    bool seen =
        rfs_worker_process_sample(&child->process, repliers ? RFS_REPLIER_NAME : NULL, &sample);
    enum rfs_stall_verdict verdict =
        seen ? rfs_stall_judge(stall, &sample, log_bytes(&supervisor->state)) : RFS_STALL_BUSY;

    child->silent_us += RFS_STALL_SAMPLE_US;
    if (child->killed || sample.dying) {
        await_death(supervisor, child);
        return;
    }
    /* A candidate, or a worker that is leaving, may block for a while, and has a deadline. */
    if (supervisor->ending || (!is_serving(child) && verdict != RFS_STALL_STOPPED))
        return;
    if (verdict == RFS_STALL_BLOCKED && child->state == RFS_STARTING &&
        child->silent_us < MAX_BLOCKED_START_US)
        return;
    child->stuck = verdict == RFS_STALL_BLOCKED || verdict == RFS_STALL_SPINNING;
    if (verdict != RFS_STALL_BUSY)
        kill_stuck(supervisor, child, reasons[verdict]);
    else if (!seen && child->silent_us >= MAX_UNSEEN_SILENCE_US)
        kill_stuck(supervisor, child, "it did not answer, so it was killed");
    if (child == supervisor->worker && !child->killed && (!seen || verdict != RFS_STALL_BUSY))
        rfs_standby_assist(&supervisor->standby, child->silent_us);
}

/* Returns whether the worker is known to be well. May free it. */
static bool check_worker(struct rfs_supervisor *supervisor, struct rfs_child *worker)
{
    struct rfs_mount_state *state = &supervisor->state;
    uint64_t reply = state->inflight.shared->oldest_reply;
    bool reply_stays = reply && reply == supervisor->watchdog.oldest_reply;
    bool answers = ping(worker);

    supervisor->watchdog.oldest_reply = reply;
    if (worker->process.directory < 0 && worker->state != RFS_STARTING && !worker->searched_for) {
        worker->process = rfs_worker_process_find(state->fds[RFS_FD_INFLIGHT]);
        worker->searched_for = true;
    }
    if (answers)
        worker->stall = (struct rfs_stall){ 0 };
    if (!reply_stays)
        worker->replier_stall = (struct rfs_stall){ 0 };
    if (!answers || reply_stays) {
        examine(supervisor, worker, answers);
        return false;
    }
    worker->silent_us = 0;
    worker->dying_us = 0;
    /* The kernel may have dropped the signal; see worker_process.c. */
    worker->killed = false;
    /* A worker that this process did not start may be where it cannot see the callers. */
    if (!worker->pid && !supervisor->ending)
        rfs_standby_assist(&supervisor->standby, 0);
    return true;
}

static void check(struct rfs_timer *timer)
{
    struct rfs_supervisor *supervisor = container_of(timer, struct rfs_supervisor, watchdog.timer);
    bool was_idle = supervisor->watchdog.awaits_signal;
    bool idle;

    if (rfs_mount_state_ended(&supervisor->state))
        rfs_ownership_end(supervisor, NULL);
    if (supervisor->candidate)
        examine(supervisor, supervisor->candidate, false);
    idle = supervisor->worker && !supervisor->retired &&
           check_worker(supervisor, supervisor->worker) && !supervisor->candidate &&
           !supervisor->ending && !has_requests(&supervisor->state);
    signal_requests(supervisor, idle);
    /* One more check follows soon, for a request that came just before the signal was asked for. */
    if (supervisor->worker || supervisor->candidate)
        rfs_timer_start(supervisor->loop, timer,
                        rfs_now_us() + (idle && was_idle ? IDLE_CHECK_US : RFS_STALL_SAMPLE_US));
}

void rfs_watchdog_wake(struct rfs_supervisor *supervisor)
{
    signal_requests(supervisor, false);
    supervisor->watchdog.timer.fire = check;
    rfs_timer_advance(supervisor->loop, &supervisor->watchdog.timer,
                      rfs_now_us() + RFS_STALL_SAMPLE_US);
}

void rfs_watchdog_stop(struct rfs_supervisor *supervisor)
{
    signal_requests(supervisor, false);
    rfs_timer_stop(&supervisor->watchdog.timer);
}
