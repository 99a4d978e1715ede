/* Keeps one replica for each address that the servers' names resolve to.
 *
 * Host names are resolved again from time to time, on a thread of their own, and sooner while a
 * server is down: its replacement may be about to appear under the same name.
 *
 * A name's answer may be a changing part of its addresses. So a server that has left its name stays
 * while it answers, and a dormant one unless the answer has most of that name's servers.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_REPLICA_RESOLVER_H
#define RFS_FS_CLIENT_REPLICA_RESOLVER_H

#include "common/error.h"

struct rfs_client;
struct rfs_resolver;

/* Blocks while it resolves every name once, and adds the replicas. There may be none. With the
 * setting `resumes`, that is left to rfs_resolver_resume. It may set *out even if it fails, for the
 * caller to destroy. */
int rfs_resolver_create(struct rfs_client *client, struct rfs_resolver **out,
                        struct rfs_error *error);
/* Adds the replicas, but waits only briefly for host names. It does not turn the loop. */
void rfs_resolver_resume(struct rfs_resolver *resolver);
/* The last client had a server of that HOST:PORT at that ADDRESS:PORT. Adds it as a replica, if
 * the name is one of this client's, and has not resolved yet. */
void rfs_resolver_recall(struct rfs_resolver *resolver, const char *name, const char *address);
/* Resolves the names again within a few seconds. */
void rfs_resolver_hurry(struct rfs_resolver *resolver);
/* For a client that is stopping. Turns the loop until a pass that is under way has ended. */
void rfs_resolver_destroy(struct rfs_resolver *resolver);

/* How many addresses the last pass had to leave out, for the limit of replicas. */
size_t rfs_resolver_left_out(const struct rfs_resolver *resolver);

/* Fails with the reason why the client has no replica. */
int rfs_resolver_explain(const struct rfs_resolver *resolver, struct rfs_error *error);

#endif
