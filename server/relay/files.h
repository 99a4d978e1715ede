/* A relay's open versions, and reads of their extents. Each version is a file of its client.
 *
 * That client may move a file to another copy after comparing only the extents that this relay has
 * fetched, while a mount has had the others from other relays. So unless the digest is known, the
 * version ends there, and mounts open the file again and compare for themselves.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_RELAY_FILES_H
#define RFS_SERVER_RELAY_FILES_H

#include "fs/client/file/open.h"
#include "server/relay/origin.h"

void rfs_relay_files_start(struct rfs_relay *relay);
/* Every version must have been closed. */
void rfs_relay_files_stop(struct rfs_relay *relay);

/* Gets the version for a file that the caller has open. Fails with ENOMEDIUM if no server of the
 * origin has it open now, unless the relay may serve offline and has had the file open before. */
int rfs_relay_file_share(struct rfs_relay *relay, struct rfs_file *file, struct rfs_version **out,
                         struct rfs_error *error);

/* These are as in struct rfs_backend. */
int rfs_relay_file_read(struct rfs_extent_read *read);
void rfs_relay_file_hurry(struct rfs_extent_read *read);
bool rfs_relay_file_withdraw(struct rfs_extent_read *read);
bool rfs_relay_file_reuse(struct rfs_version *version, const struct rfs_extent_read *earlier);
bool rfs_relay_file_is_being_written(struct rfs_version *version);
bool rfs_relay_file_hangs(const struct rfs_version *version);
void rfs_relay_file_want_digest(struct rfs_version *version);
void rfs_relay_file_close(struct rfs_version *version);

#endif
