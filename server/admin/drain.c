#include "server/admin/drain.h"

#include "common/log.h"
#include "common/text.h"
#include "common/units.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define CHECK_EVERY_US (20 * RFS_MILLISECOND)
#define USUAL_TIMEOUT_US (300 * RFS_SECOND)
/* A client with no open file gets this long to answer. */
#define IDLE_CLIENT_US (2 * RFS_SECOND)

enum { CLIENTS_SHOWN = 32 };

/* What keeps a client from having left, from the gravest on. */
enum standing {
    NEEDS_FILE,
    NEEDS_SERVER,
    TOO_OLD_WITH_FILES,
    SILENT,
    MOVING,
    /* Stopping is safe from here on. */
    TOO_OLD,
    SILENT_WITHOUT_FILES,
    ONLY_SERVER,
    ONLY_NAME,
    LEFT,
};

static const struct description {
    const char *state;
    const char *words; /* after the client's address, and before the path that it has named */
    const char *after_path;
} descriptions[LEFT] = {
    [NEEDS_FILE] = { "needs_file", "has", " open, and no other server can give it that file" },
    [NEEDS_SERVER] = { "needs_server", "has no other server that is up and not draining" },
    [TOO_OLD_WITH_FILES] = { "too_old", "has files open, and its rdmafs is too old to be told of a "
                                        "drain; upgrade it, or have the files closed" },
    [SILENT] = { "silent", "has not answered; it may be frozen or cut off" },
    [MOVING] = { "moving", "is still moving from", "" },
    [TOO_OLD] = { "too_old", "has an rdmafs that is too old to be told of a drain, and will take "
                             "the stop for a failure" },
    [SILENT_WITHOUT_FILES] = { "silent", "has not answered, but has no file open" },
    [ONLY_SERVER] = { "only_server", "has no other server, so its readers wait during a stop" },
    [ONLY_NAME] = { "only_name", "finds",
                    " on no other server, so its readers wait during a stop" },
};

struct waiter {
    struct rfs_control_call *call; /* NULL before an exit */
    bool forced;
    uint64_t timeout_us;
    uint64_t started_us;
    struct rfs_list in_drainer;
};

static enum standing standing_of(const struct rfs_client_session *session)
{
    const struct rfs_departure *departure = &session->departure;

    if (session->dismissed)
        return LEFT;
    if (!session->knows_drains)
        return session->opens.count ? TOO_OLD_WITH_FILES : TOO_OLD;
    if (!departure->reported)
        return session->opens.count ||
                       (session->connection && rfs_now_us() - departure->told_us < IDLE_CLIENT_US)
                   ? SILENT
                   : SILENT_WITHOUT_FILES;
    if (departure->flags & RFS_DRAIN_NEEDS_FILE)
        return NEEDS_FILE;
    if (departure->flags & RFS_DRAIN_NEEDS_SERVER)
        return NEEDS_SERVER;
    if (departure->flags & RFS_DRAIN_MOVING)
        return MOVING;
    if (departure->flags & RFS_DRAIN_ONLY_SERVER)
        return ONLY_SERVER;
    return departure->flags & RFS_DRAIN_ONLY_NAME ? ONLY_NAME : LEFT;
}

/* Whether waiting may yet spare the client something. */
static bool may_yet_move(const struct rfs_client_session *session)
{
    return standing_of(session) == SILENT ||
           (!session->dismissed && session->departure.flags & RFS_DRAIN_MOVING);
}

/* The client's path is shown as the server's operator knows it: EXPORT/SUBDIR/PATH. */
static void describe(const struct rfs_client_session *session, enum standing standing, char *text,
                     size_t size)
{
    const struct description *description = &descriptions[standing];
    const char *below = strcmp(session->root.below, ".") == 0 ? "" : session->root.below;
    const char *path = session->departure.path ? session->departure.path : "";
    char place[PATH_MAX] = "";

    if (description->after_path)
        rfs_text_format(place, sizeof(place), " %s%s%s%s%s%s", session->root.export->name,
                        *below ? "/" : "", below, *path ? "/" : "", path, description->after_path);
    rfs_text_format(text, size, "%s %s%s%s", rfs_address_text(&session->address).text,
                    description->words, place,
                    standing == NEEDS_FILE && session->departure.flags & RFS_DRAIN_NEEDS_SERVER
                        ? ": all are down or draining"
                        : "");
}

static json_t *client_json(const struct rfs_client_session *session, enum standing standing)
{
    json_t *client =
        json_pack("{s:s, s:b}", "state", descriptions[standing].state, "safe", standing > MOVING);
    char message[PATH_MAX];

    describe(session, standing, message, sizeof(message));
    rfs_json_set_text(client, "address", rfs_address_text(&session->address).text);
    rfs_json_set_text(client, "message", message);
    return client;
}

json_t *rfs_drainer_stats(const struct rfs_drainer *drainer)
{
    bool draining = drainer->sessions->drain_number != 0;
    const char *state = drainer->drained ? "drained" : "draining";
    json_t *clients = json_array();
    json_t *stats = json_object();
    uint64_t unsafe = 0;

    for (enum standing standing = 0; draining && standing < LEFT; standing++) {
        RFS_LIST_EACH (&drainer->sessions->all, session, struct rfs_client_session, in_sessions) {
            if (standing_of(session) != standing)
                continue;
            unsafe += standing <= MOVING;
            if (json_array_size(clients) < CLIENTS_SHOWN)
                json_array_append_new(clients, client_json(session, standing));
        }
    }
    rfs_json_set_text(stats, "state", draining ? state : "serving");
    json_object_set_new(stats, "draining", json_boolean(draining));
    json_object_set_new(stats, "safe", json_boolean(draining && !unsafe));
    rfs_json_set_count(stats, "waiting_for", unsafe);
    json_object_set_new(stats, "clients", clients);
    return stats;
}

static void end_drain(struct rfs_drainer *drainer)
{
    if (drainer->sessions->drain_number)
        rfs_log("no longer draining: clients may use this server again");
    drainer->drained = false;
    rfs_sessions_announce_drain(drainer->sessions, 0);
}

/* `error` is NULL on success. */
static void finish(struct rfs_drainer *drainer, struct waiter *waiter,
                   const struct rfs_error *error)
{
    rfs_list_remove(&waiter->in_drainer);
    drainer->drained |= !error;
    if (!drainer->drained && rfs_list_empty(&drainer->waiters))
        end_drain(drainer);
    if (waiter->call && error)
        rfs_control_refuse(waiter->call, error);
    else if (waiter->call)
        rfs_control_reply(waiter->call, rfs_drainer_stats(drainer));
    else
        drainer->awaits_exit = false;
    free(waiter);
}

static void judge(struct rfs_drainer *drainer, struct waiter *waiter)
{
    bool is_overdue = rfs_now_us() - waiter->started_us >= waiter->timeout_us;
    const struct rfs_client_session *gravest = NULL;
    enum standing worst = LEFT;
    bool is_worth_waiting = false;
    struct rfs_error error;
    char cause[sizeof(error.message)];

    RFS_LIST_EACH (&drainer->sessions->all, session, struct rfs_client_session, in_sessions) {
        is_worth_waiting |= may_yet_move(session);
        if (standing_of(session) < worst) {
            worst = standing_of(session);
            gravest = session;
        }
    }
    if (waiter->call && rfs_control_abandoned(waiter->call)) {
        rfs_fail(&error, RFS_REQUEST, ECANCELED, "the drain was interrupted");
        finish(drainer, waiter, &error);
    } else if (worst > MOVING) {
        rfs_log("drained: it is safe to stop");
        finish(drainer, waiter, NULL);
    } else if (waiter->forced && (is_overdue || !is_worth_waiting)) {
        describe(gravest, worst, cause, sizeof(cause));
        rfs_log("drained, although %s", cause);
        finish(drainer, waiter, NULL);
    } else if (!waiter->forced && (is_overdue || worst <= NEEDS_SERVER)) {
        describe(gravest, worst, cause, sizeof(cause));
        if (worst <= NEEDS_SERVER)
            rfs_fail(&error, RFS_REQUEST, EBUSY,
                     "not safe to stop: %s; --force drains all the same", cause);
        else
            rfs_fail(&error, RFS_REQUEST, ETIMEDOUT,
                     "not safe to stop after %s: %s; raise --timeout, or use --force",
                     rfs_time_text(waiter->timeout_us).text, cause);
        finish(drainer, waiter, &error);
    }
}

static void check(struct rfs_timer *timer)
{
    struct rfs_drainer *drainer = container_of(timer, struct rfs_drainer, check);

    RFS_LIST_EACH (&drainer->waiters, waiter, struct waiter, in_drainer)
        judge(drainer, waiter);
    if (!rfs_list_empty(&drainer->waiters))
        rfs_timer_start(drainer->sessions->context->loop, timer, rfs_now_us() + CHECK_EVERY_US);
}

/* Each wait asks the clients afresh, since another server may have begun to drain since the last.
 * Returns 0 or -ENOMEM. */
static int begin(struct rfs_drainer *drainer, struct rfs_control_call *call, bool forced,
                 uint64_t timeout_us)
{
    struct waiter *waiter = malloc(sizeof(*waiter));

    if (!waiter)
        return -ENOMEM;
    *waiter = (struct waiter){
        .call = call, .forced = forced, .timeout_us = timeout_us, .started_us = rfs_now_us()
    };
    rfs_list_append(&drainer->waiters, &waiter->in_drainer);
    if (!drainer->sessions->drain_number)
        rfs_log("draining: clients move to other servers");
    rfs_sessions_announce_drain(drainer->sessions, ++drainer->last_number);
    rfs_timer_advance(drainer->sessions->context->loop, &drainer->check,
                      rfs_now_us() + CHECK_EVERY_US);
    return 0;
}

static void undo(struct rfs_drainer *drainer)
{
    struct rfs_error error;

    rfs_fail(&error, RFS_REQUEST, ECANCELED, "the drain was undone meanwhile");
    RFS_LIST_EACH (&drainer->waiters, waiter, struct waiter, in_drainer)
        finish(drainer, waiter, &error);
    end_drain(drainer);
}

void rfs_drainer_run(struct rfs_drainer *drainer, struct rfs_control_call *call, json_t *request)
{
    json_int_t timeout_us = USUAL_TIMEOUT_US;
    int is_undo = false;
    int forced = false;
    struct rfs_error error;

    if (json_unpack(request, "{s?b, s?b, s?I}", "undo", &is_undo, "force", &forced, "timeout_us",
                    &timeout_us) ||
        timeout_us < 0) {
        rfs_fail(&error, RFS_REQUEST, EINVAL,
                 "drain takes true or false for \"undo\" and \"force\", and a count for "
                 "\"timeout_us\"");
        rfs_control_refuse(call, &error);
    } else if (is_undo) {
        undo(drainer);
        rfs_control_reply(call, rfs_drainer_stats(drainer));
    } else if (begin(drainer, call, forced, (uint64_t)timeout_us)) {
        rfs_fail_memory(&error);
        rfs_control_refuse(call, &error);
    }
}

void rfs_drainer_prepare_exit(struct rfs_drainer *drainer, uint64_t timeout_us, const bool *stop)
{
    drainer->awaits_exit = begin(drainer, NULL, true, timeout_us) == 0;
    while (drainer->awaits_exit && !*stop)
        rfs_loop_turn(drainer->sessions->context->loop);
}

void rfs_drainer_init(struct rfs_drainer *drainer, struct rfs_sessions *sessions)
{
    *drainer = (struct rfs_drainer){ .sessions = sessions, .check.fire = check };
    rfs_list_init(&drainer->waiters);
}
