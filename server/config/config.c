#include "server/config/config.h"

#include "common/event/thread.h"
#include "common/log.h"
#include "common/process.h"
#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { STATE_DIR_PATIENCE_SECONDS = 2 };

/* A call about the state directory. A disk that hangs cannot be interrupted, so a thread makes it.
 * A process has only one at a time, and none after one has hung. */
static struct state_dir_call {
    char path[PATH_MAX];
    char resolved[PATH_MAX];
    int result;
} call;

static int add_addresses(struct rfs_listener_settings *listen, const char *text,
                         struct rfs_error *error)
{
    char host[RFS_HOST_SIZE];
    uint16_t port;
    int count;

    if (rfs_address_split(text, host, &port, error))
        return -error->code;
    count = rfs_address_resolve(host, port, listen->addresses + listen->address_count,
                                RFS_MAX_ADDRESSES - listen->address_count, error);
    if (count < 0)
        return count;
    listen->address_count += (size_t)count;
    return 0;
}

/* Fails if these settings would let other machines in without a key or consent. */
static int check_trust(const struct rfs_listener_settings *listen,
                       const struct rfs_server_settings *settings, struct rfs_error *error)
{
    for (size_t i = 0; i < listen->address_count; i++) {
        if (!rfs_address_is_loopback(&listen->addresses[i]) && !settings->key_files.count &&
            !settings->insecure)
            return rfs_fail(error, RFS_SECURITY, EINVAL,
                            "other machines can reach %s: give --key-file FILE, or --insecure to "
                            "let anyone read the exports",
                            rfs_address_text(&listen->addresses[i]).text);
    }
    return 0;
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

/* Resolves the nearest directory above a path that need not exist yet. */
static void *resolve_nearest(void *unused)
{
    char existing[PATH_MAX];

    rfs_text_format(existing, sizeof(existing), "%s%s", call.path[0] == '/' ? "/" : "./",
                    call.path);
    while (!realpath(existing, call.resolved)) {
        char *slash = strrchr(existing, '/');

        call.resolved[0] = '\0';
        if (!slash)
            break;
        *slash = '\0';
    }
    return unused;
}

static void *make_state_dir(void *unused)
{
    call.result = rfs_make_directories(call.path);
    if (call.result == 0 && (!realpath(call.path, call.resolved) || access(call.path, W_OK)))
        call.result = -errno;
    return unused;
}

/* Returns the call's result, or -ETIMEDOUT. */
static int call_patiently(void *(*body)(void *))
{
    struct timespec deadline = { .tv_sec = time(NULL) + 1 + STATE_DIR_PATIENCE_SECONDS };
    pthread_t thread;
    int result = rfs_thread_start(&thread, "state-dir", body, NULL);

    if (result)
        return result;
    if (pthread_timedjoin_np(thread, NULL, &deadline) == 0)
        return call.result;
    pthread_detach(thread);
    return -ETIMEDOUT;
}

static int open_state_dir(struct rfs_server_config *config, const char *path,
                          struct rfs_error *error)
{
    int result;

    call.result = 0;
    result = rfs_text_format(call.path, sizeof(call.path), "%s", path)
                 ? call_patiently(resolve_nearest)
                 : -ENAMETOOLONG;
    if (result == 0 && call.resolved[0] &&
        rfs_exports_check_apart(&config->exports, path, call.resolved, error))
        return -error->code;
    if (result == 0)
        result = call_patiently(make_state_dir);
    if (result == -ETIMEDOUT)
        return rfs_fail(error, RFS_IO, ETIMEDOUT,
                        "the state directory %s does not answer; mend its disk and restart", path);
    if (result)
        return rfs_fail_errno(error, RFS_IO, -result, "cannot use the state directory %s", path);
    config->state_dir = memcpy(config->state_dir_buffer, call.resolved, sizeof(call.resolved));
    return 0;
}

/* One that was asked for must be usable. But one that hangs is no mistake, and stops no server. */
static int choose_state_dir(struct rfs_server_config *config, struct rfs_error *error)
{
    const char *given = config->settings.state_dir;
    char path[PATH_MAX];

    default_state_dir(path);
    if (open_state_dir(config, given ? given : path, error) == 0)
        return 0;
    if (given && error->code != ETIMEDOUT)
        return -error->code;
    rfs_log("digests will not outlive this process: %s", error->message);
    return 0;
}

int rfs_server_config_load(struct rfs_server_config *config, struct rfs_error *error)
{
    const struct rfs_server_settings *settings = &config->settings;
    struct rfs_setup setup = { 0 };

    if (rfs_setup_read(&setup, config->argument_count, config->arguments, error)) {
        rfs_setup_free(&setup);
        return -error->code;
    }
    config->first_settings = setup.settings;
    config->settings = setup.settings;
    config->keyring = setup.keyring;
    config->exports = setup.exports;
    config->listen =
        (struct rfs_listener_settings){ .devices = settings->devices, .ucx = settings->ucx };
    for (size_t i = 0; i < settings->listen.count; i++) {
        if (add_addresses(&config->listen, settings->listen.values[i], error))
            return -error->code;
    }
    if (check_trust(&config->listen, settings, error))
        return -error->code;
    return choose_state_dir(config, error);
}

int rfs_server_config_check(const struct rfs_server_config *config, const struct rfs_setup *setup,
                            struct rfs_error *error)
{
    if (check_trust(&config->listen, &setup->settings, error))
        return -error->code;
    if (!config->state_dir)
        return 0;
    return rfs_exports_check_apart(&setup->exports, config->state_dir, config->state_dir, error);
}

void rfs_server_config_apply(struct rfs_server_config *config, struct rfs_setup *setup)
{
    const struct rfs_server_settings next = setup->settings;

    setup->settings = config->reloaded_settings;
    config->reloaded_settings = next;
    config->settings.key_files = next.key_files;
    config->settings.insecure = next.insecure;
    config->settings.max_sessions = next.max_sessions;
    config->keyring = setup->keyring;
    rfs_exports_replace(&config->exports, &setup->exports);
}
