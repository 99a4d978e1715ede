#include "common/event/signals.h"
#include "common/log.h"
#include "common/notify.h"
#include "common/process.h"
#include "server/server.h"

#include <errno.h>

#define RELAY_EXIT_US (5 * RFS_SECOND)

static struct rfs_server server;
static bool stopping;
static bool stopping_at_once;
static bool reload_wanted;

/* The configuration is loaded on a thread, so that a signal can end a server whose disk hangs from
 * the start. */
static struct loading {
    struct rfs_work work;
    bool over;
    int result;
    struct rfs_error error;
} loading;

static void caught(struct rfs_signals *signals, int number)
{
    (void)signals;
    if (number == SIGIO)
        rfs_local_files_yield(&server.files);
    else if (number == SIGHUP)
        reload_wanted = true;
    else if (stopping)
        stopping_at_once = true;
    else
        stopping = true;
}

static void load(struct rfs_work *work)
{
    (void)work;
    loading.result = rfs_server_config_load(&server.config, &loading.error);
}

static void loaded(struct rfs_work *work)
{
    (void)work;
    loading.over = true;
}

static int start(struct rfs_signals *signals, struct rfs_error *error)
{
    static const int numbers[] = { SIGTERM, SIGINT, SIGHUP, SIGIO, 0 };
    int result = rfs_loop_create(&server.loop);

    if (result == 0)
        result = rfs_signals_start(signals, server.loop, numbers);
    if (result == 0)
        result =
            rfs_workqueue_create(server.loop, "setup", RFS_MAX_RELOADS, &server.setup_workqueue);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the event loop");
    loading.work = (struct rfs_work){ .run = load, .done = loaded };
    rfs_workqueue_submit(server.setup_workqueue, &loading.work);
    while (!loading.over && !stopping)
        rfs_loop_turn(server.loop);
    if (stopping)
        return 0;
    *error = loading.error;
    return loading.result ? loading.result : rfs_server_start(&server, error);
}

static bool is_relay(void)
{
    for (size_t i = 0; i < server.config.exports.count; i++) {
        if (server.config.exports.each[i]->origin)
            return true;
    }
    return false;
}

/* Relays come and go with their nodes, so the end of one is no fault. A store that ends without a
 * drain is missed. */
static void serve(void)
{
    if (stopping)
        return;
    while (!stopping) {
        if (reload_wanted)
            rfs_reload_start(&server.admin.reloader, NULL);
        reload_wanted = false;
        rfs_loop_turn(server.loop);
        rfs_relays_reap(&server.relays);
    }
    if (is_relay())
        rfs_drainer_prepare_exit(&server.admin.drainer, RELAY_EXIT_US, &stopping_at_once);
}

/* Nothing is torn down at the end: a disk that hangs must not keep the process from exiting. */
int main(int count, char **arguments)
{
    struct rfs_signals signals = { .caught = caught };
    struct rfs_error error;
    int result;

    if (rfs_process_explain(count, arguments, "rdmafs-server", rfs_server_print_help))
        return 0;
    server.config.argument_count = count;
    server.config.arguments = arguments;
    result = start(&signals, &error);
    if (result)
        rfs_log("%s", error.message);
    else if (!stopping)
        rfs_notify("READY=1");
    if (result == 0)
        serve();
    if (server.admin.control)
        rfs_control_destroy(server.admin.control);
    if (result == -EINVAL)
        return RFS_EXIT_USAGE;
    return result ? RFS_EXIT_FAILED : 0;
}
