/* Loads and stores digest records without making anything depend on the state directory's disk.
 *
 * A caller waits only briefly, and not at all while that disk is known to be slow or hung. Its load
 * or write stays queued all the same, up to a limit.
 *
 * Threads:  the loop's thread only.
 * Lifetime: as long as the process.
 */
#ifndef RFS_SERVER_BACKEND_STATE_DIR_H
#define RFS_SERVER_BACKEND_STATE_DIR_H

#include "server/backend/digest_store.h"
#include "server/backend/disk.h"

struct rfs_state_waiter {
    /* Runs once, never inside a call. `error` is NULL unless a write has failed or time is up. */
    void (*done)(struct rfs_state_waiter *waiter, const struct rfs_error *error);
};

/* The loads, or the writes. */
struct rfs_state_requests {
    struct rfs_state_dir *state;
    struct rfs_disk_queue queue;
    struct rfs_list awaited; /* oldest first */
    struct rfs_timer expire;
    uint64_t patience_us;
};

/* A zeroed one keeps nothing. */
struct rfs_state_dir {
    /* A load has found a record, perhaps long after its waiter was let go. */
    void (*found)(struct rfs_state_dir *state, const struct rfs_digest_record *record);

    struct rfs_disk *disk;
    struct rfs_state_requests loads;
    struct rfs_state_requests writes;
    size_t queued_bytes;      /* of the writes */
    struct rfs_error failure; /* its code is 0 unless the last write failed */
    struct rfs_timer retry;
    uint64_t passed_over;
    uint64_t dropped;
};

/* The other functions may have been called before. */
int rfs_state_dir_start(struct rfs_state_dir *state, struct rfs_disks *disks, const char *path,
                        struct rfs_error *error);

/* Looks for a record with these keys and this size. Returns whether the waiter will be called. */
bool rfs_state_dir_load(struct rfs_state_dir *state, const struct rfs_digest_record *record,
                        struct rfs_state_waiter *waiter);
/* Stores a copy. After a failure the waiter is not called. */
int rfs_state_dir_save(struct rfs_state_dir *state, const struct rfs_digest_record *record,
                       struct rfs_state_waiter *waiter, struct rfs_error *error);
void rfs_state_dir_forget(struct rfs_state_dir *state, const struct rfs_digest_record *record);

json_t *rfs_state_dir_stats(const struct rfs_state_dir *state);

#endif
