/* The checks of a running mount or server. Its own limits count here, and not the doctor's. */
#include "tools/ctl/doctor/doctor.h"

#include "common/admin/stats.h"
#include "common/process.h"
#include "common/text.h"
#include "fs/mount/setup/mountpoint.h"
#include "tools/ctl/core/relays.h"
#include "tools/ctl/core/screen.h"
#include "tools/ctl/status/lag.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char *text_or_null(const json_t *snapshot, const char *path)
{
    return json_string_value(rfs_stats_at(snapshot, path));
}

static void check_memlock(struct rfs_doctor *doctor, const json_t *snapshot, const char *limit_path)
{
    uint64_t wanted = rfs_stats_count(snapshot, "settings.memory");

    if (strstr(rfs_stats_text(snapshot, "transport.reason"), "RLIMIT_MEMLOCK")) {
        rfs_doctor_find(doctor, RFS_WARNING, "memlock",
                        "a limit on locked memory keeps it off verbs");
    } else if (rfs_stats_count(snapshot, limit_path) / RFS_EXTENT_SIZE < wanted / RFS_EXTENT_SIZE) {
        rfs_doctor_find(doctor, RFS_WARNING, "memlock",
                        "its limit on locked memory has shrunk its buffers from %s to %s",
                        rfs_size_text(wanted).text, rfs_size_at(snapshot, limit_path).text);
    } else {
        rfs_doctor_find(doctor, RFS_OK, "memlock", "it has all %s of its buffers",
                        rfs_size_at(snapshot, limit_path).text);
        return;
    }
    rfs_doctor_fix(doctor, RFS_FIX_MEMLOCK "; then start it again");
}

static void check_metrics(struct rfs_doctor *doctor, const json_t *snapshot)
{
    const char *address = text_or_null(snapshot, "metrics.address");

    if (!address)
        return;
    if (rfs_stats_flag(snapshot, "metrics.listening")) {
        rfs_doctor_find(doctor, RFS_OK, "metrics", "served at http://%s/metrics", address);
        return;
    }
    rfs_doctor_find(doctor, RFS_WARNING, "metrics", "another program has %s", address);
    rfs_doctor_fix(doctor,
                   "find it with 'ss -ltnp'; each mount and server needs a port of its own");
}

/* A drained server is a fault only if the mount is left with none. */
static bool is_excused(const json_t *snapshot, const json_t *server)
{
    return rfs_stats_flag(server, "draining") && rfs_stats_flag(snapshot, "ready");
}

static size_t report_broken(struct rfs_doctor *doctor, const json_t *snapshot, const char *list)
{
    enum rfs_level level = rfs_stats_flag(snapshot, "ready") ? RFS_WARNING : RFS_PROBLEM;
    const json_t *first = NULL;
    const json_t *part;
    size_t broken = 0;
    size_t index;

    json_array_foreach (json_object_get(snapshot, list), index, part) {
        if (!rfs_stats_is(part, "state", "ok") && !is_excused(snapshot, part) && broken++ == 0)
            first = part;
    }
    if (!broken)
        return 0;
    rfs_doctor_find(doctor, level, list, "%zu of %zu down, such as this one (%s): %s", broken,
                    index, rfs_stats_text(first, "server"),
                    text_or_null(first, "last_error.message")
                        ? rfs_stats_text(first, "last_error.message")
                        : "no answer yet");
    rfs_doctor_fix(doctor, "repair what the paths below show; the mount reconnects by itself");
    return broken;
}

static void check_links(struct rfs_doctor *doctor, const json_t *snapshot)
{
    size_t count = json_array_size(json_object_get(snapshot, "links"));
    size_t broken = report_broken(doctor, snapshot, "servers");
    size_t faulty = 0;
    const json_t *link;
    size_t index;

    broken += report_broken(doctor, snapshot, "links");
    if (broken == 0 && count == 0 && text_or_null(snapshot, "transport.active"))
        rfs_doctor_find(doctor, RFS_OK, "links", "none is needed at present");
    else if (broken == 0)
        rfs_doctor_find(doctor, RFS_OK, "links", "%zu of %zu up, over %s", count, count,
                        rfs_stats_text(snapshot, "transport.active"));
    if (rfs_stats_flag(snapshot, "transport.fallback")) {
        rfs_doctor_find(doctor, rfs_doctor_level_of_tcp(doctor), "transport",
                        "it has fallen back to TCP, because %s",
                        rfs_stats_text(snapshot, "transport.reason"));
        rfs_doctor_fix(doctor, "repair that, and it returns to verbs by itself; or mount with "
                               "transport=tcp if TCP is meant");
    }
    json_array_foreach (json_object_get(snapshot, "links"), index, link)
        faulty += json_array_size(json_object_get(link, "faults")) > 0;
    if (faulty) {
        rfs_doctor_find(doctor, RFS_WARNING, "faults", "faults are injected into %zu link%s",
                        faulty, rfs_plural(faulty));
        rfs_doctor_fix(doctor, "run 'rdmafsctl fault clear'");
    }
}

static void check_worker(struct rfs_doctor *doctor, const json_t *snapshot)
{
    uint64_t restarts = rfs_stats_count(snapshot, "restarts");
    uint64_t stuck = rfs_stats_count(snapshot, "stuck_workers");

    if (stuck) {
        rfs_doctor_find(doctor, RFS_WARNING, "worker",
                        "it was stopped or stuck %" PRIu64 " time%s, and was replaced", stuck,
                        rfs_plural(stuck));
        rfs_doctor_fix(doctor, "see its log, and 'dmesg' for a disk that hangs");
    }
    if (restarts > stuck) {
        restarts -= stuck;
        rfs_doctor_find(doctor, RFS_WARNING, "worker",
                        "it has died %" PRIu64 " time%s, and was replaced", restarts,
                        rfs_plural(restarts));
        rfs_doctor_fix(doctor, "see its log, and 'dmesg' for a kill for lack of memory");
    }
    if (json_is_false(json_object_get(snapshot, "supervised"))) {
        rfs_doctor_find(doctor, RFS_WARNING, "worker",
                        "its supervisor has gone, so a crash would end the mount");
        rfs_doctor_fix(doctor, "run the mount's command again, with -o takeover");
    }
}

static void check_data(struct rfs_doctor *doctor, const json_t *snapshot)
{
    uint64_t bad_blocks = rfs_stats_count(snapshot, "checksum_errors");
    size_t differing = 0;
    const json_t *server;
    size_t index;

    if (bad_blocks) {
        rfs_doctor_find(doctor, RFS_WARNING, "checksums",
                        "bad blocks, which no reader saw: %" PRIu64 " (%" PRIu64 " in the cache)",
                        bad_blocks, rfs_stats_count(snapshot, "cache.checksum_errors"));
        rfs_doctor_fix(doctor,
                       "the log names the link or the file: check that cable, card or disk");
    }
    json_array_foreach (json_object_get(snapshot, "servers"), index, server) {
        if (!rfs_stats_count(server, "differing_files") || ++differing > RFS_SERVERS_SHOWN)
            continue;
        rfs_doctor_find(doctor, RFS_WARNING, "replicas", "%s has other bytes for %s",
                        rfs_stats_text(server, "address"),
                        rfs_stats_text(server, "last_differing"));
        rfs_doctor_fix(doctor, "publish the same file on every replica");
    }
}

static void check_stranded(struct rfs_doctor *doctor, const json_t *snapshot)
{
    const json_t *model;
    size_t index;

    json_array_foreach (rfs_stats_at(snapshot, "stranded.models"), index, model) {
        struct rfs_lag_text text = rfs_stranded_text(model);

        rfs_doctor_find(doctor, RFS_PROBLEM, "stranded", "%s", text.trouble);
        rfs_doctor_fix(doctor, "%s", text.fix);
    }
}

/* The setting may have changed since the mount began, so it is read again where we can see it. */
static void check_read_ahead(struct rfs_doctor *doctor, const json_t *snapshot)
{
    uint64_t bytes = rfs_stats_count(snapshot, "read_ahead");
    uint64_t given = rfs_stats_count(snapshot, "read_ahead_wanted");
    uint64_t wanted = given ? given : RFS_READ_AHEAD;
    char setting[80] = "/sys/class/bdi/$(mountpoint -d MOUNTPOINT)/read_ahead_kb";
    char mountpoint[PATH_MAX];
    struct statx status;
    char text[32];

    if (rfs_json_get_path(snapshot, "mountpoint", mountpoint) && rfs_ctl_is_on_mount(mountpoint) &&
        statx(AT_FDCWD, mountpoint, AT_STATX_DONT_SYNC, 0, &status) == 0) {
        rfs_text_format(setting, sizeof(setting), "/sys/class/bdi/%u:%u/read_ahead_kb",
                        status.stx_dev_major, status.stx_dev_minor);
        if (rfs_read_small_file(setting, text, sizeof(text)) > 0)
            bytes = strtoull(text, NULL, 10) * RFS_KIB;
    }
    if (bytes >= wanted) {
        rfs_doctor_find(doctor, RFS_OK, "read-ahead", "the kernel's is %s",
                        rfs_size_text(bytes).text);
        return;
    }
    rfs_doctor_find(doctor, RFS_WARNING, "read-ahead",
                    "the kernel's is below %s, which slows reads", rfs_size_text(wanted).text);
    rfs_doctor_fix(doctor, "as root, run 'echo %" PRIu64 " > %s'", wanted / RFS_KIB, setting);
}

static void check_cache(struct rfs_doctor *doctor, const json_t *cache)
{
    if (!json_is_object(cache))
        return;
    if (rfs_stats_is(cache, "state", "ok")) {
        rfs_doctor_find(doctor, RFS_OK, "cache", "%s of %s in %s",
                        rfs_size_at(cache, "stored").text, rfs_size_at(cache, "capacity").text,
                        rfs_stats_text(cache, "directory"));
    } else if (rfs_stats_is(cache, "state", "off") || rfs_stats_is(cache, "state", "read-only")) {
        rfs_doctor_find(doctor, RFS_WARNING, "cache", "it is %s", rfs_stats_text(cache, "state"));
        rfs_doctor_fix(doctor, "mend the cause: %s", rfs_stats_text(cache, "last_error.message"));
    } else {
        rfs_doctor_find(doctor, RFS_WARNING, "cache", "its disk is %s, so reads go to the servers",
                        rfs_stats_text(cache, "state"));
        rfs_doctor_fix(doctor, "check the disk under %s, with 'df' and 'dmesg'",
                       rfs_stats_text(cache, "directory"));
    }
    rfs_doctor_check_io(doctor, json_object_get(cache, "io"));
    if (rfs_stats_flag(cache, "passthrough.enabled")) {
        rfs_doctor_find(doctor, RFS_OK, "passthrough", "the kernel reads cached files by itself");
        return;
    }
    rfs_doctor_find(doctor, RFS_NOTE, "passthrough", "off: %s",
                    rfs_stats_text(cache, "passthrough.reason"));
    rfs_doctor_fix(doctor, "change that, to have the kernel read cached files by itself");
}

static void check_resident(struct rfs_doctor *doctor, const json_t *snapshot)
{
    const json_t *resident = json_object_get(snapshot, "resident");
    uint64_t fallbacks = rfs_stats_count(resident, "fallbacks");

    if (!rfs_stats_count(snapshot, "settings.resident"))
        return;
    if (!rfs_stats_flag(resident, "enabled")) {
        rfs_doctor_find(doctor, RFS_WARNING, "resident", "off: %s",
                        rfs_stats_text(resident, "reason"));
        rfs_doctor_fix(doctor, "change that; until then files are read as usual, which is slower");
    } else if (fallbacks) {
        rfs_doctor_find(doctor, RFS_WARNING, "resident",
                        "%" PRIu64 " large file%s fell back to ordinary reads; the last time, %s",
                        fallbacks, rfs_plural(fallbacks),
                        rfs_stats_text(resident, "last_fallback"));
        rfs_doctor_fix(
            doctor, "change that; a file is tried again at its next open, once nobody has it open");
    } else {
        rfs_doctor_find(doctor, RFS_OK, "resident", "%s of %s is used",
                        rfs_size_at(resident, "used").text, rfs_size_at(resident, "limit").text);
    }
    if (rfs_stats_count(resident, "small_page_bytes")) {
        rfs_doctor_find(doctor, RFS_WARNING, "resident",
                        "%s landed in small pages, which are slower",
                        rfs_size_at(resident, "small_page_bytes").text);
        rfs_doctor_fix(doctor, "free some memory, so that the kernel finds huge pages");
    }
}

/* Stores it in PATH_MAX bytes, and returns those; NULL if the daemon has no key. */
static const char *find_key_file(const json_t *snapshot, const char *option, char *path)
{
    char given[PATH_MAX];

    if (!rfs_json_get_path(json_object_get(snapshot, "settings"), option, given))
        return NULL;
    if (given[0] == '/')
        rfs_text_format(path, PATH_MAX, "%s", given);
    else
        rfs_text_format(path, PATH_MAX, "/proc/%" PRIu64 "/cwd/%s",
                        rfs_stats_count(snapshot, "pid"), given);
    return path;
}

/* Returns whether the daemon's way to its servers can be tried from here. */
static bool copy_settings(struct rfs_doctor *doctor, const json_t *snapshot, const char *key_file,
                          struct rfs_probe_settings *settings)
{
    *settings = (struct rfs_probe_settings){
        .export_path = "",
        .key_file = doctor->key_file ? doctor->key_file : key_file,
        .devices = text_or_null(snapshot, "settings.devices"),
        .rails = doctor->rails ? doctor->rails : text_or_null(snapshot, "settings.rails"),
        .tos = rfs_stats_count(snapshot, "settings.tos"),
        .timeout_us = doctor->timeout_us,
        .follows_symlinks = rfs_stats_flag(snapshot, "settings.follow_symlinks"),
    };
    return !settings->key_file ||
           rfs_doctor_check_key_file(doctor, settings->key_file,
                                     doctor->key_file ? RFS_PROBLEM : RFS_WARNING);
}

static void try_servers_of_mount(struct rfs_doctor *doctor, const json_t *snapshot)
{
    struct rfs_client_settings client = { .server_count = 0 };
    struct rfs_client_settings replicas = { .server_count = 0 };
    struct rfs_probe_settings settings;
    struct rfs_error ignored;
    char key_file[PATH_MAX];
    char source[RFS_SOURCE_SIZE];
    bool can_visit =
        copy_settings(doctor, snapshot, find_key_file(snapshot, "key_file", key_file), &settings);

    if (!rfs_json_get_long_path(snapshot, "source", source, sizeof(source)) ||
        rfs_client_parse_source(&client, source, &ignored) ||
        rfs_options_set(rfs_client_options, &client, "transport",
                        rfs_stats_text(snapshot, "transport.requested"), &ignored))
        return;
    settings.export_path = client.export_path;
    settings.transport = (enum rfs_transport)client.transport;
    if (can_visit && rfs_doctor_check_servers(doctor, &client, &settings, &replicas) > 1)
        rfs_doctor_check_replicas(doctor, &replicas, &settings, snapshot);
    else
        rfs_doctor_relay_lag(doctor, snapshot, client.export_path);
}

static void check_mount(struct rfs_doctor *doctor, const json_t *snapshot)
{
    rfs_doctor_begin(doctor, "Mount of %s on %s",
                     rfs_source_text(rfs_stats_text(snapshot, "source")).text,
                     rfs_stats_text(snapshot, "mountpoint"));
    check_links(doctor, snapshot);
    check_worker(doctor, snapshot);
    check_data(doctor, snapshot);
    check_stranded(doctor, snapshot);
    check_memlock(doctor, snapshot, "memory.limit");
    check_read_ahead(doctor, snapshot);
    check_resident(doctor, snapshot);
    check_cache(doctor, json_object_get(snapshot, "cache"));
    check_metrics(doctor, snapshot);
    doctor->address_count = doctor->tried_count = 0;
    doctor->servers = json_object_get(snapshot, "servers");
    try_servers_of_mount(doctor, snapshot);
    doctor->servers = NULL;
}

static bool has_only_relays(const json_t *snapshot)
{
    return json_array_size(json_object_get(snapshot, "relays")) ==
           json_array_size(json_object_get(snapshot, "exports"));
}

static void check_relay(struct rfs_doctor *doctor, const json_t *relay)
{
    const char *name = rfs_stats_text(relay, "name");
    const char *source = rfs_stats_text(relay, "source");

    if (rfs_relay_trouble(relay)) {
        rfs_doctor_find(doctor, RFS_PROBLEM, "relay", "the relay %s %s", name,
                        rfs_relay_trouble(relay));
        if (rfs_stats_is(relay, "state", "circle"))
            rfs_doctor_fix(
                doctor,
                "%s leads back here; give --relay only servers that are nearer to the store",
                source);
        else
            rfs_doctor_fix(doctor, "run 'rdmafsctl doctor %s' here, with the relay's key", source);
        return;
    }
    rfs_doctor_find(doctor, RFS_OK, "relay", "%s", rfs_relay_summary(relay).text);
    if (rfs_stats_flag(relay, "transport.fallback")) {
        rfs_doctor_find(doctor, RFS_WARNING, "relay", "%s reads over TCP: %s", name,
                        rfs_stats_text(relay, "transport.reason"));
        rfs_doctor_fix(doctor,
                       "run 'rdmafsctl doctor %s' here, or add transport=tcp to --relay-options",
                       source);
    }
}

static void check_disks(struct rfs_doctor *doctor, const json_t *snapshot)
{
    const char *state = rfs_stats_text(snapshot, "state_dir.state");
    const json_t *disk;
    size_t index;

    json_array_foreach (rfs_stats_at(snapshot, "disks.troubled"), index, disk) {
        rfs_doctor_find(doctor, rfs_stats_is(disk, "state", "hung") ? RFS_PROBLEM : RFS_WARNING,
                        "disks", "the disk of %s is %s, and %" PRIu64 " requests wait for it",
                        rfs_stats_text(disk, "path"), rfs_stats_text(disk, "state"),
                        rfs_stats_count(disk, "running") + rfs_stats_count(disk, "waiting"));
        rfs_doctor_fix(doctor, "check that filesystem, with 'dmesg'; the server goes on by itself "
                               "once it answers");
    }
    if (rfs_stats_is(snapshot, "state_dir.state", "none")) {
        if (has_only_relays(snapshot))
            return;
        rfs_doctor_find(doctor, RFS_WARNING, "state_dir",
                        "it has no state directory, so digests end with the process");
        rfs_doctor_fix(doctor, "see its log for the cause, and restart it with a --state-dir");
    } else if (*state && strcmp(state, "ok") != 0) {
        rfs_doctor_find(doctor, RFS_WARNING, "state_dir",
                        "the state directory is %s, so digests may be computed again", state);
        rfs_doctor_fix(doctor, "check the disk under %s, with 'df' and 'dmesg'",
                       rfs_stats_text(snapshot, "state_dir.directory"));
    }
}

static void check_server(struct rfs_doctor *doctor, const json_t *snapshot)
{
    const char *address =
        rfs_stats_text(json_array_get(json_object_get(snapshot, "addresses"), 0), "address");
    struct rfs_probe_settings settings;
    struct rfs_server_name name;
    struct rfs_error ignored;
    char key_file[PATH_MAX];
    const json_t *relay;
    bool works = true;
    size_t index;

    doctor->address_count = doctor->tried_count = 0;
    rfs_doctor_begin(doctor, "Server on %s", address);
    check_memlock(doctor, snapshot, "arena.limit");
    check_disks(doctor, snapshot);
    json_array_foreach (json_object_get(snapshot, "relays"), index, relay) {
        check_relay(doctor, relay);
        works &= !rfs_relay_trouble(relay);
    }
    check_metrics(doctor, snapshot);
    /* A read through a relay that does not work would only wait. */
    if (works &&
        copy_settings(doctor, snapshot, find_key_file(snapshot, "key-file", key_file), &settings) &&
        rfs_address_split(address, name.host, &name.port, &ignored) == 0)
        rfs_doctor_check_server(doctor, &name, &settings);
}

void rfs_doctor_check_daemon(struct rfs_doctor *doctor, const json_t *snapshot)
{
    if (rfs_stats_is(snapshot, "role", "server"))
        check_server(doctor, snapshot);
    else
        check_mount(doctor, snapshot);
}
