#include "server/admin/reload.h"

#include "common/log.h"
#include "common/text.h"
#include "server/backend/health_check.h"

#include <assert.h>
#include <errno.h>
#include <sodium.h>
#include <stdlib.h>

#define POLL_EVERY_US (5 * RFS_MILLISECOND)

struct reload {
    struct rfs_reloader *reloader;
    struct rfs_control_call *call; /* NULL for a signal */
    uint64_t number;
    struct rfs_timer poll; /* until the health checks are over */
    struct rfs_exports unhealthy;
    struct rfs_running_keys keys;
    struct rfs_work work;
    struct rfs_timer slow;
    struct rfs_setup setup;
    int result;
    struct rfs_error error;
};

static void read_setup(struct rfs_work *work)
{
    struct reload *reload = container_of(work, struct reload, work);
    const struct rfs_server_config *config = reload->reloader->config;

    reload->result = rfs_setup_read_again(&reload->setup, config->argument_count, config->arguments,
                                          config->first_settings.config, &reload->unhealthy,
                                          &reload->keys, &reload->error);
}

/* The names of the options that have changed, and that only a restart can change. */
static json_t *left_for_restart(const struct rfs_server_settings *in_force,
                                const struct rfs_server_settings *wanted)
{
    json_t *before = rfs_options_json(rfs_server_options, in_force);
    json_t *after = rfs_options_json(rfs_server_options, wanted);
    json_t *names = json_array();

    for (const struct rfs_option *option = rfs_server_options; option->name; option++) {
        if (rfs_text_lists(RFS_RELOADED_OPTIONS, option->name) ||
            json_equal(json_object_get(before, option->name), json_object_get(after, option->name)))
            continue;
        rfs_log("the change to %s takes effect at the next restart", option->name);
        json_array_append_new(names, json_string(option->name));
    }
    json_decref(before);
    json_decref(after);
    return names;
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

static json_t *keys_left_unchecked(const struct rfs_setup *setup)
{
    json_t *paths = json_array();

    for (size_t i = 0; i < setup->keyring.count; i++) {
        if (setup->key_is_unchecked[i])
            json_array_append_new(paths, rfs_text_json(setup->settings.key_files.values[i]));
    }
    return paths;
}

static void put_in_force(struct reload *reload)
{
    struct rfs_reloader *reloader = reload->reloader;
    json_t *restart = left_for_restart(&reloader->config->settings, &reload->setup.settings);
    json_t *unchecked_keys = keys_left_unchecked(&reload->setup);
    size_t dismissed;

    rfs_server_config_apply(reloader->config, &reload->setup);
    rfs_relays_update_key(reloader->relays);
    dismissed = rfs_sessions_review(reloader->sessions);
    rfs_digester_review(reloader->files->digester);
    reloader->in_force = reload->number;
    reloader->last_error.code = 0;
    rfs_log("reloaded; keys: %zu, exports: %zu, sessions that must join again: %zu",
            reloader->config->keyring.count, reloader->config->exports.count, dismissed);
    json_decref(reloader->outcome);
    reloader->outcome = json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o}", "keys", rfs_count_json(reloader->config->keyring.count),
        "exports", rfs_count_json(reloader->config->exports.count), "dismissed_sessions",
        rfs_count_json(dismissed), "needs_restart", restart, "unchecked_exports",
        left_unchecked(reload), "unchecked_keys", unchecked_keys);
}

static void refuse(struct rfs_reloader *reloader, struct rfs_control_call *call,
                   struct rfs_error *error)
{
    rfs_error_prefix(error, "not reloaded, so the old settings stay");
    rfs_error_report(error);
    reloader->failed++;
    reloader->last_error = *error;
    if (call)
        rfs_control_refuse(call, error);
}

static int apply(struct reload *reload)
{
    struct rfs_reloader *reloader = reload->reloader;

    /* A later reload has read the files since this one was asked for, so nothing is left to do. */
    if (reload->number < reloader->in_force)
        return 0;
    if (reload->result ||
        rfs_server_config_check(reloader->config, &reload->setup, &reload->error) ||
        rfs_exports_start(&reload->setup.exports, &reloader->config->exports, reloader->files,
                          &reload->error) ||
        rfs_relays_start(reloader->relays, &reload->setup.exports, &reload->error))
        return -reload->error.code;
    put_in_force(reload);
    return 0;
}

static void finish(struct rfs_work *work)
{
    struct reload *reload = container_of(work, struct reload, work);
    struct rfs_reloader *reloader = reload->reloader;

    rfs_timer_stop(&reload->slow);
    assert(reloader->under_way > 0);
    reloader->under_way--;
    if (apply(reload)) {
        refuse(reloader, reload->call, &reload->error);
    } else {
        reloader->done++;
        if (reload->call)
            rfs_control_reply(reload->call, json_incref(reloader->outcome));
    }
    rfs_setup_free(&reload->setup);
    rfs_exports_free(&reload->unhealthy);
    sodium_memzero(&reload->keys, sizeof(reload->keys));
    free(reload);
}

static void warn_of_slow_disk(struct rfs_timer *timer)
{
    (void)timer;
    rfs_log("a reload is waiting for a disk, and the old settings stay meanwhile; if a new export "
            "hangs, take it out of the config file and reload again");
}

/* The thread needs a copy, since another reload may replace them meanwhile. */
static void copy_running_keys(struct rfs_running_keys *keys, const struct rfs_server_config *config)
{
    keys->keyring = config->keyring;
    for (size_t i = 0; i < keys->keyring.count; i++)
        rfs_text_format(keys->paths[i], sizeof(keys->paths[i]), "%s",
                        config->settings.key_files.values[i]);
}

static void poll_health_checks(struct rfs_timer *timer)
{
    struct reload *reload = container_of(timer, struct reload, poll);
    struct rfs_reloader *reloader = reload->reloader;

    if (!rfs_health_checks_are_over(&reloader->config->exports)) {
        rfs_timer_start(reloader->loop, timer, rfs_now_us() + POLL_EVERY_US);
        return;
    }
    reload->number = ++reloader->started;
    reload->result = rfs_health_checks_get_unhealthy(&reloader->config->exports, &reload->unhealthy,
                                                     &reload->error);
    if (reload->result) {
        finish(&reload->work);
        return;
    }
    copy_running_keys(&reload->keys, reloader->config);
    rfs_timer_start(reloader->loop, &reload->slow, rfs_now_us() + RFS_DISK_OVERDUE_US);
    rfs_workqueue_submit(reloader->workqueue, &reload->work);
}

void rfs_reload_start(struct rfs_reloader *reloader, struct rfs_control_call *call)
{
    struct reload *reload = NULL;
    struct rfs_error error;

    assert(rfs_loop_is_current(reloader->loop));
    if (reloader->under_way == RFS_MAX_RELOADS)
        rfs_fail(&error, RFS_CAPACITY, EBUSY, "%d earlier reloads are still waiting for a disk",
                 RFS_MAX_RELOADS);
    else if (!(reload = calloc(1, sizeof(*reload))))
        rfs_fail_memory(&error);
    if (!reload) {
        refuse(reloader, call, &error);
        return;
    }
    reload->reloader = reloader;
    reload->call = call;
    reload->poll.fire = poll_health_checks;
    reload->work = (struct rfs_work){ .run = read_setup, .done = finish };
    reload->slow.fire = warn_of_slow_disk;
    reloader->under_way++;
    rfs_health_checks_start(&reloader->config->exports);
    poll_health_checks(&reload->poll);
}

json_t *rfs_reloader_stats(const struct rfs_reloader *reloader)
{
    const struct rfs_error *last_error = &reloader->last_error;
    json_t *stats = json_object();

    rfs_json_set_count(stats, "done", reloader->done);
    rfs_json_set_count(stats, "failed", reloader->failed);
    rfs_json_set_count(stats, "under_way", reloader->under_way);
    rfs_json_set_text(stats, "last_error", last_error->code ? last_error->message : NULL);
    return stats;
}
