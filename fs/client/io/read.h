/* Reads of an open file, answered with pointers into the client's own buffers.
 *
 * A read has one part for each extent that it touches. It pins a buffer for each part, and has the
 * missing blocks fetched. While every buffer is in use, it is starved: it waits in a queue. While
 * the file has no source, it is parked: it waits without a buffer. The reads of a stalled file get
 * only a part of the buffers. A read ends with -EIO when it is overdue (core/deadline.h), and with
 * -ESTALE if the version is gone.
 *
 * Threads: the loop's thread only. A finished read's bytes may be used from any thread.
 */
#ifndef RFS_FS_CLIENT_IO_READ_H
#define RFS_FS_CLIENT_IO_READ_H

#include "fs/client/core/account.h"
#include "fs/client/file/open.h"
#include "fs/client/io/buffer.h"

#include <sys/uio.h>

#define RFS_LONGEST_READ RFS_EXTENT_SIZE

enum rfs_reader_kind {
    RFS_READER_PAGE_CACHE, /* the kernel caches the bytes, and will not ask for them again */
    RFS_READER_DIRECT,
    RFS_READER_INTERNAL, /* the client's own: it starts no prefetch, and uses none up */
};

struct rfs_reads {
    struct rfs_client *client;
    struct rfs_observer observer;
    struct rfs_list all; /* those whose `done` is still to run */
    struct rfs_list starved;
    struct rfs_list held_back; /* starved too, but of stalled files */
    struct rfs_timer watchdog;
    struct rfs_timer feed_timer;
};

struct rfs_read {
    /* The caller sets these, and zeroes the rest. It keeps the file open until the release. */
    struct rfs_file *file;
    uint64_t offset;
    uint32_t length; /* cut at the end of the file */
    enum rfs_reader_kind reader;
    /* Runs once, perhaps inside rfs_read_start. After 0 the bytes are in `data`, and stay until
     * rfs_read_release. */
    void (*done)(struct rfs_read *read, int result);

    /* The caller may set these. */
    struct rfs_buffer *into; /* a borrowed buffer to read into; the read must lie in its extent */
    struct rfs_wait *wait;   /* where the read's time is charged */
    bool background;         /* it goes after every read that someone waits for */
    uint64_t arrived_us;     /* if the request has waited before */

    struct iovec data[2];
    int part_count;
    struct rfs_read_part {
        struct rfs_read *read;
        struct rfs_extent *extent;
        struct rfs_buffer *buffer; /* NULL while the read is starved or parked */
        uint32_t start;
        uint32_t end;
        struct rfs_buffer_waiter waiter;
    } parts[2];
    uint64_t started_us;

    /* The rest is private. */
    struct rfs_list in_all;
    struct rfs_list in_queue; /* of starved or of parked reads */
    uint64_t advanced_us;     /* when a queue that it has waited in last moved on */
    bool follows_open;        /* it has the deadline of an open that waited in vain */
    bool repeats;             /* a read that has just timed out */
    bool parked;
};

void rfs_reads_init(struct rfs_client *client);
/* Every read must have ended. */
void rfs_reads_finish(struct rfs_client *client);

void rfs_read_start(struct rfs_read *read);
/* Someone now waits for a background read. */
void rfs_read_hurry(struct rfs_read *read);
/* Changes `wait` in a read that has started. */
void rfs_read_set_wait(struct rfs_read *read, struct rfs_wait *wait);
/* Whether buffers are so plentiful that a late release of this read delays no other. */
bool rfs_read_holds_up_none(const struct rfs_read *read);
/* Gives the buffers back, or ends a read whose `done` has not run: it never will. */
void rfs_read_release(struct rfs_read *read);

/* Charges the time so far of every read that has waited long, so that a stall shows in the stats
 * while it lasts. A grant may later move some of it from RFS_CAUSE_SERVER_DISK to another cause. */
void rfs_reads_charge_stalled(struct rfs_client *client);
/* The bytes that reads ask for which are parked or of a stalled file, with each read counted as at
 * least `min_each`. */
uint64_t rfs_reads_parked_bytes(const struct rfs_client *client, uint64_t min_each);

#endif
