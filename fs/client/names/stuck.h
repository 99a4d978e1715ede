/* Remembers the servers whose disks hang, so that only the first request for a name waits for one.
 *
 * When a server is slow to answer about a directory, a probe asks it for that directory's
 * attributes. Until the probe is answered, the server counts as stuck there and below.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a probe ends with its answer or its session, and holds the directory until then.
 */
#ifndef RFS_FS_CLIENT_NAMES_STUCK_H
#define RFS_FS_CLIENT_NAMES_STUCK_H

#include "fs/client/names/node.h"
#include "fs/client/replica/replica.h"

/* A server that has been silent on a request for the first time is probed. After the second, the
 * request goes on without it if it can. */
#define RFS_STUCK_PROBE_AFTER_US RFS_SECOND
#define RFS_PASS_OVER_AFTER_US (2 * RFS_SECOND)

struct rfs_stuck_probes {
    struct rfs_list all;
    size_t count;
};

void rfs_stuck_init(struct rfs_stuck_probes *probes);

/* Does nothing if the replica is down or is stuck there already. */
void rfs_stuck_probe(struct rfs_node *directory, struct rfs_replica *replica);
/* A bit for each replica that is stuck at the directory, by number. */
uint64_t rfs_stuck_replicas(const struct rfs_node *directory);
/* The same, for each that is up and not stuck there. */
uint64_t rfs_working_replicas(const struct rfs_node *directory);

/* Sends a request whose body begins with the path of `name` in the directory, or of the directory
 * itself for NULL. `more` follows, unless it is NULL. Returns 0 or -ENAMETOOLONG. */
int rfs_call_with_path(struct rfs_session *session, struct rfs_call *call, enum rfs_message type,
                       const struct rfs_node *directory, const char *name,
                       const struct rfs_encoder *more);

#endif
