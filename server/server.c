#include "server/server.h"

#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "server/session/session.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ADMIN_THREADS = 8 };

static int add_addresses(struct rfs_listener_settings *doors, const char *text,
                         struct rfs_error *error)
{
    char host[RFS_HOST_SIZE];
    uint16_t port;
    int count;

    if (rfs_address_split(text, host, &port, error))
        return -error->code;
    count = rfs_address_resolve(host, port, doors->addresses + doors->address_count,
                                RFS_MAX_ADDRESSES - doors->address_count, error);
    if (count < 0)
        return count;
    doors->address_count += (size_t)count;
    return 0;
}

static int choose_doors(struct rfs_server *server, struct rfs_listener_settings *doors,
                        struct rfs_error *error)
{
    const struct rfs_server_settings *settings = &server->settings;

    *doors = (struct rfs_listener_settings){ .gate = &server->gate,
                                             .devices = settings->devices,
                                             .ucx = settings->ucx,
                                             .control_connection = rfs_sessions_accept,
                                             .offer_changed = rfs_sessions_send_offers };
    for (size_t i = 0; i < settings->listen.count; i++) {
        if (add_addresses(doors, settings->listen.values[i], error))
            return -error->code;
    }
    return rfs_server_check_trust(server, settings, error);
}

int rfs_server_check_trust(const struct rfs_server *server,
                           const struct rfs_server_settings *settings, struct rfs_error *error)
{
    const struct rfs_listener_settings *doors = &server->doors;

    for (size_t i = 0; i < doors->address_count; i++) {
        if (!rfs_address_is_loopback(&doors->addresses[i]) && !settings->key_files.count &&
            !settings->insecure)
            return rfs_fail(error, RFS_SECURITY, EINVAL,
                            "other machines can reach %s: give --key-file FILE, or --insecure to "
                            "let anyone read the exports",
                            rfs_address_text(&doors->addresses[i]).text);
    }
    return 0;
}

static struct rfs_hash make_identity(const union rfs_address *first_address)
{
    char machine[64] = "";
    char host[RFS_HOST_SIZE] = "";
    char text[sizeof(machine) + sizeof(host) + sizeof(struct rfs_address_text)];

    rfs_read_small_file("/etc/machine-id", machine, sizeof(machine));
    gethostname(host, sizeof(host) - 1);
    rfs_text_format(text, sizeof(text), "%s %s %s", machine, host,
                    rfs_address_text(first_address).text);
    return rfs_hash_of(text, strlen(text));
}

static void default_state_dir(char *path)
{
    const char *state_home = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");

    if (geteuid() != 0 && state_home && state_home[0] == '/')
        rfs_text_format(path, PATH_MAX, "%s/rdmafs", state_home);
    else if (geteuid() != 0 && home && home[0] == '/')
        rfs_text_format(path, PATH_MAX, "%s/.local/state/rdmafs", home);
    else
        rfs_text_format(path, PATH_MAX, "/var/lib/rdmafs");
}

/* Judges a path that need not exist yet by the nearest directory above it that does. */
static int check_outside_exports(const struct rfs_server *server, const char *path,
                                 struct rfs_error *error)
{
    char existing[PATH_MAX];
    char resolved[PATH_MAX];

    rfs_text_format(existing, sizeof(existing), "%s%s", path[0] == '/' ? "/" : "./", path);
    while (!realpath(existing, resolved)) {
        char *slash = strrchr(existing, '/');

        if (!slash)
            return 0;
        *slash = '\0';
    }
    return rfs_exports_check_apart(&server->exports, path, resolved, error);
}

static int open_state_dir(struct rfs_server *server, const char *path, struct rfs_error *error)
{
    int result;

    if (check_outside_exports(server, path, error))
        return -error->code;
    result = rfs_make_directories(path);
    if (result == 0 && (!realpath(path, server->state_dir) || access(path, W_OK)))
        result = -errno;
    if (result)
        return rfs_fail_errno(error, RFS_IO, -result, "cannot use the state directory %s", path);
    server->versions.state_dir = server->state_dir;
    return 0;
}

static int choose_state_dir(struct rfs_server *server, struct rfs_error *error)
{
    char path[PATH_MAX];

    if (server->settings.state_dir)
        return open_state_dir(server, server->settings.state_dir, error);
    default_state_dir(path);
    if (open_state_dir(server, path, error))
        rfs_log("digests will not outlive this process: %s", error->message);
    return 0;
}

static struct rfs_server *server_of(const struct rfs_version *version)
{
    return container_of(version->versions, struct rfs_server, versions);
}

static void digested(struct rfs_version *version)
{
    rfs_digester_note(server_of(version)->digester, version);
    rfs_opens_announce_digest(version);
}

static void invalidated(struct rfs_version *version)
{
    rfs_arena_forget(&server_of(version)->lease_manager.arena, version);
}

static int start_disk(struct rfs_server *server, struct rfs_error *error)
{
    struct rfs_versions *versions = &server->versions;
    int result =
        rfs_workqueue_create(server->loop, "admin", ADMIN_THREADS, &server->admin_workqueue);

    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start a thread");
    versions->digested = digested;
    versions->invalidated = invalidated;
    /* The rest of the descriptors is for connections. */
    server->max_open_files = rfs_process_descriptors() / 2;
    server->digester = rfs_digester_create(server->loop, server->settings.digest_rate);
    return server->digester ? 0 : rfs_fail_memory(error);
}

static int start_network(struct rfs_server *server, const struct rfs_listener_settings *doors,
                         struct rfs_error *error)
{
    uint64_t arena_size =
        rfs_memory_fit_lock_limit(server->settings.memory, rfs_listener_device_count(doors));

    if (rfs_memory_create(&server->memory, arena_size, error))
        return -error->code;
    server->identity = make_identity(&doors->addresses[0]);
    rfs_sessions_init(server);
    rfs_lease_manager_init(&server->lease_manager, server->loop, &server->memory,
                           server->settings.lease_time_us);
    if (rfs_listener_create(doors, &server->listener, error))
        return -error->code;
    server->lease_manager.listener = server->listener;
    return 0;
}

static int start_control(struct rfs_server *server, struct rfs_error *error)
{
    char name[40];

    server->started_us = rfs_now_us();
    rfs_text_format(name, sizeof(name), "server-%d", getpid());
    return rfs_control_start(server->loop, server->settings.control, name, rfs_server_commands,
                             server, &server->control, error);
}

int rfs_server_load(struct rfs_server *server, struct rfs_error *error)
{
    struct rfs_setup setup = { 0 };

    if (rfs_setup_read(&setup, server->argument_count, server->arguments, error)) {
        rfs_setup_free(&setup);
        return -error->code;
    }
    server->first_settings = setup.settings;
    server->settings = setup.settings;
    server->keyring = setup.keyring;
    server->exports = setup.exports;
    if (choose_doors(server, &server->doors, error))
        return -error->code;
    return choose_state_dir(server, error);
}

int rfs_server_start(struct rfs_server *server, struct rfs_error *error)
{
    if (rfs_exports_start(&server->exports, NULL, server->loop, error) ||
        start_disk(server, error) || start_control(server, error) ||
        rfs_server_start_metrics(server, error) || start_network(server, &server->doors, error))
        return -error->code;
    for (size_t i = 0; i < server->exports.count; i++)
        rfs_log("exporting %s as %s:/%s", server->exports.each[i]->directory,
                rfs_address_text(&server->doors.addresses[0]).text, server->exports.each[i]->name);
    return 0;
}
