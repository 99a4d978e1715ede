/* Looks for silence while anything is being fetched, and then has every path tried at once.
 *
 * Paths fail together: a dead rail takes links and control connections to every server. Left
 * alone, each would be found out only when a read moved to it, one deadline after another.
 */
#ifndef RFS_FS_CLIENT_REPLICA_PATH_PROBE_H
#define RFS_FS_CLIENT_REPLICA_PATH_PROBE_H

#include "fs/client/client.h"

/* Call when a fetch goes to the network. It ends by itself, or when `path_probe_timer` is stopped.
 */
void rfs_path_probe_start(struct rfs_client *client);

#endif
