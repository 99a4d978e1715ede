/* Brings blocks into a buffer: from the disk cache, or by lease and READ from a proven source.
 *
 * A fetch tries other links, leases and sources for as long as there are any. It never waits for
 * one to appear, since it would hold a buffer meanwhile: its reads do that (fs/client/io/read.h).
 */
#ifndef RFS_FS_CLIENT_IO_FETCH_H
#define RFS_FS_CLIENT_IO_FETCH_H

#include "fs/client/file/file.h"

/* Fetches those of `blocks` that are neither valid nor coming, and hurries those that are coming
 * if it is `urgent`. The file must be open. Returns 0 or -ENOMEM. As blocks arrive or are given
 * up, never inside this call, it calls rfs_reads_notify. */
int rfs_fetch_blocks(struct rfs_buffer *buffer, uint32_t blocks, bool urgent);

/* Since when the network has owed these blocks without delivering anything; 0 if it does not. */
uint64_t rfs_fetches_stuck_since(const struct rfs_buffer *buffer, uint32_t blocks);

/* Ends the fetches of a borrowed buffer that the caller pins: at once, or as their READs and their
 * reads of the disk cache finish. */
void rfs_fetches_cancel(struct rfs_buffer *buffer);

/* What these blocks are waiting for. Sets *replica if they wait for one. */
enum rfs_cause rfs_fetches_obstacle(const struct rfs_buffer *buffer, uint32_t blocks,
                                    const struct rfs_replica **replica);

/* Ends one fetch that no read waits for and that has been owed a lease since before that time, to
 * free its buffer: a server whose disk hangs never answers. */
void rfs_fetches_drop_stuck(struct rfs_client *client, uint64_t before_us);

/* The file is closed: ends its fetches that max_rate was holding back. */
void rfs_fetches_abandon(struct rfs_file *file);

void rfs_fetches_init(struct rfs_client *client);

#endif
