/* Parses the server's command line and its --config file. The file is a JSON object with the flags'
 * names, "exports" and "version". A flag overrides the file.
 */
#ifndef RFS_SERVER_CONFIG_PARSE_H
#define RFS_SERVER_CONFIG_PARSE_H

#include "server/config/settings.h"

/* Borrows the arguments' texts, and reads the config file, so it blocks. The settings start zeroed,
 * and are to be freed after a failure too. */
int rfs_server_settings_parse(struct rfs_server_settings *settings, int count,
                              char *const *arguments, struct rfs_error *error);

#endif
