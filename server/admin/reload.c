/* SIGHUP and the "reload" command. Health checks first find the exports whose disks would hold it
 * up. A thread reads the new setup without those; the loop then puts all of it in force, or none of
 * it.
 */
#include "server/session/session.h"

#include "common/log.h"
#include "common/text.h"
#include "server/backend/health_check.h"

#include <errno.h>
#include <stdlib.h>

#define LOOK_EVERY_US (5 * RFS_MILLISECOND)

/* The options that a reload changes. The exports are not options. */
#define RELOADED "key-file,insecure,max-sessions"

struct reload {
    struct rfs_server *server;
    struct rfs_control_call *call; /* NULL for a signal */
    uint64_t number;
    struct rfs_timer look; /* at the health checks */
    struct rfs_exports unhealthy;
    struct rfs_work work;
    struct rfs_timer slow;
    struct rfs_setup setup;
    int result;
    struct rfs_error error;
};

static void read_setup(struct rfs_work *work)
{
    struct reload *reload = container_of(work, struct reload, work);
    const struct rfs_server *server = reload->server;

    reload->result =
        rfs_setup_read_again(&reload->setup, server->argument_count, server->arguments,
                             server->first_settings.config, &reload->unhealthy, &reload->error);
}

static int check(const struct reload *reload, struct rfs_error *error)
{
    const struct rfs_server *server = reload->server;

    if (rfs_server_check_trust(server, &reload->setup.settings, error))
        return -error->code;
    if (!server->versions.state_dir)
        return 0;
    return rfs_exports_check_apart(&reload->setup.exports, server->state_dir, server->state_dir,
                                   error);
}

/* The names of the options that have changed, and that only a restart can change. */
static json_t *left_for_restart(const struct rfs_server_settings *in_force,
                                const struct rfs_server_settings *wanted)
{
    json_t *before = rfs_options_json(rfs_server_options, in_force);
    json_t *after = rfs_options_json(rfs_server_options, wanted);
    json_t *names = json_array();

    for (const struct rfs_option *option = rfs_server_options; option->name; option++) {
        if (rfs_text_lists(RELOADED, option->name) ||
            json_equal(json_object_get(before, option->name), json_object_get(after, option->name)))
            continue;
        rfs_log("the change to %s takes effect at the next restart", option->name);
        json_array_append_new(names, json_string(option->name));
    }
    json_decref(before);
    json_decref(after);
    return names;
}

/* The setup is left with the settings of the reload before, to be freed. */
static void apply_settings(struct rfs_server *server, struct rfs_setup *setup)
{
    const struct rfs_server_settings taken = setup->settings;

    setup->settings = server->reloads.settings;
    server->reloads.settings = taken;
    server->settings.key_files = taken.key_files;
    server->settings.insecure = taken.insecure;
    server->settings.max_sessions = taken.max_sessions;
}

/* The names of the exports that were kept without a look at their disks. */
static json_t *left_unchecked(const struct reload *reload)
{
    json_t *names = json_array();

    for (size_t i = 0; i < reload->unhealthy.count; i++) {
        if (!reload->unhealthy.each[i]->retired)
            json_array_append_new(names, rfs_text_json(reload->unhealthy.each[i]->name));
    }
    return names;
}

static void put_in_force(struct reload *reload)
{
    struct rfs_server *server = reload->server;
    json_t *restart = left_for_restart(&server->settings, &reload->setup.settings);
    size_t dismissed;

    apply_settings(server, &reload->setup);
    server->keyring = reload->setup.keyring;
    rfs_exports_replace(&server->exports, &reload->setup.exports);
    dismissed = rfs_sessions_review(server);
    rfs_digester_review(server->digester);
    server->reloads.in_force = reload->number;
    server->reloads.last_error.code = 0;
    rfs_log("reloaded; keys: %zu, exports: %zu, sessions that must join again: %zu",
            server->keyring.count, server->exports.count, dismissed);
    json_decref(server->reloads.outcome);
    server->reloads.outcome = json_pack(
        "{s:o, s:o, s:o, s:o, s:o}", "keys", rfs_count_json(server->keyring.count), "exports",
        rfs_count_json(server->exports.count), "dismissed_sessions", rfs_count_json(dismissed),
        "needs_restart", restart, "unchecked_exports", left_unchecked(reload));
}

static void refuse(struct rfs_server *server, struct rfs_control_call *call,
                   struct rfs_error *error)
{
    rfs_error_prefix(error, "not reloaded, so the old settings stay");
    rfs_error_report(error);
    server->reloads.failed++;
    server->reloads.last_error = *error;
    if (call)
        rfs_control_refuse(call, error);
}

static int take(struct reload *reload)
{
    struct rfs_server *server = reload->server;

    /* A later one has read the files since this one was asked for, and so has done its work. */
    if (reload->number < server->reloads.in_force)
        return 0;
    if (reload->result || check(reload, &reload->error) ||
        rfs_exports_start(&reload->setup.exports, &server->exports, server->loop, &reload->error))
        return -reload->error.code;
    put_in_force(reload);
    return 0;
}

static void finish(struct rfs_work *work)
{
    struct reload *reload = container_of(work, struct reload, work);
    struct rfs_server *server = reload->server;

    rfs_timer_stop(&reload->slow);
    server->reloads.under_way--;
    if (take(reload)) {
        refuse(server, reload->call, &reload->error);
    } else {
        server->reloads.done++;
        if (reload->call)
            rfs_control_reply(reload->call, json_incref(server->reloads.outcome));
    }
    rfs_setup_free(&reload->setup);
    rfs_exports_free(&reload->unhealthy);
    free(reload);
}

static void is_slow(struct rfs_timer *timer)
{
    (void)timer;
    rfs_log("a reload is waiting for a disk, and the old settings stay meanwhile; if a new export "
            "hangs, take it out of the config file and reload again");
}

static void look_at_health_checks(struct rfs_timer *timer)
{
    struct reload *reload = container_of(timer, struct reload, look);
    struct rfs_server *server = reload->server;

    if (!rfs_health_checks_are_over(&server->exports)) {
        rfs_timer_start(server->loop, timer, rfs_now_us() + LOOK_EVERY_US);
        return;
    }
    reload->number = ++server->reloads.started;
    reload->result =
        rfs_health_checks_get_unhealthy(&server->exports, &reload->unhealthy, &reload->error);
    if (reload->result) {
        finish(&reload->work);
        return;
    }
    rfs_timer_start(server->loop, &reload->slow, rfs_now_us() + RFS_HEALTH_CHECK_TIMEOUT_US);
    rfs_workqueue_submit(server->reloads.workqueue, &reload->work);
}

void rfs_server_reload(void *context, struct rfs_control_call *call, json_t *request)
{
    struct rfs_server *server = context;
    struct reload *reload = NULL;
    struct rfs_error error;

    (void)request;
    if (server->reloads.under_way == RFS_MAX_RELOADS)
        rfs_fail(&error, RFS_CAPACITY, EBUSY, "%d earlier reloads are still waiting for a disk",
                 RFS_MAX_RELOADS);
    else if (!(reload = calloc(1, sizeof(*reload))))
        rfs_fail_memory(&error);
    if (!reload) {
        refuse(server, call, &error);
        return;
    }
    reload->server = server;
    reload->call = call;
    reload->look.fire = look_at_health_checks;
    reload->work = (struct rfs_work){ .run = read_setup, .done = finish };
    reload->slow.fire = is_slow;
    server->reloads.under_way++;
    rfs_health_checks_start(&server->exports);
    look_at_health_checks(&reload->look);
}

json_t *rfs_server_reload_stats(const struct rfs_server *server)
{
    const struct rfs_error *last_error = &server->reloads.last_error;
    json_t *stats = json_object();

    rfs_json_set_count(stats, "done", server->reloads.done);
    rfs_json_set_count(stats, "failed", server->reloads.failed);
    rfs_json_set_count(stats, "under_way", server->reloads.under_way);
    rfs_json_set_text(stats, "last_error", last_error->code ? last_error->message : NULL);
    return stats;
}
