/* The client engine: names and file data from a set of replica servers, with no FUSE in it. The
 * mount, librdmafs and relays are built on it.
 *
 * Its parts are the folders below. Each calls only those above it in this list, and hears from them
 * through callbacks and core/observer.h.
 *
 *     core/      settings, events, and the account of where time goes
 *     replica/   the servers, and the leases held on each
 *     names/     nodes, listings, look-ups, paths, and who answers for a model's directory
 *     file/      open files, the sources that are proven to have them, and failover
 *     lag/       the replicas that lack a model or have another revision, for the stats
 *     io/        buffers, fetches, reads and ranges
 *     fill/      writes to the disk cache, and the names that it keeps
 *     prefetch/  fetching ahead of readers, and finding a model's next shard
 *     drain/     leaving the servers that drain
 *
 * Threads: everything under fs/client belongs to the loop's thread. Links have threads of their
 * own, and a finished read's bytes may be used from any thread until it is released.
 */
#ifndef RFS_FS_CLIENT_CLIENT_H
#define RFS_FS_CLIENT_CLIENT_H

#include "common/event/loop.h"
#include "fs/client/core/account.h"
#include "fs/client/names/node.h"
#include "transport/client/network.h"

struct rfs_client;
struct rfs_fault;
struct rfs_replicas;

/* `settings` must outlive the client. Resolves host names, so it may block. */
int rfs_client_create(struct rfs_loop *loop, const struct rfs_client_settings *settings,
                      struct rfs_client **out, struct rfs_error *error);
/* Turns the loop until the root can be read, or it is clear that it cannot, or *stop is set. With
 * pinned models in the disk cache, or `start_offline`, it also succeeds if no server answers. */
int rfs_client_connect(struct rfs_client *client, const bool *stop, struct rfs_error *error);
/* For a client that carries on from another, and may have work that needs no server: turns the
 * loop until every server is ready or in trouble, but only briefly. */
void rfs_client_reconnect(struct rfs_client *client, const bool *stop);
/* Before a client's state is restored: turns the loop briefly, until the disk cache is loaded. If
 * it is not, the log says why, and the client takes it up later. The wait is briefer still if the
 * disk is `in_doubt`. */
void rfs_client_await_cache(struct rfs_client *client, const bool *stop, bool in_doubt);
/* With the setting `resumes`: adds the replicas, and waits only briefly for host names. Restore the
 * client's state before the loop turns again, or it begins new sessions in place of the old. */
void rfs_client_find_servers(struct rfs_client *client);
/* With the setting `resumes`, for a client that is to work whenever its servers come up: adds the
 * replicas as above, and logs their failures from the start. It does not turn the loop. */
void rfs_client_connect_later(struct rfs_client *client);
/* For a client without a key file: connections from now on use this key, or none for NULL. */
void rfs_client_change_key(struct rfs_client *client, const struct rfs_secret *key);
/* Another client will resume the sessions, so this one must leave its files open on the servers. */
void rfs_client_hand_over_sessions(struct rfs_client *client);
/* Queries and reads must be over, and files closed. Turns the loop until the rest has ended. */
void rfs_client_destroy(struct rfs_client *client);

/* These last as long as the client. */
struct rfs_loop *rfs_client_loop(const struct rfs_client *client);
const struct rfs_client_settings *rfs_client_settings(const struct rfs_client *client);
struct rfs_network *rfs_client_network(struct rfs_client *client);
struct rfs_account *rfs_client_account(struct rfs_client *client);
const struct rfs_replicas *rfs_client_replicas(const struct rfs_client *client);
struct rfs_node *rfs_client_root(const struct rfs_client *client);

/* Whether it has a session with any server. */
bool rfs_client_has_session(const struct rfs_client *client);
/* Whether every server is known to be out of reach. */
bool rfs_client_is_cut_off(const struct rfs_client *client);
/* Whether READs may go over verbs, so that the memory they land in is registered. */
bool rfs_client_may_use_verbs(const struct rfs_client *client);
/* The server that the account's `by_replica_us` has charged most; NULL if it has charged none. */
const union rfs_address *rfs_client_slowest_server(const struct rfs_client *client);
/* The bytes of the buffers that have not been used yet, and so may still take memory. */
uint64_t rfs_client_untouched_memory(const struct rfs_client *client);

int rfs_client_inject(struct rfs_client *client, const struct rfs_fault *fault,
                      struct rfs_error *error);
void rfs_client_add_stats(struct rfs_client *client, json_t *stats);

#endif
