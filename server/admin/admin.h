/* The server's control socket and metrics exporter.
 *
 * Threads:  the loop's thread only.
 * Lifetime: as long as the process.
 */
#ifndef RFS_SERVER_ADMIN_ADMIN_H
#define RFS_SERVER_ADMIN_ADMIN_H

#include "common/admin/exporter.h"
#include "server/admin/drain.h"
#include "server/admin/reload.h"

struct rfs_admin {
    /* The owner sets these, and zeroes the rest. */
    struct rfs_server_config *config;
    const struct rfs_session_context *context;
    struct rfs_sessions *sessions;
    struct rfs_local_files *files;
    struct rfs_relays *relays;

    struct rfs_control *control;     /* NULL if there is no control socket */
    struct rfs_exporter *exporter;   /* NULL unless the settings ask for metrics */
    struct rfs_workqueue *workqueue; /* for commands that touch the disk */
    struct rfs_reloader reloader;
    struct rfs_drainer drainer;
    uint64_t started_us;
};

/* The sessions and the listener must be ready by the loop's next turn. Reloads run on
 * `setup_workqueue`, which needs RFS_MAX_RELOADS threads. */
int rfs_admin_start(struct rfs_admin *admin, struct rfs_workqueue *setup_workqueue,
                    struct rfs_error *error);

/* The rest is for this folder. */

/* stats.c: the answers to "stats" and "activity". */
json_t *rfs_admin_stats(const struct rfs_admin *admin);
json_t *rfs_admin_activity(const struct rfs_admin *admin);
/* traffic.c: adds "models", "hosts" and "keys" to the stats. */
void rfs_admin_add_traffic(const struct rfs_admin *admin, json_t *stats);
/* The place of the session's key among the server's, from 1; 0 if it is none of them. */
size_t rfs_admin_key_place(const struct rfs_client_session *session);
/* metrics.c: which of those stats Prometheus gets. */
extern const struct rfs_metric rfs_server_metrics[];
/* prepare.c: the "prepare" command, whose context is the struct rfs_admin. */
void rfs_admin_prepare(void *admin, struct rfs_control_call *call, json_t *request);

#endif
