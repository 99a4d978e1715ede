/* Reads of an open file, answered with pointers into the client's own buffers.
 *
 * A read waits for room when every buffer is in use, and, holding none, for a source when there
 * is no path. After `timeout` without one it ends with -EIO, and -ESTALE if the version is gone.
 */
#ifndef RFS_FS_CLIENT_IO_READ_H
#define RFS_FS_CLIENT_IO_READ_H

#include "fs/client/file/file.h"

#include <sys/uio.h>

#define RFS_LONGEST_READ RFS_EXTENT_SIZE

enum rfs_reader_kind {
    RFS_READER_PAGE_CACHE, /* the bytes go to the kernel's page cache, and are not asked for again
                            */
    RFS_READER_DIRECT,
    RFS_READER_INTERNAL, /* the client's own: it starts no prefetch, and uses none up */
};

/* It starts zeroed but for the first six fields. */
struct rfs_read {
    struct rfs_file *file;
    uint64_t offset;
    uint32_t length; /* cut at the end of the file */
    enum rfs_reader_kind reader;
    /* Runs once, perhaps inside rfs_read_start. After 0 the bytes are in `data`, and stay until
     * rfs_read_release. */
    void (*done)(struct rfs_read *read, int result);
    /* NULL, or a borrowed buffer to use instead of a buffer. The read must lie in its extent. */
    struct rfs_buffer *into;

    struct rfs_wait *wait; /* may be set too, to have its time charged (fs/client/core/account.h) */
    bool background;       /* and this, to go after every read that someone waits for */

    struct iovec data[2];
    int part_count;

    struct rfs_read_part {
        struct rfs_read *read;
        struct rfs_extent *extent;
        struct rfs_buffer *buffer;
        uint32_t start;
        uint32_t end;
        struct rfs_list in_waiters;
    } parts[2];
    struct rfs_list in_client;
    struct rfs_list in_queue; /* of starved or of parked reads */
    uint64_t started_us;
    uint64_t stuck_since_us;
    bool parked;
};

void rfs_read_start(struct rfs_read *read);
/* Someone now waits for a background read. */
void rfs_read_hurry(struct rfs_read *read);
/* Gives the buffers back, or ends a read whose `done` has not run: it never will. */
void rfs_read_release(struct rfs_read *read);

/* An open of the file has just waited that long for bytes in vain. The reads that follow at once
 * count it towards their `timeout`, so that the reader waits it out only once. */
void rfs_reads_credit_wait(struct rfs_file *file, uint64_t waited_us);

void rfs_reads_init(struct rfs_client *client);
/* Blocks of the buffer have become valid, or those in `given_up` will not, for reason `result`. */
void rfs_reads_notify(struct rfs_buffer *buffer, uint32_t given_up, int result,
                      uint64_t waiting_since_us);
/* Starts the file's parked reads again. */
void rfs_reads_unpark(struct rfs_file *file);

#endif
