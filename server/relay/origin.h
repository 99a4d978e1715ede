/* One relay's state, how its origin is doing, and what the origin's versions and inodes are called
 * on a relay.
 *
 * A version means something only on the store that gave it. A relay shows it XORed with that
 * store's identity, and passes another relay's on as it is. So a file has the same version on every
 * relay, before and after a restart, and a relay can work out which version a store is to open.
 * Inodes name their store too (fs/client/names/inode.h), so a relay need not remember which store a
 * mount's model came from: the mount sees a change, and asks for proof.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_RELAY_ORIGIN_H
#define RFS_SERVER_RELAY_ORIGIN_H

#include "fs/client/client.h"
#include "fs/client/core/observer.h"
#include "fs/client/replica/replica.h"
#include "server/relay/relay.h"

/* How many directories and symlinks a relay remembers. */
#define RFS_RELAY_NODES 16384

struct rfs_relay {
    struct rfs_export export;
    struct rfs_relays *relays;
    struct rfs_list in_relays;
    char *options; /* holds the settings' texts */
    char cache_dir[PATH_MAX];
    struct rfs_client *client; /* NULL until it is started */
    struct rfs_timer cache_patience;
    uint64_t last_handle; /* of the opens that are not the client's own */

    struct rfs_list queues; /* queue.c */

    struct rfs_list paged; /* pages.c; least recently used first */
    size_t paged_count;
    struct rfs_timer paged_expiry;

    struct rfs_observer file_observer; /* files.c */
    struct rfs_table files;            /* by the address of the client's file */
    struct rfs_fill_group fill_group;

    struct rfs_observer name_observer; /* resolve.c */
    uint64_t root_swaps;
    size_t next_kept;
    struct rfs_node *kept[RFS_RELAY_NODES]; /* a ring */

    struct rfs_observer circle_observer; /* circle.c */
    struct rfs_list origin_chains;
    bool in_circle;
    void (*circle_found)(struct rfs_relay *relay);

    struct rfs_client_settings settings;
};

static inline struct rfs_relay *rfs_relay_of(const struct rfs_export *export)
{
    return container_of(export, struct rfs_relay, export);
}

/* Whether any server of the origin has a session, and answers on it. */
bool rfs_origin_answers(const struct rfs_relay *relay);
/* While the origin is out of reach a relay says nothing, not even what it remembers. Its clients
 * then ask other relays, which may know better, or wait. `start_offline` lets it answer. */
bool rfs_relay_is_mute(const struct rfs_relay *relay);

/* Whether the disk cache is still being loaded, and worth waiting for. */
bool rfs_relay_awaits_cache(const struct rfs_relay *relay);

/* Turns a version on that replica into the relay's, or back. Zero stays zero. */
struct rfs_hash rfs_origin_translate(const struct rfs_replica *replica,
                                     const struct rfs_hash *hash);
/* The relay's version of what the node is; its name may lead to a later one. */
struct rfs_hash rfs_origin_version(const struct rfs_relay *relay, const struct rfs_node *node);
/* What clients are told about a node's name. A model's directory has the inode of the store that
 * its files come from. */
struct rfs_attributes rfs_origin_show(const struct rfs_relay *relay, const struct rfs_node *node);
/* The same for an entry of a listing that has no node. */
struct rfs_attributes rfs_origin_show_entry(const struct rfs_relay *relay,
                                            const struct rfs_lookup_result *entry);

/* Sends an OPEN that is apart from the client's files, and returns its handle for the caller to
 * close. `version` is the relay's. The replica must be up. */
uint64_t rfs_origin_open(struct rfs_relay *relay, struct rfs_replica *replica,
                         struct rfs_call *call, const struct rfs_hash *version, uint32_t flags,
                         const char *path);

#endif
