#include "common/admin/options.h"
#include "common/event/signals.h"
#include "common/log.h"
#include "common/process.h"
#include "csi/driver.h"
#include "csi/listener.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define AT(field) offsetof(struct rfs_csi_settings, field)
#define SCHEME "unix://"

enum { LONGEST_NODE_ID = 256 };

static const struct rfs_option options[] = {
    { "config", RFS_OPTION_TEXT, AT(config), "FILE",
      .help = "the stores, and which namespace may mount what" },
    { "node-id", RFS_OPTION_TEXT, AT(node_id), "NAME", .help = "the node's name" },
    { "socket", RFS_OPTION_TEXT, AT(socket), "PATH",
      .help = "where to listen (default: the path in CSI_ENDPOINT)" },
    { "kubelet-socket", RFS_OPTION_TEXT, AT(kubelet_socket), "PATH",
      .help = "the socket's path on the node, if it differs" },
    { "timeout", RFS_OPTION_TIME, AT(timeout_us), "TIME", "15s", .min = RFS_MILLISECOND,
      .max = 3600 * RFS_SECOND, .help = "how long a call waits for a store" },
    { "warm-timeout", RFS_OPTION_TIME, AT(warm_timeout_us), "TIME", "100s", .min = RFS_MILLISECOND,
      .max = 3600 * RFS_SECOND, .help = "how long a call waits for a volume to be warmed" },
    { 0 },
};

static struct rfs_csi_driver driver;
static struct rfs_grpc_server server;
static struct rfs_csi_listener listener;
static bool stopping;

static void print_help(void)
{
    puts("Usage: rdmafs-csi --config FILE --node-id NAME --socket PATH [OPTION]...\n"
         "The CSI node plug-in csi.rdmafs: gives pods directories of the node's rdmafs mounts.\n");
    rfs_options_print(options, true, stdout);
}

static int parse(struct rfs_csi_settings *settings, int count, char **words,
                 struct rfs_error *error)
{
    const char *endpoint = getenv("CSI_ENDPOINT");

    rfs_options_preset(options, settings);
    count = rfs_options_parse_words(options, settings, words, count, error);
    if (count < 0)
        return count;
    if (count > 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "unexpected '%s'; see --help", words[0]);
    if (!settings->socket && endpoint && strncmp(endpoint, SCHEME, strlen(SCHEME)) == 0)
        settings->socket = endpoint + strlen(SCHEME);
    if (!settings->config || !settings->node_id || !settings->socket)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "--config, --node-id and --socket are needed; see --help");
    if (!*settings->node_id || strlen(settings->node_id) > LONGEST_NODE_ID)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "--node-id must have 1 to %d bytes",
                        LONGEST_NODE_ID);
    if (!settings->kubelet_socket)
        settings->kubelet_socket = settings->socket;
    return 0;
}

static void caught(struct rfs_signals *signals, int number)
{
    (void)signals, (void)number;
    stopping = true;
}

static int start(struct rfs_signals *signals, struct rfs_error *error)
{
    static const int numbers[] = { SIGTERM, SIGINT, 0 };
    int result = rfs_loop_create(&driver.loop);

    if (result == 0)
        result = rfs_signals_start(signals, driver.loop, numbers);
    if (result == 0)
        result = rfs_workqueue_create(driver.loop, "mount-table", 1, &driver.table_thread);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the event loop");
    rfs_process_descriptors();
    driver.lanes.loop = driver.loop;
    driver.commands.loop = driver.loop;
    rfs_list_init(&driver.lanes.all);
    rfs_list_init(&driver.commands.running);
    rfs_list_init(&driver.publications);
    rfs_grpc_init(&server, driver.loop, rfs_csi_methods, &driver);
    if (rfs_csi_config_start(&driver.config, driver.loop, driver.settings.config, error))
        return -error->code;
    return rfs_csi_listener_start(&listener, driver.loop, driver.settings.socket, &server, error);
}

/* Nothing is torn down at the end: a store that hangs must not keep the process from exiting, and
 * the kubelet repeats a call that was cut off. */
int main(int count, char **arguments)
{
    struct rfs_signals signals = { .caught = caught };
    struct rfs_error error;

    if (rfs_process_explain(count, arguments, "rdmafs-csi", print_help))
        return 0;
    if (parse(&driver.settings, count - 1, arguments + 1, &error) || start(&signals, &error)) {
        rfs_log("%s", error.message);
        return error.code == EINVAL ? RFS_EXIT_USAGE : RFS_EXIT_FAILED;
    }
    rfs_log("listening on %s", driver.settings.socket);
    while (!stopping)
        rfs_loop_turn(driver.loop);
    return 0;
}
