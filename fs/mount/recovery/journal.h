/* Bytes in shared memory that are only ever appended to, or replaced as a whole.
 *
 * There are two files, and one word, the head, says which is in use and how long it is. Each
 * change ends with one store to that word, so a process killed at any point leaves the bytes as
 * they were before the change or after it. Threads: one.
 */
#ifndef RFS_FS_MOUNT_RECOVERY_JOURNAL_H
#define RFS_FS_MOUNT_RECOVERY_JOURNAL_H

#include "common/codec.h"

#include <stdatomic.h>

struct rfs_journal {
    _Atomic uint64_t *head;
    struct rfs_journal_file {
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
int rfs_journal_open(struct rfs_journal *journal, const int *fds, _Atomic uint64_t *head);
/* Does nothing to a zeroed journal. */
void rfs_journal_close(struct rfs_journal *journal);

/* The bytes are valid until the next change. */
struct rfs_decoder rfs_journal_read(const struct rfs_journal *journal);

/* Room for at most `size` more bytes; without memory, an encoder that has failed. */
struct rfs_encoder rfs_journal_reserve(struct rfs_journal *journal, size_t size);
/* Appends what was encoded. An encoder that has failed makes the journal `lost`. */
void rfs_journal_commit(struct rfs_journal *journal, const struct rfs_encoder *encoder);

/* What is appended between these two replaces all that was there. */
void rfs_journal_begin_rewrite(struct rfs_journal *journal);
void rfs_journal_end_rewrite(struct rfs_journal *journal);

#endif
