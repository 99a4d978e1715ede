#include "fs/mount/admin/admin.h"

#include "common/admin/stats.h"
#include "common/log.h"
#include "common/text.h"
#include "common/version.h"
#include "fs/mount/admin/cache_commands.h"
#include "transport/provider/fault.h"

#include <errno.h>
#include <unistd.h>

json_t *rfs_mount_stats(struct rfs_mount *mount)
{
    const struct rfs_shared_memory *shared = mount->state.inflight.shared;
    json_t *stats =
        json_pack("{s:i, s:s, s:s}", "pid", getpid(), "role", "mount", "version", rfs_version);
    json_t *settings = rfs_client_options_json(&mount->settings->client);

    rfs_json_set_text(stats, "source", mount->settings->source);
    rfs_json_set_text(stats, "mountpoint", mount->mountpoint);
    rfs_json_set_count(stats, "read_ahead", shared ? shared->read_ahead : 0);
    rfs_json_set_count(stats, "read_ahead_wanted", shared ? shared->read_ahead_wanted : 0);
    rfs_json_set_count(stats, "restarts", shared ? shared->restarts : 0);
    rfs_json_set_count(stats, "stuck_workers", shared ? shared->stuck_workers : 0);
    rfs_json_set_count(stats, "upgrades", shared ? shared->upgrades : 0);
    rfs_json_set_count(stats, "ledger_bytes", mount->state_log.buffer.used);
    json_object_set_new(stats, "supervised", json_boolean(mount->ops->is_supervised(mount)));
    rfs_client_add_stats(mount->client, stats);
    json_object_set_new(stats, "resident",
                        mount->resident ? rfs_resident_stats(mount->resident) : json_null());
    json_object_set_new(stats, "ready",
                        json_boolean(mount->initialized && !mount->stopping &&
                                     *rfs_stats_text(stats, "transport.active")));
    rfs_activity_add_stats(mount, stats);
    json_object_set_new(stats, "metrics", rfs_exporter_stats(mount->exporter));
    json_object_update_new(settings, rfs_options_json(rfs_mount_options, mount->settings));
    json_object_set_new(stats, "settings", settings);
    return stats;
}

static void run_stats(void *context, struct rfs_control_call *call, json_t *request)
{
    (void)request;
    rfs_control_reply(call, rfs_mount_stats(context));
}

static void run_activity(void *context, struct rfs_control_call *call, json_t *request)
{
    (void)request;
    rfs_control_reply(call, rfs_activity_json(context));
}

static int inject(struct rfs_mount *mount, const json_t *request, struct rfs_error *error)
{
    struct rfs_fault fault;

    if (mount->settings->faults_off)
        return rfs_fail(error, RFS_SECURITY, EPERM, "this mount has faults=off");
    if (rfs_fault_parse(request, &fault, error) || rfs_client_inject(mount->client, &fault, error))
        return -error->code;
    rfs_log("fault command: %s", rfs_fault_names[fault.kind]);
    return 0;
}

static void run_fault(void *context, struct rfs_control_call *call, json_t *request)
{
    struct rfs_error error;

    if (inject(context, request, &error))
        rfs_control_refuse(call, &error);
    else
        rfs_control_reply(call, json_object());
}

static void run_upgrade(void *context, struct rfs_control_call *call, json_t *request)
{
    struct rfs_mount *mount = context;

    (void)request;
    mount->ops->upgrade(mount, call);
}

const struct rfs_control_command rfs_mount_commands[] = {
    { "stats", run_stats },
    { "activity", run_activity },
    { "fault", run_fault },
    { "upgrade", run_upgrade },
    { "warm_add", rfs_command_warm_add },
    { "warm", rfs_command_warm },
    { "warm_check", rfs_command_warm_check },
    { "cache_claim", rfs_command_cache_claim },
    { "cache_list", rfs_command_cache_list },
    { "cache_evict", rfs_command_cache_evict },
    { "cache_unpin", rfs_command_cache_unpin },
    { "cache_verify", rfs_command_cache_verify },
    { 0 },
};
