/* Bytes in shared memory that are only ever appended to, or replaced as a whole.
 *
 * There are two files, and one word, the head, says which is in use and how long it is. Each
 * change ends with one store to that word, so a process killed at any point leaves the bytes as
 * they were before the change or after it. Threads: one.
 */
#ifndef RFS_FS_MOUNT_RECOVERY_LOG_BUFFER_H
#define RFS_FS_MOUNT_RECOVERY_LOG_BUFFER_H

#include "common/codec.h"

#include <stdatomic.h>

struct rfs_log_buffer {
    _Atomic uint64_t *head;
    struct rfs_log_buffer_file {
        int fd;
        uint8_t *bytes;
        size_t size;
    } files[2];
    unsigned current;
    size_t used;
    bool rewriting;
    bool lost; /* an append found no memory, so the bytes are of no use until a rewrite */
};

/* Borrows the descriptors of two memory files, and the head; all are empty at first. */
int rfs_log_buffer_open(struct rfs_log_buffer *buffer, const int *fds, _Atomic uint64_t *head);
/* Does nothing to a zeroed buffer. */
void rfs_log_buffer_close(struct rfs_log_buffer *buffer);

/* The bytes are valid until the next change. */
struct rfs_decoder rfs_log_buffer_read(const struct rfs_log_buffer *buffer);

/* Room for at most `size` more bytes; without memory, an encoder that has failed. */
struct rfs_encoder rfs_log_buffer_reserve(struct rfs_log_buffer *buffer, size_t size);
/* Appends what was encoded. An encoder that has failed makes the buffer `lost`. */
void rfs_log_buffer_commit(struct rfs_log_buffer *buffer, const struct rfs_encoder *encoder);

/* What is appended between these two replaces all that was there. */
void rfs_log_buffer_begin_rewrite(struct rfs_log_buffer *buffer);
void rfs_log_buffer_end_rewrite(struct rfs_log_buffer *buffer);

#endif
