/* The process that serves a mount: it gets the mount state from a supervisor, and may leave it to
 * another worker at any moment.
 *
 * If the supervisor dies it serves on, and waits at the handover socket for a new one.
 * Threads: the loop's only.
 */
#ifndef RFS_FS_MOUNT_WORKER_H
#define RFS_FS_MOUNT_WORKER_H

#include "common/process.h"
#include "fs/mount/fuse/mount.h"

struct rfs_worker {
    struct rfs_mount mount;
    struct rfs_watch supervisor; /* not active while there is none */
    bool is_child;               /* started by a supervisor, not by a user */
    uint32_t supervisor_pid;
    struct rfs_signals signals;
    struct rfs_control_call *upgrade;
    struct rfs_timer listening;
};

/* The socket to the supervisor that started this process as its worker; or -1. */
int rfs_worker_inherited_socket(void);

/* Runs until the mount ends or another worker is to have it. */
int rfs_worker_run(const struct rfs_mount_settings *settings, struct rfs_error *error);

/* The rest is liaison.c. */

/* Takes the connection, and acts on the supervisor's messages from the loop. */
int rfs_supervisor_conn_start(struct rfs_worker *worker, int fd);
/* Blocks until a message of that kind comes. Returns -ECANCELED, with `error` not set, if the
 * worker is to stop. */
int rfs_supervisor_conn_await(struct rfs_worker *worker, enum rfs_handover_msg_kind kind,
                              struct rfs_handover_msg *msg, struct rfs_error *error);
void rfs_supervisor_conn_handle_signal(struct rfs_signals *signals, int number);
void rfs_supervisor_conn_stop(struct rfs_worker *worker);

/* The control command, and its part of the stats. */
void rfs_command_upgrade(void *context, struct rfs_control_call *call, json_t *request);
/* Has the supervisor hold the mount state's tmpfs too, so that resident files outlive this worker.
 */
void rfs_supervisor_conn_share_tmpfs(struct rfs_mount *mount);
void rfs_supervisor_conn_add_stats(struct rfs_mount *mount, json_t *stats);

#endif
