/* How one worker follows another: after a crash, for an upgrade, or because it has connected. */
#include "fs/mount/supervisor/supervisor.h"

#include "common/log.h"
#include "common/text.h"
#include "common/units.h"
#include "fs/mount/setup/mountpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define STARTING_TIME_US (30 * RFS_SECOND)
/* Killing a worker that takes longer loses nothing, and readers are waiting. */
#define QUITTING_TIME_US (2 * RFS_SECOND)
/* A worker that has served for this long was not failing in a loop. */
#define STEADY_US (10 * RFS_SECOND)
#define FREE_RESTARTS 2
#define FIRST_DELAY_US (25 * RFS_MILLISECOND)
#define LONGEST_DELAY_US (5 * RFS_SECOND)
/* One that was killed from outside was serving until then, and so will the next. */
#define LONGEST_DELAY_AFTER_KILL_US (100 * RFS_MILLISECOND)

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
    if (supervisor->upgrade_caller >= 0 && supervisor->upgrade_caller_is_heard) {
        rfs_note_say(supervisor->worker->watch.fd, RFS_NOTE_FAILED, error.message);
        replace_fd(&supervisor->upgrade_caller, -1);
    }
    answer_upgrade(supervisor,
                   json_pack("{s:b, s:o}", "ok", false, "error", rfs_error_json(&error)));
}

static int spawn(struct rfs_supervisor *supervisor, int program, enum rfs_occasion occasion,
                 struct rfs_error *error)
{
    supervisor->candidate =
        rfs_attendant_spawn(&supervisor->attendants, supervisor->command, program, error);
    if (!supervisor->candidate)
        return -error->code;
    supervisor->candidate->occasion = occasion;
    rfs_attendant_allow(supervisor->candidate, STARTING_TIME_US);
    return 0;
}

static void plan_restart(struct rfs_supervisor *supervisor, const char *why, uint64_t longest_us)
{
    unsigned doublings = ++supervisor->failures - FREE_RESTARTS - 1;
    uint64_t delay_us = supervisor->failures <= FREE_RESTARTS
                            ? 0
                            : rfs_min(FIRST_DELAY_US << rfs_min(doublings, 16), longest_us);

    rfs_log("the worker has ended: %s; starting another%s%s", why, delay_us ? " in " : "",
            delay_us ? rfs_time_text(delay_us).text : "");
    rfs_timer_start(supervisor->loop, &supervisor->restart, rfs_now_us() + delay_us);
}

/* It runs the program that last worked, whatever has been installed since. */
static void restart(struct rfs_timer *timer)
{
    struct rfs_supervisor *supervisor = RFS_OWNER(timer, struct rfs_supervisor, restart);
    struct rfs_error error;

    if (supervisor->worker || supervisor->candidate ||
        spawn(supervisor, supervisor->program, RFS_OCCASION_RESTART, &error) == 0)
        return;
    if (supervisor->established)
        plan_restart(supervisor, error.message, LONGEST_DELAY_US);
    else
        rfs_supervisor_end(supervisor, &error);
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

void rfs_succession_upgrade(struct rfs_supervisor *supervisor, int caller)
{
    const char *why_not = why_no_upgrade(supervisor);
    struct rfs_error error;

    if (why_not) {
        rfs_log("no upgrade: %s", why_not);
        if (caller >= 0)
            rfs_note_say(supervisor->worker->watch.fd, RFS_NOTE_FAILED, why_not);
        replace_fd(&caller, -1);
        return;
    }
    rfs_log("upgrading to %s", supervisor->command->program);
    replace_fd(&supervisor->upgrade_caller, caller);
    supervisor->upgrade_caller_is_heard = caller >= 0;
    if (spawn(supervisor, -1, RFS_OCCASION_UPGRADE, &error))
        fail_upgrade(supervisor, error.message);
}

static void promote(struct rfs_supervisor *supervisor)
{
    struct rfs_attendant *worker = supervisor->candidate;
    struct rfs_note note = { .kind = RFS_NOTE_SERVE };

    if (!supervisor->established)
        worker->occasion = RFS_OCCASION_MOUNT;
    rfs_caretaker_stop(&supervisor->caretaker);
    supervisor->candidate = NULL;
    supervisor->worker = worker;
    worker->state = RFS_STARTING;
    note.number = worker->occasion;
    rfs_estate_send_tmpfs(&supervisor->estate, worker->watch.fd);
    rfs_estate_put_in(&supervisor->estate, &note);
    rfs_attendant_allow(worker, STARTING_TIME_US);
    if (rfs_note_send(worker->watch.fd, &note))
        rfs_attendant_dismiss(worker, "it could not be given the mount");
}

static void ask_to_quit(struct rfs_supervisor *supervisor)
{
    struct rfs_attendant *worker = supervisor->worker;

    if (worker->state == RFS_LEAVING)
        return;
    worker->state = RFS_LEAVING;
    supervisor->upgrade_caller_is_heard = false;
    rfs_note_say(worker->watch.fd, RFS_NOTE_QUIT, "");
    rfs_attendant_allow(worker, QUITTING_TIME_US);
}

void rfs_succession_settle(struct rfs_supervisor *supervisor)
{
    bool ready = supervisor->candidate && supervisor->candidate->state == RFS_READY;

    if (supervisor->ending)
        return;
    if (ready && supervisor->worker)
        ask_to_quit(supervisor);
    else if (ready)
        promote(supervisor);
    if (supervisor->worker)
        return;
    if (rfs_estate_held(&supervisor->estate))
        rfs_caretaker_start(&supervisor->caretaker);
    if (!supervisor->candidate && starts_workers(supervisor) &&
        !rfs_list_linked(&supervisor->restart.in_loop))
        rfs_timer_soon(supervisor->loop, &supervisor->restart);
}

void rfs_succession_adopt(struct rfs_supervisor *supervisor, int fd)
{
    supervisor->worker = rfs_attendant_adopt(&supervisor->attendants, fd);
    /* It may still have the mount, so another must not be started beside it. */
    if (!supervisor->worker)
        abort();
    supervisor->worker->state = RFS_SERVING;
}

static enum rfs_trial choose_trial(const struct rfs_supervisor *supervisor)
{
    if (supervisor->worker || supervisor->heir)
        return RFS_TRIAL_PROBE;
    return supervisor->established ? RFS_TRIAL_PREPARE : RFS_TRIAL_CONNECT;
}

static void greet(struct rfs_supervisor *supervisor, struct rfs_attendant *attendant,
                  struct rfs_note *hello)
{
    struct rfs_note note = { .kind = RFS_NOTE_TRY, .number = choose_trial(supervisor) };
    struct rfs_error error;

    if (supervisor->ending || (supervisor->candidate && supervisor->candidate != attendant)) {
        rfs_attendant_dismiss(attendant, "another worker is starting just now, or the mount is "
                                         "ending; try again");
        return;
    }
    if (rfs_note_check(hello, supervisor->settings, supervisor->estate.inbox.shared, &error)) {
        rfs_attendant_dismiss(attendant, error.message);
        return;
    }
    if (note.number == RFS_TRIAL_PROBE)
        attendant->occasion = RFS_OCCASION_UPGRADE;
    else if (!attendant->child)
        attendant->occasion = RFS_OCCASION_RESTART;
    if (attendant->child && hello->fd_count == 1)
        attendant->program = hello->fds[--hello->fd_count];
    supervisor->candidate = attendant;
    attendant->state = RFS_TRYING;
    rfs_text_format(note.text, sizeof(note.text), "%s", supervisor->estate.mountpoint);
    rfs_note_send(attendant->watch.fd, &note);
    rfs_attendant_allow(attendant, STARTING_TIME_US);
}

static void take_ready(struct rfs_supervisor *supervisor, struct rfs_attendant *candidate)
{
    struct rfs_error error;

    candidate->state = RFS_READY;
    if (!supervisor->ending && rfs_supervisor_obtain_estate(supervisor, &error))
        rfs_supervisor_end(supervisor, &error);
    rfs_succession_settle(supervisor);
}

static void take_serving(struct rfs_supervisor *supervisor, struct rfs_attendant *worker,
                         const struct rfs_note *note)
{
    struct rfs_estate *estate = &supervisor->estate;

    if (!supervisor->established && !supervisor->ending)
        estate->inbox.shared->read_ahead = rfs_mountpoint_raise_read_ahead(estate->mountpoint);
    rfs_note_say(worker->watch.fd, RFS_NOTE_NOTED, "");
    if (worker->state != RFS_STARTING || supervisor->ending)
        return;
    supervisor->established = true;
    worker->state = RFS_SERVING;
    worker->serving_since_us = rfs_now_us();
    rfs_attendant_allow(worker, 0);
    if (worker->program >= 0) {
        replace_fd(&supervisor->former_program, supervisor->program);
        supervisor->program = worker->program;
        worker->program = -1;
    }
    if (worker->occasion == RFS_OCCASION_UPGRADE) {
        rfs_log("process %u, of rdmafs %s, serves the mount now", note->pid, note->text);
        answer_upgrade(supervisor,
                       json_pack("{s:b, s:I, s:o}", "ok", true, "pid", (json_int_t)note->pid,
                                 "version", rfs_text_json(note->text)));
    }
    rfs_supervisor_announce(supervisor);
}

void rfs_succession_hear(struct rfs_supervisor *supervisor, struct rfs_attendant *attendant,
                         struct rfs_note *note)
{
    if (note->kind == RFS_NOTE_HELLO && attendant->state == RFS_NEW)
        greet(supervisor, attendant, note);
    else if (note->kind == RFS_NOTE_READY && attendant->state == RFS_TRYING)
        take_ready(supervisor, attendant);
    if (attendant != supervisor->worker)
        return;
    if (note->kind == RFS_NOTE_SERVING)
        take_serving(supervisor, attendant, note);
    else if (note->kind == RFS_NOTE_TMPFS)
        rfs_estate_take_tmpfs(&supervisor->estate, note);
    else if (note->kind == RFS_NOTE_UPGRADE)
        rfs_succession_upgrade(supervisor, note->fd_count ? note->fds[--note->fd_count] : -1);
    else if (note->kind == RFS_NOTE_STOP && attendant->child)
        rfs_supervisor_end(supervisor, NULL);
    else if (note->kind == RFS_NOTE_STOP && !supervisor->ending)
        ask_to_quit(supervisor);
}

/* A worker that is not our child cannot be made to let go, so nobody else may have the mount. */
void rfs_succession_overdue(struct rfs_supervisor *supervisor, struct rfs_attendant *attendant)
{
    if (attendant != supervisor->worker) {
        rfs_attendant_dismiss(attendant, attendant->state == RFS_READY
                                             ? "the worker that has the mount does not end: kill it"
                                             : "it was not ready in time");
    } else if (supervisor->retired && attendant->state != RFS_LEAVING) {
        supervisor->worker = NULL;
    } else if (attendant->child || supervisor->ending) {
        rfs_attendant_dismiss(attendant, "it did not answer in time");
    }
}

static bool was_killed(const struct rfs_attendant *worker)
{
    return !worker->child || (WIFSIGNALED(worker->status) && WTERMSIG(worker->status) == SIGKILL);
}

static void take_crash(struct rfs_supervisor *supervisor, const struct rfs_attendant *worker)
{
    bool served = worker->state == RFS_SERVING;
    bool steady = served && rfs_now_us() - worker->serving_since_us >= STEADY_US;

    if (steady)
        supervisor->failures = 0;
    if (worker->occasion == RFS_OCCASION_UPGRADE && !steady && !was_killed(worker) &&
        supervisor->former_program >= 0) {
        rfs_log("the new rdmafs failed as soon as it served, so the old one comes back");
        replace_fd(&supervisor->program, supervisor->former_program);
        supervisor->former_program = -1;
    }
    plan_restart(supervisor, worker->fate,
                 served && was_killed(worker) ? LONGEST_DELAY_AFTER_KILL_US : LONGEST_DELAY_US);
}

static void take_failure(struct rfs_supervisor *supervisor, const struct rfs_attendant *attendant)
{
    struct rfs_error error;

    if (!supervisor->established && attendant->child) {
        rfs_fail(&error, RFS_INTERNAL, ECHILD, "%s", attendant->fate);
        rfs_supervisor_end(supervisor, &error);
    } else if (attendant->occasion == RFS_OCCASION_UPGRADE && attendant->state != RFS_SERVING) {
        fail_upgrade(supervisor, attendant->fate);
    } else if (starts_workers(supervisor)) {
        take_crash(supervisor, attendant);
    } else {
        rfs_log("waiting for a worker; the last one ended: %s", attendant->fate);
    }
}

/* Such as a sanitizer's verdict at exit. */
static void take_last_status(struct rfs_supervisor *supervisor, const struct rfs_attendant *worker)
{
    if (supervisor->failed || supervisor->retired || was_killed(worker) || worker->status == 0)
        return;
    supervisor->failed = true;
    rfs_fail(&supervisor->error, RFS_INTERNAL, ECHILD, "%s", worker->fate);
}

void rfs_succession_gone(struct rfs_supervisor *supervisor, struct rfs_attendant *attendant)
{
    bool had_mount = attendant == supervisor->worker;

    if (!had_mount && attendant != supervisor->candidate)
        return;
    if (had_mount) {
        supervisor->worker = NULL;
        supervisor->upgrade_caller_is_heard = false;
    } else {
        supervisor->candidate = NULL;
    }
    if (rfs_estate_ended(&supervisor->estate))
        rfs_supervisor_end(supervisor, NULL);
    if (supervisor->ending && attendant->state == RFS_SERVING)
        take_last_status(supervisor, attendant);
    else if (!supervisor->ending && attendant->state != RFS_LEAVING)
        take_failure(supervisor, attendant);
    rfs_succession_settle(supervisor);
}

void rfs_succession_init(struct rfs_supervisor *supervisor)
{
    supervisor->restart.fire = restart;
    supervisor->program = -1;
    supervisor->former_program = -1;
    supervisor->upgrade_caller = -1;
}

void rfs_succession_finish(struct rfs_supervisor *supervisor)
{
    replace_fd(&supervisor->program, -1);
    replace_fd(&supervisor->former_program, -1);
    replace_fd(&supervisor->upgrade_caller, -1);
}
