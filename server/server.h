/* The export server, which owns its parts and connects them. Each folder uses only those after it:
 *
 *   admin/    the control socket, metrics and reloads
 *   session/  clients: their connections, requests and open files
 *   config/   the command line, the config file and the keys
 *   relay/    exports that show other servers' exports
 *   lease/    the registered memory that clients READ, and their leases on it
 *   backend/  what an export must offer, and the local directories that do
 *
 * Threads:  it runs on one loop. Whatever may wait for a disk goes to other threads.
 * Lifetime: as long as the process.
 */
#ifndef RFS_SERVER_SERVER_H
#define RFS_SERVER_SERVER_H

#include "server/admin/admin.h"
#include "server/config/state_setup.h"
#include "server/session/sessions.h"

struct rfs_server {
    struct rfs_loop *loop;
    struct rfs_workqueue *setup_workqueue; /* reads the configuration, at the start and to reload */
    struct rfs_server_config config;
    struct rfs_state_setup state_setup;
    struct rfs_disks disks;
    struct rfs_versions versions;
    struct rfs_local_files files;
    struct rfs_memory memory;
    struct rfs_relays relays;
    struct rfs_lease_manager lease_manager;
    struct rfs_session_context context;
    struct rfs_sessions sessions;
    struct rfs_admin admin;
};

/* Call it once `loop` and `setup_workqueue` are set and `config` is loaded. After a failure the
 * process is expected to end. */
int rfs_server_start(struct rfs_server *server, struct rfs_error *error);

#endif
