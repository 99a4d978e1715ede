/* The digests that earlier syncs have learned, by the version of a source's or a local file.
 * docs/replicas.md gives the format. Losing any of it costs only time.
 */
#ifndef RFS_TOOLS_CTL_SYNC_KNOWN_H
#define RFS_TOOLS_CTL_SYNC_KNOWN_H

#include "common/checksum.h"
#include "common/error.h"

#define RFS_KNOWN_NAME "digests"

struct rfs_known;

/* Borrows `staging`. A file that is missing or of another format counts as empty. */
int rfs_known_open(int staging, struct rfs_known **out, struct rfs_error *error);
/* Accepts NULL. */
void rfs_known_close(struct rfs_known *known);

/* Zero unless the version was in the file when it was opened. */
struct rfs_hash rfs_known_find(struct rfs_known *known, const struct rfs_hash *version);
/* Drops what nobody has looked for, if that is much. Call it before adding anything. */
void rfs_known_compact(struct rfs_known *known);
/* Any thread may call this. */
void rfs_known_add(struct rfs_known *known, const struct rfs_hash *version,
                   const struct rfs_hash *digest);

#endif
