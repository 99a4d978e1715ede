/* Drains the server: tells its clients to move to other servers, and waits for their reports.
 *
 * A draining server answers every request as before. Only its clients know what else they have, so
 * they decide whether they can do without it.
 *
 * Threads:  the loop's thread only.
 * Lifetime: as long as the process.
 */
#ifndef RFS_SERVER_ADMIN_DRAIN_H
#define RFS_SERVER_ADMIN_DRAIN_H

#include "common/admin/control.h"
#include "server/session/sessions.h"

struct rfs_drainer {
    struct rfs_sessions *sessions;
    struct rfs_list waiters;
    bool drained;     /* a drain has succeeded, so a later one that fails does not end it */
    bool awaits_exit; /* rfs_drainer_prepare_exit is among the waiters */
    uint64_t last_number;
    struct rfs_timer check;
};

void rfs_drainer_init(struct rfs_drainer *drainer, struct rfs_sessions *sessions);

/* The "drain" command. */
void rfs_drainer_run(struct rfs_drainer *drainer, struct rfs_control_call *call, json_t *request);
/* A forced drain, which turns the loop until the clients have moved, `timeout_us` has passed or
 * *stop is set. */
void rfs_drainer_prepare_exit(struct rfs_drainer *drainer, uint64_t timeout_us, const bool *stop);

json_t *rfs_drainer_stats(const struct rfs_drainer *drainer);

#endif
