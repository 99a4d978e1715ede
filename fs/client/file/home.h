/* Chooses the replica that an extent is read from, and the spare that holds a file open.
 *
 * Each extent ranks all replicas by rendezvous hashing, whether the file is open there or not. The
 * first is the extent's home. The ranking depends only on the servers' identities, the extent's
 * number, and the file's size and last name. So all clients agree on it, whatever else they know of
 * the file, and a replica that comes or goes moves only its own share.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_FILE_HOME_H
#define RFS_FS_CLIENT_FILE_HOME_H

#include "fs/client/file/source.h"

/* The source to read an extent from, or NULL. That is the home, unless it cannot be proven, is down
 * or slow, or has failed to read the extent. The source is either proven and reachable, or has just
 * been asked to open the file: then choose again after the file's next review. */
struct rfs_source *rfs_file_choose_source(struct rfs_file *file, uint64_t extent);

/* Opens the file on further replicas until two sound ones hold it, so that it outlasts its name and
 * either of them. Also decides whether further homes are worth asking. For each review. */
void rfs_file_keep_spare(struct rfs_file *file);
/* Closes the file on the relays that it has not used for a while, so that their sessions can go
 * dormant. Two sound holders stay. Returns when to call again, or RFS_NEVER. */
uint64_t rfs_file_close_idle_sources(struct rfs_file *file);

#endif
