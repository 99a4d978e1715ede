/* The memory that a supervisor shares with its workers: the kernel's unanswered requests, and a
 * few facts about the mount.
 *
 * A request is read from /dev/fuse straight into this memory, and stays until it is answered. So
 * whenever its reader is killed the next one finds it, and the kernel need not send it again.
 *
 * Threads: one thread of one process at a time: the worker's loop, or with no worker the
 * supervisor. Only rfs_inflight_peek and rfs_inflight_refuse are safe beside that one. The layout
 * is part of the handover protocol, and changes only with its version.
 */
#ifndef RFS_FS_MOUNT_HANDOVER_INFLIGHT_H
#define RFS_FS_MOUNT_HANDOVER_INFLIGHT_H

#include "common/basics.h"
#include "transport/proto/auth.h"

#include <linux/fuse.h>
#include <stdatomic.h>
#include <sys/types.h>

#define RFS_INFLIGHT_ENTRIES 16384
/* The kernel wants room for its largest WRITE, even on a read-only mount. */
#define RFS_RX_BUFFER_SIZE (4 * RFS_MIB + 4 * RFS_KIB)

struct rfs_inflight_entry {
    _Atomic uint64_t arrived_us; /* 0 while the entry is free */
    struct fuse_in_header header;
    uint8_t body[336]; /* cut short if the header's length says more */
};

struct rfs_shared_memory {
    /* Fixed when it is mounted. */
    uint64_t device_number;
    uint64_t pid_namespace; /* the one that callers' pids are given in */
    /* Bytes, as the kernel had it when a supervisor or a worker last set it. */
    uint64_t read_ahead;
    /* Written by the workers. */
    uint64_t generation; /* how many have been given the mount */
    uint64_t restarts;
    uint64_t upgrades;
    uint64_t last_node_id;
    uint64_t state_log_format; /* 0 until there is a state log */
    _Atomic uint64_t log_head;
    _Atomic uint64_t entries_touched;
    /* A release that does not know these leaves them alone. */
    _Atomic uint64_t oldest_reply;  /* the number of the first request that repliers have; or 0 */
    _Atomic uint64_t stuck_workers; /* how many the watchdog has killed or given up on */
    uint64_t worker_lingers;        /* one that was given up on may still hold the control socket */
    struct rfs_kept_key key;
    uint64_t read_ahead_wanted; /* the last read_ahead option that was given; or 0 */
    uint64_t spare[12];

    struct rfs_inflight_entry init; /* INIT, which every worker must show to libfuse */
    struct rfs_inflight_entry entries[RFS_INFLIGHT_ENTRIES];
    struct fuse_in_header rx_buffer; /* its length is 0 unless it holds a request */
    uint8_t rx_body[RFS_RX_BUFFER_SIZE];
};

struct rfs_inflight {
    struct rfs_shared_memory *shared; /* NULL while closed */
    int device;
    size_t first_free; /* no entry below it is free */
    bool sees_callers;
};

/* Makes the memory for a new mount. Returns its descriptor or -errno. */
int rfs_inflight_create(void);
/* Borrows both descriptors. */
int rfs_inflight_open(struct rfs_inflight *inflight, int memory, int device);
void rfs_inflight_close(struct rfs_inflight *inflight);

/* Call when this process becomes the reader of /dev/fuse. Afterwards the entries hold only what the
 * kernel still waits for, and what was kept for a later reader. */
void rfs_inflight_recover(struct rfs_inflight *inflight);

/* Whether the kernel has ended the connection, as after an unmount. */
bool rfs_inflight_has_ended(const struct rfs_inflight *inflight);
/* Reads one request into `rx_buffer`, and sets *entry to its lasting copy, or to NULL if it takes
 * no answer or is INIT. Returns -EAGAIN if there is none, -ENOBUFS while every entry is taken, and
 * -ENODEV once the mount is gone. Any other error may pass, so try again later. */
int rfs_inflight_receive(struct rfs_inflight *inflight, struct rfs_inflight_entry **entry);
/* Keeps the FORGETs in `rx_buffer` for a later reader, while there is plenty of room. */
void rfs_inflight_keep_forgets(struct rfs_inflight *inflight);
/* The request in `rx_buffer` has been dealt with. */
void rfs_inflight_clear_rx_buffer(struct rfs_inflight *inflight);

/* The taken entry after `entry`, or the first for NULL; NULL at the end. */
struct rfs_inflight_entry *rfs_inflight_next(struct rfs_inflight *inflight,
                                             const struct rfs_inflight_entry *entry);
void rfs_inflight_free(struct rfs_inflight *inflight, struct rfs_inflight_entry *entry);
/* Answers without libfuse, with a positive errno or else with the body, and frees the entry. */
void rfs_inflight_answer(struct rfs_inflight *inflight, struct rfs_inflight_entry *entry, int code,
                         void *body, size_t size);
/* Answers a release with success, and keeps it for a later reader while there is plenty of room. */
void rfs_inflight_acknowledge(struct rfs_inflight *inflight, struct rfs_inflight_entry *entry);

/* Copies an entry that a worker may be changing. Returns whether the copy is a whole request. */
bool rfs_inflight_peek(struct rfs_inflight_entry *entry, struct rfs_inflight_entry *copy);
/* Fails a request and leaves the table alone. The kernel refuses the worker's own answer later. */
void rfs_inflight_refuse(const struct rfs_inflight *inflight, uint64_t unique, int code);

static inline bool rfs_is_forget(const struct fuse_in_header *header)
{
    return header->opcode == FUSE_FORGET || header->opcode == FUSE_BATCH_FORGET;
}

/* This process's pid namespace; 0 if that is not known. */
uint64_t rfs_pid_namespace(void);

#endif
