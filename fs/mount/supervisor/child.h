/* A process that the supervisor talks to: a worker that it has started, or a worker or new
 * supervisor that has connected to the handover socket.
 *
 * Threads: the supervisor's only one.
 */
#ifndef RFS_FS_MOUNT_SUPERVISOR_CHILD_H
#define RFS_FS_MOUNT_SUPERVISOR_CHILD_H

#include "fs/mount/supervisor/stall.h"

/* How to start a worker. */
struct rfs_command_line {
    char program[PATH_MAX];   /* where it is installed */
    char directory[PATH_MAX]; /* what relative paths in the arguments start from */
    char **arguments;
};

struct rfs_child;

struct rfs_children {
    struct rfs_loop *loop;
    const char *mountpoint; /* absolute */
    /* Descriptors that the callback leaves in the message are closed. */
    void (*received)(struct rfs_child *child, struct rfs_handover_msg *msg);
    /* The process has closed its socket and, if it is our own, has been reaped; or it has been
     * abandoned. `child` is freed after this call. */
    void (*gone)(struct rfs_child *child);
    void (*overdue)(struct rfs_child *child);
    struct rfs_list all;
};

struct rfs_child {
    struct rfs_children *children;
    struct rfs_list in_all;
    struct rfs_watch watch;
    struct rfs_timer deadline;
    pid_t pid;         /* 0 unless it is our own */
    int status;        /* from waitpid, if it is our own */
    char failure[500]; /* why it failed; set by the time that it is gone */
    struct rfs_worker_process process;
    bool killed; /* it has been sent SIGKILL */

    /* The supervisor sets these. `program` is closed with the child. */
    enum { RFS_NEW, RFS_TRYING, RFS_READY, RFS_STARTING, RFS_SERVING, RFS_LEAVING } state;
    enum rfs_start_reason start_reason;
    uint64_t serving_since_us;
    int program;

    /* The watchdog's. The times count from the child's last answer. */
    struct rfs_stall stall;         /* of all its threads, while its loop is silent */
    struct rfs_stall replier_stall; /* of its repliers, while one reply stays with them */
    uint64_t silent_us;
    uint64_t dying_us;
    bool searched_for; /* in /proc, as it had not sent its process */
    bool stuck;        /* it was killed for a fault of its own, which may repeat */
};

/* Takes the connection. NULL without memory. */
struct rfs_child *rfs_child_adopt(struct rfs_children *children, int fd);
/* Runs the open `program`, or with -1 the one that is installed. NULL with `error` set. */
struct rfs_child *rfs_child_spawn(struct rfs_children *children,
                                  const struct rfs_command_line *command, int program,
                                  struct rfs_error *error);

/* 0 takes the deadline away. */
void rfs_child_set_deadline(struct rfs_child *child, uint64_t duration_us);
/* Kills our own process, or disconnects any other. `gone` follows later. */
void rfs_child_terminate(struct rfs_child *child, const char *why);
/* Kills the process, whoever started it. Returns false if there is no way to. */
bool rfs_child_kill(struct rfs_child *child, const char *why);
/* Treats a process that cannot finish dying as killed and gone, and frees the child. */
void rfs_child_abandon(struct rfs_child *child);
/* Frees the child with no callback, and leaves the process alone. */
void rfs_child_destroy(struct rfs_child *child);

/* On SIGCHLD. */
void rfs_children_reap(struct rfs_children *children);

#endif
