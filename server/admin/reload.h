/* Reloads the configuration, on SIGHUP or the "reload" command.
 *
 * Health checks first find the exports whose disks would hold the reload up. A thread then reads
 * the new setup without touching those disks, and the loop puts all of it in force, or none of it.
 *
 * Threads:  the loop's thread only.
 * Lifetime: as long as the process.
 */
#ifndef RFS_SERVER_ADMIN_RELOAD_H
#define RFS_SERVER_ADMIN_RELOAD_H

#include "common/admin/control.h"
#include "server/backend/digester.h"
#include "server/relay/relay.h"
#include "server/session/sessions.h"

/* How many may be under way at once. Each has a thread, which a disk may hold up. */
#define RFS_MAX_RELOADS 16

struct rfs_reloader {
    /* The owner sets these, and zeroes the rest. */
    struct rfs_loop *loop;
    struct rfs_workqueue *workqueue;
    struct rfs_local_files *files;
    struct rfs_relays *relays;
    struct rfs_server_config *config;
    struct rfs_sessions *sessions;

    uint64_t started;  /* the number of the latest reload that began to read its setup */
    uint64_t in_force; /* the number of the reload whose setup is in force */
    json_t *outcome;   /* the reply to that reload */
    uint64_t done;
    uint64_t failed;
    unsigned under_way;
    struct rfs_error last_error; /* its code is 0 unless the last reload failed */
};

/* Answers `call`, now or later. For a signal it is NULL. */
void rfs_reload_start(struct rfs_reloader *reloader, struct rfs_control_call *call);
json_t *rfs_reloader_stats(const struct rfs_reloader *reloader);

#endif
