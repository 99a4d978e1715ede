/* A worker's process, as two descriptors with which a supervisor in any pid namespace can examine
 * and kill it.
 *
 * Threads: the loop's only. A worker's loop is its first thread.
 */
#ifndef RFS_FS_MOUNT_HANDOVER_WORKER_PROCESS_H
#define RFS_FS_MOUNT_HANDOVER_WORKER_PROCESS_H

#include "fs/mount/handover/handover.h"

/* The name of the threads that copy large replies into the kernel. Every release has one. */
#define RFS_REPLIER_NAME "reply"

struct rfs_worker_process {
    int directory; /* its folder in /proc; or -1 */
    int kill_pipe; /* a write to it kills the process; or -1 */
};

#define RFS_NO_WORKER_PROCESS ((struct rfs_worker_process){ -1, -1 })

/* The sum over some of a worker's threads. */
struct rfs_worker_sample {
    bool dying;           /* the loop is killed or exiting, whichever threads were asked for */
    bool stopped;         /* one is, by a signal, a tracer or a cgroup's freezer */
    bool runnable;        /* one runs, or waits for a processor */
    bool uninterruptible; /* one waits for a disk, a device or memory */
    uint64_t faults;
    uint64_t processor_us;
};

/* The calling worker's own. It must never be closed, because that too would kill the worker. */
struct rfs_worker_process rfs_worker_process_self(void);
/* For workers that do not send theirs: a child of this process, or else the visible process that
 * serves from that inflight table. These have no `kill_pipe`. */
struct rfs_worker_process rfs_worker_process_of_child(pid_t pid);
struct rfs_worker_process rfs_worker_process_find(int inflight_memory);
void rfs_worker_process_close(struct rfs_worker_process *process);

/* Appends the descriptors to a message, which borrows them. */
void rfs_worker_process_attach(const struct rfs_worker_process *process,
                               struct rfs_handover_msg *msg);
/* Takes them from the message, where they begin at `first`. Does nothing if it has none. */
void rfs_worker_process_receive(struct rfs_worker_process *process, struct rfs_handover_msg *msg,
                                size_t first);

/* Samples the threads of that name, or all for NULL. False if the process cannot be seen. */
bool rfs_worker_process_sample(const struct rfs_worker_process *process, const char *name,
                               struct rfs_worker_sample *sample);
/* Returns whether there was a way to send the signal. */
bool rfs_worker_process_kill(const struct rfs_worker_process *process);
/* Whether the process, although it still exists, can never again read a request, or change the
 * inflight table or the state log. */
bool rfs_worker_process_is_fenced(const struct rfs_worker_process *process);

#endif
