/* The process that holds a mount while workers come and go. It has one thread, talks to no server,
 * and is not woken by the kernel's requests.
 *
 * At most one worker has the mount state. The next is a candidate until it has passed its trial and
 * the last has gone.
 */
#ifndef RFS_FS_MOUNT_SUPERVISOR_SUPERVISOR_H
#define RFS_FS_MOUNT_SUPERVISOR_SUPERVISOR_H

#include "common/process.h"
#include "fs/mount/handover/mount_state.h"
#include "fs/mount/supervisor/child.h"
#include "fs/mount/supervisor/standby.h"

struct rfs_supervisor {
    const struct rfs_mount_settings *settings;
    const struct rfs_command_line *command;
    struct rfs_loop *loop;
    struct rfs_signals signals;
    struct rfs_mount_state state;
    struct rfs_standby standby;
    struct rfs_children children;
    int ready_fd;   /* for the command that waits in the foreground; or -1 */
    bool announced; /* that it is ready */
    bool new_owner; /* another process answers for the mount point */

    /* succession.c */
    struct rfs_child *worker;
    struct rfs_child *candidate;
    int program;                  /* that of the last worker that served; or -1 */
    int former_program;           /* the one before an upgrade; or -1 */
    int upgrade_caller;           /* a control connection; or -1 */
    bool upgrade_caller_is_heard; /* the worker that has it is still there */
    bool established;             /* the mount has had a worker, here or before a takeover */
    unsigned failures;            /* in a row */
    struct rfs_timer restart;

    bool ending;
    bool retired; /* the mount is another's now */
    bool failed;
    struct rfs_error error;
};

/* Runs until the mount ends or is taken over. */
int rfs_supervise(const struct rfs_mount_settings *settings, const struct rfs_command_line *command,
                  struct rfs_error *error);

/* Inherits the mount, or else makes it. */
int rfs_supervisor_obtain_mount_state(struct rfs_supervisor *supervisor, struct rfs_error *error);
void rfs_supervisor_announce(struct rfs_supervisor *supervisor);
/* Unmounts, and ends once the workers have. `error` may be NULL. */
void rfs_supervisor_end(struct rfs_supervisor *supervisor, const struct rfs_error *error);

/* The rest is succession.c. */

void rfs_respawn_init(struct rfs_supervisor *supervisor);
void rfs_respawn_finish(struct rfs_supervisor *supervisor);
/* Starts whatever the mount lacks: a worker, or someone to look after its readers. */
void rfs_respawn_reconcile(struct rfs_supervisor *supervisor);
/* Takes the connection of a worker that is serving. */
void rfs_respawn_adopt(struct rfs_supervisor *supervisor, int fd);
/* Takes `caller`, which may be -1. */
void rfs_respawn_upgrade(struct rfs_supervisor *supervisor, int caller);
void rfs_respawn_handle_msg(struct rfs_supervisor *supervisor, struct rfs_child *child,
                            struct rfs_handover_msg *msg);
void rfs_respawn_overdue(struct rfs_supervisor *supervisor, struct rfs_child *child);
void rfs_respawn_gone(struct rfs_supervisor *supervisor, struct rfs_child *child);

#endif
