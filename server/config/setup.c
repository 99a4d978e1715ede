#include "server/config/setup.h"

#include "common/log.h"
#include "server/config/parse.h"
#include "server/relay/relay.h"
#include "transport/proto/key_reader.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define KEY_TIMEOUT_US (2 * RFS_SECOND)

static int read_key_again(struct rfs_setup *setup, size_t index,
                          const struct rfs_running_keys *running, struct rfs_error *error)
{
    const char *path = setup->settings.key_files.values[index];
    struct rfs_secret *key = &setup->keyring.keys[index];
    int result = rfs_key_load_within(path, KEY_TIMEOUT_US, true, key, error);

    for (size_t i = 0; result == -ETIMEDOUT && i < running->keyring.count; i++) {
        if (strcmp(running->paths[i], path) != 0)
            continue;
        rfs_log("keeping the key that was read before: %s", error->message);
        *key = running->keyring.keys[i];
        setup->key_is_unchecked[index] = true;
        return 0;
    }
    return result;
}

/* `running` is NULL at the start. */
static int read_keys(struct rfs_setup *setup, const struct rfs_running_keys *running,
                     struct rfs_error *error)
{
    const struct rfs_option_list *files = &setup->settings.key_files;
    struct rfs_keyring *keyring = &setup->keyring;

    if (files->count > RFS_COUNT_OF(keyring->keys))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "key-file is given %zu times; a server takes one key or two", files->count);
    for (keyring->count = 0; keyring->count < files->count; keyring->count++) {
        size_t i = keyring->count;

        if (running ? read_key_again(setup, i, running, error)
                    : rfs_key_load(files->values[i], &keyring->keys[i], error))
            return -error->code;
    }
    return 0;
}

/* In a key rotation, whoever holds the old key could read the new one from the export. */
static void warn_of_exported_key(const struct rfs_exports *exports, const char *path)
{
    char resolved[PATH_MAX];
    const struct rfs_export *export =
        realpath(path, resolved) ? rfs_exports_holding(exports, resolved) : NULL;

    if (export)
        rfs_log("warning: the key file %s is inside the export %s, where mounts can read it; "
                "move it out",
                path, export->name);
}

static int read_keys_and_exports(struct rfs_setup *setup, const struct rfs_exports *kept,
                                 const struct rfs_running_keys *running, struct rfs_error *error)
{
    const struct rfs_server_settings *settings = &setup->settings;

    if (rfs_auth_start(error) || read_keys(setup, running, error) ||
        rfs_exports_open(&setup->exports, settings->exports, settings->export_count,
                         settings->typed_export_count, kept, error))
        return -error->code;
    for (size_t i = 0; i < settings->relays.count; i++) {
        if (rfs_relay_add(&setup->exports, settings->relays.values[i], settings->relay_options,
                          error))
            return -error->code;
    }
    for (size_t i = 0; i < settings->key_files.count; i++) {
        if (!setup->key_is_unchecked[i])
            warn_of_exported_key(&setup->exports, settings->key_files.values[i]);
    }
    return 0;
}

int rfs_setup_read(struct rfs_setup *setup, int count, char *const *arguments,
                   struct rfs_error *error)
{
    if (rfs_server_settings_parse(&setup->settings, count, arguments, error))
        return -error->code;
    return read_keys_and_exports(setup, NULL, NULL, error);
}

/* A pipe has nothing to give a second time, and a FIFO may wait for ever. */
static int check_rereadable(const char *path, struct rfs_error *error)
{
    struct stat status;

    if (!path || stat(path, &status) || S_ISREG(status.st_mode))
        return 0;
    return rfs_fail(error, RFS_REQUEST, ESPIPE,
                    "%s is not a regular file, so it cannot be read again", path);
}

int rfs_setup_read_again(struct rfs_setup *setup, int count, char *const *arguments,
                         const char *config, const struct rfs_exports *kept,
                         const struct rfs_running_keys *running, struct rfs_error *error)
{
    if (check_rereadable(config, error) ||
        rfs_server_settings_parse(&setup->settings, count, arguments, error))
        return -error->code;
    return read_keys_and_exports(setup, kept, running, error);
}

void rfs_setup_free(struct rfs_setup *setup)
{
    rfs_exports_free(&setup->exports);
    rfs_server_settings_free(&setup->settings);
    sodium_memzero(&setup->keyring, sizeof(setup->keyring));
}
