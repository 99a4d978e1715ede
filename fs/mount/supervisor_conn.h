/* A worker's connection to its supervisor. Messages and signals that tell the worker to stop set
 * the mount's `stopping`, and also its `ended` if no worker is to follow.
 *
 * If the supervisor dies, the worker goes on serving, and listens at the handover socket for a new
 * one. Threads: the loop's only.
 */
#ifndef RFS_FS_MOUNT_SUPERVISOR_CONN_H
#define RFS_FS_MOUNT_SUPERVISOR_CONN_H

#include "common/event/signals.h"
#include "common/process.h"
#include "fs/mount/fuse/mount.h"

struct rfs_supervisor_conn {
    struct rfs_mount *mount;
    bool is_child;              /* the worker was started by a supervisor, not by a user */
    bool lost_early;            /* the supervisor went before it had given the mount */
    struct rfs_watch watch;     /* not active while there is no supervisor */
    struct rfs_signals signals; /* the worker starts and stops these */
    struct rfs_worker_process self;
    struct rfs_control_call *upgrade;
    struct rfs_timer listening;
};

void rfs_supervisor_conn_init(struct rfs_supervisor_conn *conn, struct rfs_mount *mount,
                              bool is_child);
/* Takes the socket, and handles the supervisor's messages from the loop. Returns 0 or -errno. */
int rfs_supervisor_conn_start(struct rfs_supervisor_conn *conn, int fd);
void rfs_supervisor_conn_stop(struct rfs_supervisor_conn *conn);
/* Gives the supervisor the means to examine and kill this process. */
void rfs_supervisor_conn_send_process(const struct rfs_supervisor_conn *conn);

/* Blocks until a message of that kind comes. Returns -ECANCELED, with `error` not set, if the
 * worker is to stop. */
int rfs_supervisor_conn_await(struct rfs_supervisor_conn *conn, enum rfs_handover_msg_kind kind,
                              struct rfs_handover_msg *msg, struct rfs_error *error);

/* Takes a connection to the handover socket, which may be that of a new supervisor. */
void rfs_supervisor_conn_accept(struct rfs_supervisor_conn *conn, int fd);

/* Asks for an upgrade. A refusal is answered here, and a success by the supervisor. */
void rfs_supervisor_conn_upgrade(struct rfs_supervisor_conn *conn, struct rfs_control_call *call);

#endif
