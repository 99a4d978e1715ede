/* The backend of a relay: an export that shows what other servers, its origin, export. Each has a
 * client of its own (fs/client), which reads straight into the arena. In this folder each file
 * calls only those after it:
 *
 *     relay.c     makes, starts and ends relays
 *     queue.c     each session's requests
 *     answer.c    look-ups, listings, statfs and opens
 *     pages.c     the listings that clients are part of the way through
 *     seek.c      opens a version whose name leads elsewhere
 *     files.c     open versions, and reads of their extents
 *     resolve.c   turns a client's path into a node
 *     circle.c    finds out whether the relay reads from itself
 *     origin.c    how the origin is doing, and what its versions and inodes are called here
 *
 * Threads:  the loop's thread only, except where a function says otherwise.
 * Lifetime: a relay is an export. Once that has gone, rfs_relays_reap ends its client.
 */
#ifndef RFS_SERVER_RELAY_RELAY_H
#define RFS_SERVER_RELAY_RELAY_H

#include "server/backend/exports.h"
#include "server/backend/version.h"
#include "transport/proto/channel.h"
#include "transport/provider/memory.h"

/* What all of a server's relays share. */
struct rfs_relays {
    /* The owner sets these. */
    struct rfs_loop *loop;
    struct rfs_versions *versions;
    const struct rfs_memory *arena;
    const struct rfs_keyring *keyring;
    /* The export's `chain` has changed. */
    void (*chain_changed)(struct rfs_relays *relays, struct rfs_export *export);

    uint64_t id; /* stands for this process in chains */
    struct rfs_list started;
    struct rfs_list ended;
};

/* Adds an export for NAME=SERVER[,SERVER...]:/EXPORT[/SUBDIR]. `options` may be NULL. It contacts
 * nobody, and suits any thread. */
int rfs_relay_add(struct rfs_exports *exports, const char *specification, const char *options,
                  struct rfs_error *error);

void rfs_relays_init(struct rfs_relays *relays);
/* Starts those of the exports that are relays and are not running. It needs no origin to be up. */
int rfs_relays_start(struct rfs_relays *relays, const struct rfs_exports *exports,
                     struct rfs_error *error);
/* Call it when the keyring has changed. Connections from now on use its last key. */
void rfs_relays_update_key(struct rfs_relays *relays);
/* Ends the clients of relays that have gone. It may turn the loop, so call it between turns. */
void rfs_relays_reap(struct rfs_relays *relays);

/* A list, with an entry for each relay among the exports. */
json_t *rfs_relays_stats(const struct rfs_exports *exports);

#endif
