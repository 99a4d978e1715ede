/* The server's --config file: a JSON object with the flags' names, "exports" and "version". */
#ifndef RFS_SERVER_CONFIG_PARSE_H
#define RFS_SERVER_CONFIG_PARSE_H

#include "server/config/settings.h"

/* Sets what the file gives, and adds its exports. The settings keep the document that their texts
 * are in, after a failure too. Blocks, and suits any thread. */
int rfs_config_read(const char *path, struct rfs_server_settings *settings,
                    struct rfs_error *error);

#endif
