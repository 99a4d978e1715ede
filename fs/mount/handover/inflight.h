/* The memory that a supervisor shares with its workers: the kernel's unanswered requests, and a
 * few facts about the mount.
 *
 * A request is read from /dev/fuse straight into this memory, and stays until it is answered. So
 * whenever its reader is killed the next one finds it, and the kernel need not send it again.
 *
 * Threads: one thread of one process at a time: the worker's loop, or with no worker the
 * supervisor. The layout is part of the handover protocol, and changes only with its version.
 */
#ifndef RFS_FS_MOUNT_HANDOVER_INFLIGHT_H
#define RFS_FS_MOUNT_HANDOVER_INFLIGHT_H

#include "common/basics.h"

#include <linux/fuse.h>
#include <stdatomic.h>
#include <sys/types.h>

#define RFS_INBOX_SLOTS 16384
/* The kernel wants room for its largest WRITE, even on a read-only mount. */
#define RFS_INBOX_LANDING_SIZE (4 * RFS_MIB + 4 * RFS_KIB)

struct rfs_slot {
    _Atomic uint64_t arrived_us; /* 0 while the slot is free */
    struct fuse_in_header header;
    uint8_t body[336]; /* cut short if the header's length says more */
};

struct rfs_shared {
    /* Fixed when it is mounted. */
    uint64_t device_number;
    uint64_t pid_namespace; /* the one that callers' pids are given in */
    uint64_t read_ahead;    /* bytes, as the kernel has it */
    /* The workers'. */
    uint64_t generation; /* how many have been given the mount */
    uint64_t restarts;
    uint64_t upgrades;
    uint64_t last_node_id;
    uint64_t ledger_format; /* 0 until there is a ledger */
    _Atomic uint64_t journal_head;
    _Atomic uint64_t slots_touched;
    uint64_t spare[22];

    struct rfs_slot init; /* INIT, which every worker must show to libfuse */
    struct rfs_slot slots[RFS_INBOX_SLOTS];
    struct fuse_in_header landing; /* its length is 0 unless it holds a request */
    uint8_t landing_body[RFS_INBOX_LANDING_SIZE];
};

struct rfs_inbox {
    struct rfs_shared *shared; /* NULL while closed */
    int device;
    size_t first_free; /* no slot below it is free */
    bool sees_callers;
};

/* Makes the memory for a new mount. Returns its descriptor or -errno. */
int rfs_inbox_create(void);
/* Borrows both descriptors. */
int rfs_inbox_open(struct rfs_inbox *inbox, int memory, int device);
void rfs_inbox_close(struct rfs_inbox *inbox);

/* Begins a turn as the reader. Afterwards the slots hold just what the kernel still waits for,
 * and what was kept for a later reader. */
void rfs_inbox_recover(struct rfs_inbox *inbox);

/* Reads one request into `landing`, and sets *slot to its lasting copy, or to NULL if it takes no
 * answer or is INIT. Returns -EAGAIN if there is none, -ENOBUFS while every slot is taken, and
 * -ENODEV once the mount is gone. */
int rfs_inbox_receive(struct rfs_inbox *inbox, struct rfs_slot **slot);
/* Keeps the FORGETs in `landing` for a later reader, while there is plenty of room. */
void rfs_inbox_keep_forgets(struct rfs_inbox *inbox);
/* The request in `landing` has been dealt with. */
void rfs_inbox_clear_landing(struct rfs_inbox *inbox);

/* The taken slot after `slot`, or the first for NULL; NULL at the end. */
struct rfs_slot *rfs_inbox_next(struct rfs_inbox *inbox, const struct rfs_slot *slot);
void rfs_inbox_free(struct rfs_inbox *inbox, struct rfs_slot *slot);
/* Answers without libfuse, with a positive errno or else with the body, and frees the slot. */
void rfs_inbox_answer(struct rfs_inbox *inbox, struct rfs_slot *slot, int code, void *body,
                      size_t size);
/* Answers a release with success, and keeps it for a later reader while there is plenty of room. */
void rfs_inbox_acknowledge(struct rfs_inbox *inbox, struct rfs_slot *slot);

static inline bool rfs_is_forget(const struct fuse_in_header *header)
{
    return header->opcode == FUSE_FORGET || header->opcode == FUSE_BATCH_FORGET;
}

/* This process's pid namespace; 0 if that is not known. */
uint64_t rfs_pid_namespace(void);
/* Whether the thread behind a request is known to have been killed. */
bool rfs_inbox_caller_killed(const struct rfs_inbox *inbox, pid_t thread);

#endif
