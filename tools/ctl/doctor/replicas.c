/* The check "models": whether the replicas have the same ones. */
#include "tools/ctl/doctor/doctor.h"

#include "common/admin/stats.h"
#include "common/text.h"
#include "tools/ctl/core/screen.h"
#include "tools/ctl/doctor/inventory.h"
#include "tools/ctl/status/lag.h"

#include <inttypes.h>
#include <string.h>

struct comparison {
    struct rfs_doctor *doctor;
    const char *export_path;
    char diff[1024]; /* the command that compares everything */
    size_t reported;
};

static void write_diff_command(struct comparison *comparison, const json_t *servers)
{
    char addresses[sizeof(comparison->diff) / 2] = "";
    const json_t *server;
    size_t index;

    json_array_foreach (servers, index, server) {
        size_t used = strlen(addresses);

        if (!rfs_text_format(addresses + used, sizeof(addresses) - used, "%s%s", index ? "," : "",
                             rfs_stats_text(server, "address")))
            addresses[0] = '\0';
        if (!addresses[0])
            break;
    }
    rfs_text_format(comparison->diff, sizeof(comparison->diff), "rdmafsctl diff %s:/%s",
                    addresses[0] ? addresses : "SERVER,SERVER...", comparison->export_path);
}

/* Models may be spread over the servers on purpose, but an empty server is of no use to anyone. */
static void report(struct comparison *comparison, const json_t *server, const json_t *finding)
{
    struct rfs_lag_text text = rfs_lag_text(server, finding, comparison->export_path);

    rfs_doctor_find(comparison->doctor,
                    rfs_stats_is(finding, "kind", "empty") ? RFS_PROBLEM : RFS_WARNING, "models",
                    "%s", text.trouble);
    rfs_doctor_fix(comparison->doctor, "%s", text.fix);
    comparison->reported++;
}

static void report_server(struct comparison *comparison, const json_t *server)
{
    const json_t *findings = json_object_get(server, "lag_findings");
    const json_t *finding;
    size_t index;

    json_array_foreach (findings, index, finding)
        report(comparison, server, finding);
    if (rfs_lag_count(server) <= index)
        return;
    rfs_doctor_find(comparison->doctor, RFS_WARNING, "models",
                    "%s lags in at least %" PRIu64 " more", rfs_stats_text(server, "address"),
                    rfs_lag_count(server) - index);
    rfs_doctor_fix(comparison->doctor, "list them with '%s'", comparison->diff);
}

static bool has_finding(const json_t *stats, const char *address, const char *path)
{
    const json_t *server;
    const json_t *finding;
    size_t i;
    size_t j;

    json_array_foreach (json_object_get(stats, "servers"), i, server) {
        json_array_foreach (json_object_get(server, "lag_findings"), j, finding) {
            if (rfs_stats_is(server, "address", address) && rfs_stats_is(finding, "path", path))
                return true;
        }
    }
    return false;
}

/* Only the mount knows of other bytes. For the rest, a whole inventory is the more recent. */
static void report_from_mount(struct comparison *comparison, const json_t *snapshot,
                              const json_t *inventory, bool is_whole)
{
    size_t lagging = 0;
    const json_t *server;
    const json_t *finding;
    size_t i;
    size_t j;

    json_array_foreach (json_object_get(snapshot, "servers"), i, server) {
        if (rfs_lag_count(server) && ++lagging > RFS_SERVERS_SHOWN)
            break;
        json_array_foreach (json_object_get(server, "lag_findings"), j, finding) {
            if ((!is_whole || rfs_stats_flag(finding, "by_content")) &&
                !has_finding(inventory, rfs_stats_text(server, "address"),
                             rfs_stats_text(finding, "path")))
                report(comparison, server, finding);
        }
    }
}

/* The inventory has had a session with each server, or has failed to. */
static void report_untried(struct rfs_doctor *doctor, const json_t *inventory)
{
    json_t *troubled = rfs_stats_troubled(json_object_get(inventory, "servers"), 1);
    const json_t *first = json_array_get(troubled, 0);
    uint64_t all = rfs_stats_count(inventory, "server_counts.all");
    uint64_t up = rfs_stats_count(inventory, "server_counts.up");

    rfs_doctor_find(doctor, RFS_NOTE, "servers", "the paths above are those to %zu of %zu servers",
                    doctor->tried_count, doctor->address_count);
    rfs_doctor_fix(doctor, "to try the path to another, name it: 'rdmafsctl doctor SERVER'");
    if (up < all) {
        rfs_doctor_find(doctor, RFS_WARNING, "servers",
                        "%" PRIu64 " of %" PRIu64 " gave no session, such as %s", all - up, all,
                        rfs_stats_text(first, "address"));
        rfs_doctor_fix(doctor, "see why with 'rdmafsctl doctor %s'",
                       rfs_stats_text(first, "address"));
    } else if (all) {
        rfs_doctor_find(doctor, RFS_OK, "servers", "all %" PRIu64 " gave a session", all);
    }
    json_decref(troubled);
}

static void conclude(struct comparison *comparison, const struct rfs_inventory *inventory)
{
    struct rfs_doctor *doctor = comparison->doctor;
    const char *ending = inventory->directories == 1 ? "y" : "ies";

    if (inventory->cut_short) {
        rfs_doctor_find(doctor, RFS_NOTE, "models", "stopped after %u director%s",
                        inventory->directories, ending);
        rfs_doctor_fix(doctor, "name a subdirectory, or compare everything with '%s'",
                       comparison->diff);
    } else if (inventory->has_gaps) {
        rfs_doctor_find(doctor, RFS_NOTE, "models",
                        "not every server has listed every directory, so more may differ");
        rfs_doctor_fix(doctor, "'%s' names the cause", comparison->diff);
    } else if (comparison->reported == 0) {
        rfs_doctor_find(doctor, RFS_OK, "models",
                        "alike by names and sizes, in %u director%s; '%s' compares the bytes",
                        inventory->directories, ending, comparison->diff);
    }
}

void rfs_doctor_check_replicas(struct rfs_doctor *doctor,
                               const struct rfs_client_settings *replicas,
                               const struct rfs_probe_settings *settings, const json_t *snapshot)
{
    struct comparison comparison = { .doctor = doctor,
                                     .export_path = settings->export_path[0] ? settings->export_path
                                                                             : "EXPORT" };
    struct rfs_inventory inventory;
    struct rfs_error error;
    size_t lagging = 0;
    const json_t *server;
    size_t index;
    int result;

    rfs_doctor_begin(doctor, "Replicas of %s%s", settings->export_path[0] ? "/" : "",
                     settings->export_path[0] ? settings->export_path : "the first export");
    result = rfs_inventory_take(replicas, settings, &inventory, &error);
    write_diff_command(&comparison, json_object_get(inventory.stats, "servers"));
    if (doctor->tried_count < doctor->address_count)
        report_untried(doctor, inventory.stats);
    json_array_foreach (json_object_get(inventory.stats, "servers"), index, server) {
        if (rfs_lag_count(server) && ++lagging <= RFS_SERVERS_SHOWN)
            report_server(&comparison, server);
    }
    if (lagging > RFS_SERVERS_SHOWN) {
        rfs_doctor_find(doctor, RFS_WARNING, "models", "%zu more servers lag",
                        lagging - RFS_SERVERS_SHOWN);
        rfs_doctor_fix(doctor, "list them with '%s'", comparison.diff);
    }
    report_from_mount(&comparison, snapshot, inventory.stats,
                      result == 0 && !inventory.cut_short && !inventory.has_gaps);
    if (result == 0) {
        conclude(&comparison, &inventory);
    } else {
        rfs_doctor_find(doctor, RFS_WARNING, "models", "cannot compare them: %s", error.message);
        rfs_doctor_fix(doctor, "repair what the paths above show, and run the doctor again");
    }
    json_decref(inventory.stats);
}

void rfs_doctor_relay_lag(struct rfs_doctor *doctor, const json_t *snapshot,
                          const char *export_path)
{
    struct comparison comparison = { .doctor = doctor, .export_path = export_path };
    const json_t *server;
    uint64_t count = 0;
    size_t index;

    json_array_foreach (json_object_get(snapshot, "servers"), index, server)
        count += rfs_lag_count(server);
    if (count == 0)
        return;
    rfs_doctor_begin(doctor, "Replicas of /%s", export_path);
    report_from_mount(&comparison, snapshot, NULL, false);
}
