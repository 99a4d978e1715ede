/* Reads a key file on a thread of its own, so that a disk that hangs stops nothing.
 *
 * All who want a file while it is being read share that read. So a process has at most one thread
 * for each path, however long the disk hangs.
 *
 * Threads: a reader belongs to its loop's thread. Any thread may call the two that wait.
 */
#ifndef RFS_TRANSPORT_PROTO_KEY_READER_H
#define RFS_TRANSPORT_PROTO_KEY_READER_H

#include "common/event/loop.h"
#include "transport/proto/auth.h"

/* It starts zeroed but for the first two fields. */
struct rfs_key_reader {
    struct rfs_secret *key; /* changes only when a regular file has been read */
    /* Runs once for each start, never inside it. `error` is NULL after a success. */
    void (*done)(struct rfs_key_reader *reader, const struct rfs_error *error);

    uint64_t read_us; /* when the read began that last gave the key, or 0 */
    struct rfs_loop *loop;
    struct rfs_key_reading *reading;
    struct rfs_timer poll;
};

/* It gives a read up when that is 100 ms old. What such a read finds later is stored by the next
 * start. */
void rfs_key_reader_start(struct rfs_key_reader *reader, struct rfs_loop *loop, const char *path);
/* Its `done` does not run, but it may be started again. */
void rfs_key_reader_cancel(struct rfs_key_reader *reader);
/* Never waits. */
void rfs_key_reader_stop(struct rfs_key_reader *reader);

/* As rfs_key_load, but gives -ETIMEDOUT once the read is that old. What is not a regular file is
 * read without a limit, or with `again` refused with -ESPIPE. */
int rfs_key_load_within(const char *path, uint64_t timeout_us, bool again, struct rfs_secret *key,
                        struct rfs_error *error);
/* Whether it is known, after a brief wait, to be something other than a regular file. */
bool rfs_key_file_is_pipe(const char *path);

#endif
