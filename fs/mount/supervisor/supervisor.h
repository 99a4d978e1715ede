/* The supervisor: the process that holds a mount while workers come and go. It has one thread
 * besides the log's, talks to no server, and is woken by one request at most between two checks.
 *
 * It holds the mount state (handover/mount_state.h): /dev/fuse, the inflight table with the
 * kernel's unanswered requests, and the state log with what the kernel has open. The last two are
 * shared memory, which the worker keeps up to date. So when a worker dies, nothing needs saving,
 * and its readers only wait. At most one worker has the mount state; the next is the candidate.
 *
 * How a worker is restarted, with paths from fs/mount:
 *
 *  1. supervisor/child.c reaps the dead worker, and supervisor/supervisor.c passes the event on.
 *     supervisor/watchdog.c kills a worker that is stopped or stuck, and abandons one that cannot
 *     be reaped.
 *  2. supervisor/respawn.c starts the restart timer, with a backoff after repeated failures. Until
 *     step 5, supervisor/standby.c reads new requests into the inflight table
 *     (handover/inflight.c), and fails those that wait longer than the `timeout` option.
 *  3. supervisor/child.c runs the program that last served. There, main.c calls worker.c.
 *  4. worker.c sends HELLO (handover/handover.h has the messages; supervisor_conn.c receives them).
 *     It is answered with TRY, creates its client, and sends READY.
 *  5. supervisor/respawn.c stops the standby, and sends SERVE with the mount state's descriptors.
 *  6. fuse/session.c shows the saved INIT to libfuse. recovery/restore.c replays the state log into
 *     the client, and fuse/handle.c reopens the kernel's handles.
 *  7. worker.c reconnects to the servers. fuse/session.c dispatches the requests in the inflight
 *     table again, and then reads new ones. worker.c sends SERVING.
 *
 * An upgrade does steps 3 and 4 with the installed program while the old worker still serves. That
 * one is then sent QUIT, and step 5 follows its exit. In a takeover the supervisor itself is
 * replaced: see supervisor/ownership.c.
 */
#ifndef RFS_FS_MOUNT_SUPERVISOR_SUPERVISOR_H
#define RFS_FS_MOUNT_SUPERVISOR_SUPERVISOR_H

#include "common/event/signals.h"
#include "common/process.h"
#include "fs/mount/handover/mount_state.h"
#include "fs/mount/supervisor/child.h"
#include "fs/mount/supervisor/standby.h"
#include "fs/mount/supervisor/watchdog.h"

struct rfs_supervisor {
    const struct rfs_mount_settings *settings;
    const struct rfs_command_line *command;
    struct rfs_loop *loop;
    struct rfs_signals signals;
    struct rfs_mount_state state;
    struct rfs_standby standby;
    struct rfs_watchdog watchdog;
    struct rfs_children children;

    /* respawn.c; ownership.c also adopts and ends workers. */
    struct rfs_child *worker;       /* the one that has the mount state; or NULL */
    struct rfs_child *candidate;    /* the one that is to have it next; or NULL */
    int program;                    /* the executable of the last worker that served; or -1 */
    int former_program;             /* the one before an upgrade; or -1 */
    int upgrade_caller;             /* the control connection that asked for an upgrade; or -1 */
    bool worker_has_upgrade_caller; /* so a refusal goes through that worker */
    bool upgrade_postponed;         /* until a worker serves again */
    bool established;               /* the mount has had a worker, here or before a takeover */
    unsigned failures;              /* in a row */
    struct rfs_timer restart;

    /* ownership.c */
    int ready_fd;     /* for the command that waits in the foreground; or -1 */
    bool announced;   /* readiness has been reported */
    bool taking_over; /* another process has the mount, and has not been asked for it yet */
    bool ending;
    bool retired; /* another supervisor has taken the mount over */
    bool failed;
    struct rfs_error error;
};

/* Runs until the mount ends or is taken over. */
int rfs_supervise(const struct rfs_mount_settings *settings, const struct rfs_command_line *command,
                  struct rfs_error *error);

#endif
