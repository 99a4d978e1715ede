#include "common/log.h"
#include "common/notify.h"
#include "common/process.h"
#include "server/server.h"

#include <errno.h>

static struct rfs_server server;
static bool stopping;

static void caught(struct rfs_signals *signals, int number)
{
    (void)signals;
    if (number == SIGIO)
        rfs_versions_yield(&server.versions);
    else
        stopping = true;
}

static int start(struct rfs_signals *signals, struct rfs_error *error)
{
    static const int numbers[] = { SIGTERM, SIGINT, SIGIO, 0 };
    int result = rfs_loop_create(&server.loop);

    if (result == 0)
        result = rfs_signals_start(signals, server.loop, numbers);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the event loop");
    return rfs_server_start(&server, error);
}

/* Nothing is torn down at the end: a disk that hangs must not keep the process from going. */
int main(int count, char **arguments)
{
    struct rfs_signals signals = { .caught = caught };
    struct rfs_error error;
    int result;

    if (rfs_process_explain(count, arguments, "rdmafs-server", rfs_server_print_help))
        return 0;
    if (rfs_server_settings_parse(&server.settings, count, arguments, &error)) {
        rfs_log("%s", error.message);
        return RFS_EXIT_USAGE;
    }
    result = start(&signals, &error);
    if (result)
        rfs_log("%s", error.message);
    else
        rfs_notify("READY=1");
    while (result == 0 && !stopping)
        rfs_loop_turn(server.loop);
    if (server.control)
        rfs_control_destroy(server.control);
    if (result == -EINVAL)
        return RFS_EXIT_USAGE;
    return result ? RFS_EXIT_FAILED : 0;
}
