/* What a server reads from its disks at the start, and again for each reload. */
#ifndef RFS_SERVER_CONFIG_SETUP_H
#define RFS_SERVER_CONFIG_SETUP_H

#include "server/backend/exports.h"
#include "server/config/settings.h"
#include "transport/proto/channel.h"

/* The keys in force, and the files that they came from. */
struct rfs_running_keys {
    struct rfs_keyring keyring;
    char paths[2][PATH_MAX];
};

struct rfs_setup {
    struct rfs_server_settings settings;
    struct rfs_keyring keyring;
    bool key_is_unchecked[2];   /* its file did not answer, so it is the running key */
    struct rfs_exports exports; /* not started, but for those that were kept */
};

/* Reads the command line, which it borrows, then the config file, the keys and the exports.
 * Blocks, and suits any thread. The setup starts zeroed, and is to be freed after a failure too. */
int rfs_setup_read(struct rfs_setup *setup, int count, char *const *arguments,
                   struct rfs_error *error);
/* The same for a reload. `config` is the command line's, and `kept` is as for rfs_exports_open. A
 * key file that does not answer keeps the key that it gave before. */
int rfs_setup_read_again(struct rfs_setup *setup, int count, char *const *arguments,
                         const char *config, const struct rfs_exports *kept,
                         const struct rfs_running_keys *running, struct rfs_error *error);
void rfs_setup_free(struct rfs_setup *setup);

#endif
