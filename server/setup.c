#include "server/setup.h"

#include <errno.h>
#include <sodium.h>

static int read_keys(struct rfs_setup *setup, struct rfs_error *error)
{
    const struct rfs_option_list *files = &setup->settings.key_files;
    struct rfs_keyring *keyring = &setup->keyring;

    if (files->count > RFS_COUNT_OF(keyring->keys))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "key-file is given %zu times; a server takes one key or two", files->count);
    for (keyring->count = 0; keyring->count < files->count; keyring->count++) {
        if (rfs_key_load(files->values[keyring->count], &keyring->keys[keyring->count], error))
            return -error->code;
    }
    return 0;
}

int rfs_setup_read(struct rfs_setup *setup, int count, char *const *arguments,
                   struct rfs_error *error)
{
    const struct rfs_server_settings *settings = &setup->settings;

    if (rfs_server_settings_parse(&setup->settings, count, arguments, error) ||
        rfs_auth_start(error) || read_keys(setup, error))
        return -error->code;
    return rfs_exports_open(&setup->exports, settings->exports, settings->export_count,
                            settings->typed_export_count, error);
}

void rfs_setup_free(struct rfs_setup *setup)
{
    rfs_exports_free(&setup->exports);
    rfs_server_settings_free(&setup->settings);
    sodium_memzero(&setup->keyring, sizeof(setup->keyring));
}
