/* What the next worker must know: the nodes and handles that the kernel has, the nodes of resident
 * files, the bytes that each file is bound to, and the sessions. It is kept as records in a
 * journal.
 *
 * A fact is recorded before the kernel is told anything that rests on it, and withdrawn only after
 * the kernel has let go. So a crash can leave too much in the state log, but never too little. Once
 * the journal has doubled it is written afresh from what is alive. Threads: the loop's only.
 */
#ifndef RFS_FS_MOUNT_RECOVERY_STATE_LOG_H
#define RFS_FS_MOUNT_RECOVERY_STATE_LOG_H

#include "fs/client/client.h"
#include "fs/client/core/observer.h"
#include "fs/mount/recovery/journal.h"

/* A reader skips unknown records, and fields after those that it knows. Any other change is a new
 * format, and a release reads all from the oldest to its own.
 *
 * Format 2 has the records of format 1. It marks a mount that was first mounted with passthrough,
 * whose handles a release that knows only format 1 may be unable to restore. */
#define RFS_STATE_LOG_FORMAT 2
#define RFS_OLDEST_STATE_LOG_FORMAT 1

/* A record is a u8 kind, a u32 length and these fields. A node's id comes after its parent's. */
enum rfs_record_kind {
    /* see rfs_node_export */
    RFS_RECORD_NODE = 1,
    /* u64 id, u64 the kernel's look-ups, u8 whether the name still leads here */
    RFS_RECORD_STANDING = 2,
    /* see rfs_file_export */
    RFS_RECORD_FILE = 3,
    /* see rfs_extent_export */
    RFS_RECORD_EXTENT = 4,
    /* u64 number, and the entries as one reply to LIST */
    RFS_RECORD_LISTING = 5,
    /* u64 handle, u64 file's id or 0, u64 listing's number or 0, u32 backing id or 0;
     * u8, if there, whether that is a resident file's */
    RFS_RECORD_HANDLE = 6,
    /* u64 handle */
    RFS_RECORD_RELEASE = 7,
    /* see rfs_session_export */
    RFS_RECORD_SESSION = 8,
};

struct rfs_mount;
struct rfs_handle;

struct rfs_state_log {
    struct rfs_journal journal;
    struct rfs_observer observer;
    bool active;
    uint64_t last_mark;
    uint64_t stale_mark; /* a node or listing whose mark is higher is in the journal */
    size_t rewrite_at;
    struct rfs_timer rewrite;
};

/* restore.c. Gives a new client the nodes, open files and sessions that the journal has. */
int rfs_state_log_restore(struct rfs_mount *mount, struct rfs_error *error);

/* Nothing is recorded before the start or after the stop. */
void rfs_state_log_start(struct rfs_mount *mount);
void rfs_state_log_stop(struct rfs_mount *mount);

/* The caller's reference to the node becomes one of the kernel's look-ups. */
void rfs_state_log_look_up(struct rfs_mount *mount, struct rfs_node *node);
/* Takes look-ups back, and puts their references. */
void rfs_state_log_forget(struct rfs_mount *mount, struct rfs_node *node, uint64_t count);

/* For a node that the kernel may not have; the context is the mount. An rfs_resident_recorder. */
void rfs_state_log_note_node(void *context, struct rfs_node *node);

/* Before the answer to an open, and whenever a directory stream takes another listing. */
void rfs_state_log_note_handle(struct rfs_mount *mount, struct rfs_handle *handle);
void rfs_state_log_drop_handle(struct rfs_mount *mount, const struct rfs_handle *handle);

#endif
