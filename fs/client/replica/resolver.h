/* Keeps one replica for each address that the servers' names resolve to.
 *
 * Host names are resolved again from time to time, on a thread of their own, and sooner while a
 * server is down: its replacement may be about to appear under the same name.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_REPLICA_RESOLVER_H
#define RFS_FS_CLIENT_REPLICA_RESOLVER_H

#include "common/error.h"

struct rfs_client;
struct rfs_resolver;

/* Blocks while it resolves every name once, and adds the replicas. There may be none. It may set
 * *out even if it fails, for the caller to destroy. */
int rfs_resolver_create(struct rfs_client *client, struct rfs_resolver **out,
                        struct rfs_error *error);
/* Resolves the names again within a few seconds. */
void rfs_resolver_hurry(struct rfs_resolver *resolver);
/* For a client that is stopping. Turns the loop until a pass that is under way has ended. */
void rfs_resolver_destroy(struct rfs_resolver *resolver);

/* Fails with the reason why the client has no replica. */
int rfs_resolver_explain(const struct rfs_resolver *resolver, struct rfs_error *error);

#endif
