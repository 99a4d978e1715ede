/* The export server: what its parts share. It runs on one loop, and lasts as long as the process.
 */
#ifndef RFS_SERVER_SERVER_H
#define RFS_SERVER_SERVER_H

#include "common/control.h"
#include "server/digester.h"
#include "server/lease.h"
#include "server/settings.h"
#include "transport/channel.h"

struct rfs_server {
    struct rfs_server_settings settings;
    struct rfs_loop *loop;
    struct rfs_hash identity; /* the same after a restart */
    struct rfs_keyring keyring;
    struct rfs_exports exports;
    struct rfs_memory memory;
    struct rfs_gate gate;
    struct rfs_listener *listener;
    struct rfs_versions versions;
    size_t most_open_files;
    struct rfs_digester *digester;
    struct rfs_lessor lessor;
    struct rfs_control *control;
    struct rfs_crew *admin_crew; /* for commands that touch the disk */
    char state_dir[PATH_MAX];

    struct rfs_table sessions;
    struct rfs_list session_list; /* oldest first */
    struct rfs_list strangers;    /* connections without a session, oldest first */
    size_t stranger_count;
    size_t link_count;
    struct rfs_timer sweep;
};

/* `settings` and `loop` are set. After a failure the process is expected to end. */
int rfs_server_start(struct rfs_server *server, struct rfs_error *error);

/* The control socket's commands; their context is the server. */
extern const struct rfs_control_command rfs_server_commands[];
void rfs_server_prepare(void *server, struct rfs_control_call *call, json_t *request);

#endif
