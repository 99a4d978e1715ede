/* Content digests in the state directory; docs/protocol.md gives the format.
 *
 * These block, and suit any thread. A record that is missing, damaged or
 * of an unknown format is simply not found.
 */
#ifndef RFS_SERVER_BACKEND_DIGEST_STORE_H
#define RFS_SERVER_BACKEND_DIGEST_STORE_H

#include "common/checksum.h"
#include "common/error.h"

struct rfs_digest_record {
    struct rfs_hash version;
    struct rfs_hash lasting_key; /* from digest_key.h, or zero; it is stored under both */
    uint64_t size;
    struct rfs_hash digest;
    struct rfs_hash *extent_hashes; /* one for each extent */
};

/* Fills in the digest and the extent hashes for the record's keys and size. After a failure both
 * are zero. A record that only its version finds is stored under its lasting key too. */
bool rfs_digest_load(const char *state_dir, struct rfs_digest_record *record);
int rfs_digest_save(const char *state_dir, const struct rfs_digest_record *record,
                    struct rfs_error *error);
void rfs_digest_forget(const char *state_dir, const struct rfs_digest_record *record);
/* Writes a small file and removes it, to learn whether a record could be stored. */
int rfs_digest_try_writing(const char *state_dir, struct rfs_error *error);

#endif
