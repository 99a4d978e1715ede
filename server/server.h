/* The export server: what its parts share. It runs on one loop, and lasts as long as the process.
 */
#ifndef RFS_SERVER_SERVER_H
#define RFS_SERVER_SERVER_H

#include "common/admin/control.h"
#include "common/admin/exporter.h"
#include "common/event/conn_limit.h"
#include "server/backend/digester.h"
#include "server/lease/lease.h"
#include "server/config/setup.h"

/* Under way at once, each on a thread that a disk may hold up. */
#define RFS_MAX_RELOADS 16

struct rfs_reloads {
    struct rfs_workqueue *workqueue;
    struct rfs_server_settings settings; /* the last one's, which hold the texts of what it set */
    uint64_t started;
    uint64_t in_force; /* counts as `started` does */
    json_t *outcome;   /* the reply to that one */
    uint64_t done;
    uint64_t failed;
    unsigned under_way;
    struct rfs_error last_error; /* its code is 0 unless the last one failed */
};

struct rfs_server {
    int argument_count;
    char *const *arguments;
    struct rfs_server_settings first_settings; /* never change, so any thread may read them */
    struct rfs_server_settings settings;       /* in force */
    struct rfs_reloads reloads;
    struct rfs_listener_settings doors;
    struct rfs_loop *loop;
    struct rfs_hash identity; /* the same after a restart */
    struct rfs_keyring keyring;
    struct rfs_exports exports;
    struct rfs_memory memory;
    struct rfs_gate gate;
    struct rfs_listener *listener;
    struct rfs_versions versions;
    size_t max_open_files;
    struct rfs_digester *digester;
    struct rfs_lease_manager lease_manager;
    struct rfs_control *control;
    struct rfs_exporter *exporter;
    uint64_t started_us;
    struct rfs_workqueue *admin_workqueue; /* for commands that touch the disk */
    char state_dir[PATH_MAX];

    struct rfs_table sessions;
    struct rfs_list session_list;        /* oldest first, with the dismissed ones */
    struct rfs_conn_limit pending_conns; /* control connections without a session */
    size_t link_count;
    struct rfs_timer sweep;
};

/* First, once the arguments are set: all that may wait for a disk or a name server. Suits any
 * thread. After a failure of either the process is expected to end. */
int rfs_server_load(struct rfs_server *server, struct rfs_error *error);
/* Then, once `loop` and the reloads' workqueue are set. */
int rfs_server_start(struct rfs_server *server, struct rfs_error *error);

/* Fails if these settings would let other machines in without a key or consent. */
int rfs_server_check_trust(const struct rfs_server *server,
                           const struct rfs_server_settings *settings, struct rfs_error *error);

/* metrics.c. Starts the exporter, if the settings ask for one. */
int rfs_server_start_metrics(struct rfs_server *server, struct rfs_error *error);

/* The control socket's commands; their context is the server. */
extern const struct rfs_control_command rfs_server_commands[];
json_t *rfs_server_stats(const struct rfs_server *server);
void rfs_server_prepare(void *server, struct rfs_control_call *call, json_t *request);
/* `call` is NULL for a signal. */
void rfs_server_reload(void *context, struct rfs_control_call *call, json_t *request);
json_t *rfs_server_reload_stats(const struct rfs_server *server);

#endif
