/* A supervisor's hold on another process: a worker that it has started, or one that connected.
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
    /* Descriptors that it leaves in the message are closed. */
    void (*received)(struct rfs_child *child, struct rfs_handover_msg *msg);
    /* It has closed its socket, and a child has ended too. It is freed after this. */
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
    int status;        /* a child's, from waitpid */
    char failure[500]; /* why it failed; set by the time that it is gone */

    /* The owner's; `program` is closed with it. */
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
/* Kills a child, or else hangs up. `gone` follows later. */
void rfs_child_terminate(struct rfs_child *child, const char *why);
/* Forgets it with no callback, and leaves the process alone. */
void rfs_child_destroy(struct rfs_child *child);

/* On SIGCHLD. */
void rfs_children_reap(struct rfs_children *children);

#endif
