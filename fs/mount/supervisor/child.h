/* A process that the supervisor talks to: a worker that it has started, or a worker or new
 * supervisor that has connected to the handover socket.
 *
 * Threads: the supervisor's only one.
 */
#ifndef RFS_FS_MOUNT_SUPERVISOR_CHILD_H
#define RFS_FS_MOUNT_SUPERVISOR_CHILD_H

#include "fs/mount/handover/handover.h"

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
    /* The process has closed its socket and, if it is our own, has been reaped. `child` is freed
     * after this call. */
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

    /* The supervisor sets these. `program` is closed with the child. */
    enum { RFS_NEW, RFS_TRYING, RFS_READY, RFS_STARTING, RFS_SERVING, RFS_LEAVING } state;
    enum rfs_start_reason start_reason;
    uint64_t serving_since_us;
    int program;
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
/* Frees the child with no callback, and leaves the process alone. */
void rfs_child_destroy(struct rfs_child *child);

/* On SIGCHLD. */
void rfs_children_reap(struct rfs_children *children);

#endif
