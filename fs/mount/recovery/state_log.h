/* What the next worker must know: the nodes and handles that the kernel has, the nodes of resident
 * files, the bytes that each file is bound to, each model's authority and opened files, and the
 * sessions. state_log.c writes these as records in a buffer, and restore.c reads them. Messages and
 * stats call the state log "the ledger".
 *
 * A fact is recorded before the kernel is told anything that depends on it, and withdrawn only
 * after the kernel has released it. So a crash can leave too much in the state log, but never too
 * little. Once half of the buffer is dead, it is rewritten from the objects that still exist.
 *
 * Threads:  the loop's only.
 * Lifetime: open, restore, start, close. Nothing is recorded before the start or after the close.
 */
#ifndef RFS_FS_MOUNT_RECOVERY_STATE_LOG_H
#define RFS_FS_MOUNT_RECOVERY_STATE_LOG_H

#include "fs/client/client.h"
#include "fs/client/core/observer.h"
#include "fs/mount/handover/mount_state.h"
#include "fs/mount/recovery/log_buffer.h"

/* A record is a u8 kind, a u32 length and these fields. A node comes after its parent.
 * handover/handover.h has the format's version, and the rules for changing it. */
enum rfs_record_kind {
    /* see rfs_node_export */
    RFS_RECORD_NODE = 1,
    /* u64 id, u64 the kernel's look-ups, u8 whether the name still leads here */
    RFS_RECORD_LOOKUPS = 2,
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
    /* see rfs_directory_export */
    RFS_RECORD_DIRECTORY = 9,
    /* see rfs_correction_export */
    RFS_RECORD_CORRECTION = 10,
    /* A listing that is made of ranges of earlier RFS_RECORD_LISTINGs: u64 number, u8 whether it is
     * partial; for each range u64 listing's number, u32 first entry, u32 count; u64 0. A release
     * that skips this record lists the directory again for the stream. */
    RFS_RECORD_RANGES = 11,
    /* see rfs_server_disk_export */
    RFS_RECORD_SERVER_DISK = 12,
};

struct rfs_state_log;

/* What is recorded about a file or directory that the kernel has open. */
struct rfs_handle_record {
    uint64_t number;
    struct rfs_node *node;       /* an open file's; NULL for a directory */
    struct rfs_listing *listing; /* a directory stream's, once it has been read; or NULL */
    int backing_id;              /* 0 without passthrough */
    bool is_resident;
};

/* The log finds nodes and sessions in the client. Handles and resident files are its owner's. */
struct rfs_state_log_ops {
    /* The buffer is being rewritten. Note every recorded handle and resident file's node again. */
    void (*rewriting)(struct rfs_state_log *log);
    /* The last worker had this handle open. The record is borrowed. Returns 0 or -errno. */
    int (*reopen)(struct rfs_state_log *log, const struct rfs_handle_record *handle);
    /* Every handle is reopened. After this call, the nodes that nobody holds are freed. */
    void (*restored)(struct rfs_state_log *log);
};

struct rfs_state_log {
    /* The owner sets these before it opens the log. */
    const struct rfs_state_log_ops *ops;
    struct rfs_loop *loop;
    struct rfs_client *client;

    struct rfs_shared_memory *shared;
    struct rfs_log_buffer buffer;
    struct rfs_observer observer;
    bool active;
    uint64_t last_mark;
    uint64_t stale_mark;    /* a node, listing or block whose mark is higher is in the buffer */
    size_t live_bytes;      /* exact after a rewrite, and an estimate from then on */
    size_t peak_live_bytes; /* since the last rewrite */
    struct rfs_timer rewrite;
};

/* Maps the buffer of a mount state, which must outlive the log. Returns 0 or -errno. */
int rfs_state_log_open(struct rfs_state_log *log, struct rfs_mount_state *state);
/* Gives a new client the nodes, files and sessions that the buffer has, and reopens the handles.
 */
int rfs_state_log_restore(struct rfs_state_log *log, struct rfs_error *error);
/* Rewrites the buffer, and records every change from then on. */
void rfs_state_log_start(struct rfs_state_log *log);
/* Leaves the records for the next worker. Does nothing to a log that was never opened. */
void rfs_state_log_close(struct rfs_state_log *log);

/* The caller's reference to the node becomes one of the kernel's look-ups. */
void rfs_state_log_look_up(struct rfs_state_log *log, struct rfs_node *node);
/* Takes look-ups back, and puts their references. */
void rfs_state_log_forget(struct rfs_state_log *log, struct rfs_node *node, uint64_t count);

/* Records a node that the kernel may not have. An rfs_resident_recorder; the context is the log. */
void rfs_state_log_note_node(void *context, struct rfs_node *node);

/* Replaces any earlier record with the same number. Returns whether the log is recording. */
bool rfs_state_log_note_handle(struct rfs_state_log *log, const struct rfs_handle_record *handle);
void rfs_state_log_drop_handle(struct rfs_state_log *log, uint64_t number);
/* A handle that was noted with this listing is about to put it. */
void rfs_state_log_drop_listing(struct rfs_state_log *log, struct rfs_listing *listing);

#endif
