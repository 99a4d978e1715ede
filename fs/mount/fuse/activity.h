/* Who reads what, and where each recent load spent its time.
 *
 * A load is a run of reads, of opens that land a resident file, and of slow look-ups (which here
 * include listings and other opens). It ends when the mount has been asked for nothing for a while.
 * A zeroed activity is ready. A read costs no allocation and no system call. Threads: the loop's
 * only.
 */
#ifndef RFS_FS_MOUNT_FUSE_ACTIVITY_H
#define RFS_FS_MOUNT_FUSE_ACTIVITY_H

#include "common/event/loop.h"
#include "fs/client/core/account.h"
#include "fs/mount/fuse/tally.h"

#define RFS_LOADS_KEPT 8

struct rfs_mount;
struct rfs_read;
struct rfs_node;
struct rfs_request;

struct rfs_load {
    uint64_t serial; /* 0 for none */
    uint64_t started_us;
    uint64_t ended_us;
    struct rfs_spending before; /* the account's, at those two times */
    struct rfs_spending after;
    uint64_t bytes;
    uint64_t resident_bytes; /* among them */
    uint64_t reads;
    uint64_t failed_reads;
    uint64_t files;
    /* The file and the thread with the most bytes, and the server that was waited for most. */
    struct rfs_leader {
        struct rfs_party party;
        uint64_t bytes;
    } file, thread;
    char server[RFS_HOST_SIZE + 16];
};

struct rfs_activity {
    uint64_t started_us;
    unsigned reads_waiting;   /* opens that wait for a landing too */
    unsigned lookups_waiting; /* only the slow ones */
    uint64_t failed_reads;
    struct rfs_histogram reads;

    struct rfs_load load; /* the latest */
    struct rfs_load earlier[RFS_LOADS_KEPT - 1];
    uint64_t earlier_count;
    struct rfs_spending earlier_total;
    struct rfs_spending reported_total; /* a charge can be taken back, but no counter may fall */

    struct rfs_tally files;
    struct rfs_tally threads;
    struct rfs_timer naming;
};

void rfs_activity_start(struct rfs_activity *activity);
void rfs_activity_stop(struct rfs_activity *activity);

/* For every request. A second end does nothing. */
void rfs_activity_begin_request(struct rfs_request *request);
void rfs_activity_end_request(struct rfs_request *request);
/* Called repeatedly for a request that has stalled. */
void rfs_activity_note_stall(struct rfs_request *request, uint64_t now_us);
/* For a read, also call these: before it starts, and with its result before it is answered. */
void rfs_activity_begin_read(struct rfs_request *request, struct rfs_read *read);
void rfs_activity_count_read(struct rfs_request *request, const struct rfs_read *read, int result);
/* For an open that waits for a resident file, whose landing charges the time from here on. */
void rfs_activity_begin_landing(struct rfs_request *request);
/* The open is passed through. `bytes` is the file's size for its first open, and else 0. Does
 * nothing for a request that has not begun a landing. */
void rfs_activity_count_landing(struct rfs_request *request, const struct rfs_node *node,
                                uint64_t bytes);

/* Adds "uptime_us", "failed_reads", "load_time_us" and "latency". */
void rfs_activity_add_stats(struct rfs_mount *mount, json_t *stats);
/* The answer to the `activity` command. */
json_t *rfs_activity_json(struct rfs_mount *mount);

/* For the two above: brings the latest load up to date, and adds a load's time to a total. */
void rfs_activity_catch_up(struct rfs_mount *mount);
void rfs_load_add_time(const struct rfs_load *load, struct rfs_spending *total);

#endif
