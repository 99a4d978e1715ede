/* Reads a key file again on a thread of its own, so that a disk that hangs cannot stop the loop.
 *
 * Threads: call in from one thread only.
 */
#ifndef RFS_TRANSPORT_PROTO_KEY_READER_H
#define RFS_TRANSPORT_PROTO_KEY_READER_H

#include "transport/proto/auth.h"

/* It starts zeroed. */
struct rfs_key_reader {
    struct rfs_key_reading *late; /* a read that outlasted the wait for it, or NULL */
};

/* As rfs_key_load_again, but waits only briefly, and not at all while an earlier read still hangs.
 * What a late read finds is stored by the next call. */
int rfs_key_reader_read(struct rfs_key_reader *reader, const char *path, struct rfs_secret *key,
                        struct rfs_error *error);
/* Never waits. */
void rfs_key_reader_stop(struct rfs_key_reader *reader);

#endif
