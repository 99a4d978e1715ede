#include "server/config/config.h"

#include <errno.h>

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
    return check_trust(&config->listen, settings, error);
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
    config->settings.relays = next.relays;
    config->settings.relay_options = next.relay_options;
    config->keyring = setup->keyring;
    rfs_exports_replace(&config->exports, &setup->exports);
}
