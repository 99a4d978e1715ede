/* The supervisor's own life: how it gets a mount, and how it ends. */
#include "fs/mount/supervisor/supervisor.h"

#include "common/log.h"
#include "common/notify.h"
#include "fs/mount/setup/background.h"
#include "fs/mount/setup/mountpoint.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#define STRANGERS_TIME_US (10 * RFS_SECOND)
/* For the disk cache to be written out. Servers are not waited for. */
#define ENDING_TIME_US (10 * RFS_SECOND)
#define ORPHANS_TIME_US (2 * RFS_SECOND)
#define LOOK_AGAIN_US (20 * RFS_MILLISECOND)

static struct rfs_supervisor *supervisor_of(const struct rfs_attendant *attendant)
{
    return RFS_OWNER(attendant->attendants, struct rfs_supervisor, attendants);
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
    rfs_caretaker_stop(&supervisor->caretaker);
    rfs_timer_stop(&supervisor->restart);
    if (supervisor->worker)
        rfs_attendant_allow(supervisor->worker, ENDING_TIME_US);
    if (supervisor->candidate)
        rfs_attendant_dismiss(supervisor->candidate, "the supervisor is ending");
}

void rfs_supervisor_end(struct rfs_supervisor *supervisor, const struct rfs_error *error)
{
    if (supervisor->ending)
        return;
    supervisor->failed = error != NULL;
    if (error)
        supervisor->error = *error;
    rfs_meeting_close(&supervisor->estate.meeting);
    rfs_estate_unmount(&supervisor->estate);
    if (supervisor->worker)
        rfs_note_say(supervisor->worker->watch.fd, RFS_NOTE_END, "");
    wind_down(supervisor);
}

/* It stays until its own worker has made way, because in a container its end would kill that. */
static void retire(struct rfs_supervisor *supervisor)
{
    struct rfs_attendant *worker = supervisor->worker;

    rfs_log("another rdmafs has taken over %s", supervisor->estate.mountpoint);
    supervisor->retired = true;
    if (worker)
        rfs_watch_stop(supervisor->loop, &worker->watch);
    if (worker && !worker->child) {
        rfs_attendant_destroy(worker);
        supervisor->worker = NULL;
    }
    rfs_acceptor_stop(&supervisor->estate.meeting.acceptor);
    wind_down(supervisor);
}

static void meet_heir(struct rfs_supervisor *supervisor, struct rfs_attendant *heir,
                      const struct rfs_note *note)
{
    int worker = supervisor->worker ? supervisor->worker->watch.fd : -1;
    struct rfs_estate *estate = &supervisor->estate;

    if (supervisor->ending || !rfs_estate_in_place(estate)) {
        if (!supervisor->ending && !rfs_estate_held(estate))
            retire(supervisor);
        rfs_note_say(heir->watch.fd, RFS_NOTE_GONE, "");
    } else if (rfs_estate_bequeath(estate, supervisor->settings, heir->watch.fd, note, worker)) {
        retire(supervisor);
    }
}

static void heard(struct rfs_attendant *attendant, struct rfs_note *note)
{
    if (note->kind == RFS_NOTE_TAKE_OVER && attendant->state == RFS_NEW)
        meet_heir(supervisor_of(attendant), attendant, note);
    else
        rfs_succession_hear(supervisor_of(attendant), attendant, note);
}

static void gone(struct rfs_attendant *attendant)
{
    rfs_succession_gone(supervisor_of(attendant), attendant);
}

static void overdue(struct rfs_attendant *attendant)
{
    rfs_succession_overdue(supervisor_of(attendant), attendant);
}

static void accepted(struct rfs_acceptor *acceptor, int fd)
{
    struct rfs_supervisor *supervisor =
        RFS_OWNER(acceptor, struct rfs_supervisor, estate.meeting.acceptor);
    struct rfs_attendant *stranger = rfs_attendant_adopt(&supervisor->attendants, fd);

    if (stranger)
        rfs_attendant_allow(stranger, STRANGERS_TIME_US);
}

static void unmounted(struct rfs_caretaker *caretaker)
{
    rfs_supervisor_end(RFS_OWNER(caretaker, struct rfs_supervisor, caretaker), NULL);
}

static void caught(struct rfs_signals *signals, int number)
{
    struct rfs_supervisor *supervisor = RFS_OWNER(signals, struct rfs_supervisor, signals);

    if (number == SIGCHLD)
        rfs_attendants_reap(&supervisor->attendants);
    else if (number == SIGHUP)
        rfs_succession_upgrade(supervisor, -1);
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
    struct rfs_estate *estate = &supervisor->estate;

    if (rfs_mountpoint_prepare(estate->mountpoint, error))
        return -error->code;
    if (!settings->handover)
        rfs_meetings_sweep();
    if (estate->meeting.path[0] &&
        rfs_meeting_open(&estate->meeting, supervisor->loop,
                         settings->takeover || !settings->handover, error))
        return unless_optional(settings, error);
    return 0;
}

/* A worker whose supervisor has just died takes a moment to listen in its place. */
static bool await_orphan(const struct rfs_estate *estate)
{
    if (!rfs_mountpoint_is_alive(estate->mountpoint))
        return false;
    for (uint64_t until_us = rfs_now_us() + ORPHANS_TIME_US; rfs_now_us() < until_us;) {
        if (rfs_meeting_answers(&estate->meeting))
            return true;
        usleep(LOOK_AGAIN_US);
    }
    return false;
}

/* A signal that came during a wait would be handled after the takeover, and so would unmount. */
static int ask_for_estate(struct rfs_supervisor *supervisor, int *worker, struct rfs_error *error)
{
    struct rfs_estate *estate = &supervisor->estate;
    sigset_t pending;

    sigpending(&pending);
    if (sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT))
        return rfs_fail(error, RFS_REQUEST, EINTR, "told to stop before taking over %s",
                        estate->mountpoint);
    return rfs_estate_inherit(estate, supervisor->loop, supervisor->settings, worker, error);
}

static int inherit(struct rfs_supervisor *supervisor, struct rfs_error *error)
{
    struct rfs_estate *estate = &supervisor->estate;
    int worker = -1;

    supervisor->heir = false;
    if (ask_for_estate(supervisor, &worker, error))
        return -error->code;
    /* The supervisor may have died while it was being asked. */
    if (!rfs_estate_held(estate) && await_orphan(estate) &&
        ask_for_estate(supervisor, &worker, error))
        return -error->code;
    if (!rfs_estate_held(estate))
        return claim_mountpoint(supervisor, error);
    supervisor->established = true;
    if (worker >= 0)
        rfs_succession_adopt(supervisor, worker);
    return 0;
}

int rfs_supervisor_obtain_estate(struct rfs_supervisor *supervisor, struct rfs_error *error)
{
    if (supervisor->heir && inherit(supervisor, error))
        return -error->code;
    if (rfs_estate_held(&supervisor->estate))
        return 0;
    return rfs_estate_found(&supervisor->estate, supervisor->settings, error);
}

static int start(struct rfs_supervisor *supervisor, struct rfs_error *error)
{
    static const int numbers[] = { SIGTERM, SIGINT, SIGHUP, SIGCHLD, 0 };
    const struct rfs_mount_settings *settings = supervisor->settings;
    struct rfs_estate *estate = &supervisor->estate;
    int result = rfs_signals_start(&supervisor->signals, supervisor->loop, numbers);

    /* Inherited as ignored, it would never come. */
    (void)signal(SIGCHLD, SIG_DFL);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot watch signals");
    if (rfs_mountpoint_resolve(settings->mountpoint, estate->mountpoint, error))
        return -error->code;
    if (rfs_meeting_locate(&estate->meeting, settings, estate->mountpoint, error) &&
        unless_optional(settings, error))
        return -error->code;
    supervisor->heir =
        settings->takeover && (rfs_meeting_answers(&estate->meeting) || await_orphan(estate));
    if (!supervisor->heir)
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

    supervisor->caretaker =
        (struct rfs_caretaker){ .loop = supervisor->loop,
                                .inbox = &supervisor->estate.inbox,
                                .timeout_us = supervisor->settings->client.timeout_us,
                                .unmounted = unmounted };
    supervisor->attendants = (struct rfs_attendants){ .loop = supervisor->loop,
                                                      .mountpoint = supervisor->estate.mountpoint,
                                                      .heard = heard,
                                                      .gone = gone,
                                                      .overdue = overdue };
    supervisor->estate.meeting.acceptor.accepted = accepted;
    rfs_list_init(&supervisor->attendants.all);
    rfs_succession_init(supervisor);
    if (start(supervisor, &error))
        rfs_supervisor_end(supervisor, &error);
    rfs_succession_settle(supervisor);
    while (!supervisor->ending || supervisor->worker || supervisor->candidate)
        rfs_loop_turn(supervisor->loop);
    RFS_LIST_EACH (&supervisor->attendants.all, attendant, struct rfs_attendant, in_all)
        rfs_attendant_destroy(attendant);
    rfs_succession_finish(supervisor);
    rfs_estate_release(&supervisor->estate);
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
