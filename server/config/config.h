/* The configuration that is in force: settings, keys, exports, addresses and the state directory.
 *
 * Threads:  the loop's thread only once it is loaded, but for the fields that never change.
 * Lifetime: as long as the process.
 */
#ifndef RFS_SERVER_CONFIG_CONFIG_H
#define RFS_SERVER_CONFIG_CONFIG_H

#include "server/config/setup.h"
#include "transport/server/listener.h"

struct rfs_server_config {
    /* These never change, so any thread may read them. */
    int argument_count;
    char *const *arguments;
    struct rfs_server_settings first_settings;
    struct rfs_listener_settings listen; /* without a gate or callbacks */

    const char *state_dir; /* NULL until one can be used; state_setup.h sets it */

    /* A reload changes these. */
    struct rfs_server_settings settings;
    struct rfs_server_settings reloaded_settings; /* own the texts that the last reload set */
    struct rfs_keyring keyring;
    struct rfs_exports exports;
};

/* The options that a reload changes. It also changes the directories, which are not options. */
#define RFS_RELOADED_OPTIONS "key-file,insecure,max-sessions,relay,relay-options"

/* Call it once the arguments are set. It may wait for a disk or a name server, and suits any
 * thread. It does not start the exports. After a failure the process is expected to end. */
int rfs_server_config_load(struct rfs_server_config *config, struct rfs_error *error);

/* Fails if the setup would let other machines in without a key or consent, or would export the
 * state directory. */
int rfs_server_config_check(const struct rfs_server_config *config, const struct rfs_setup *setup,
                            struct rfs_error *error);
/* Puts a checked setup, whose exports are started, in force. The setup is left with what it
 * replaced, for the caller to free. */
void rfs_server_config_apply(struct rfs_server_config *config, struct rfs_setup *setup);

#endif
