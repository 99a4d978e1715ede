/* The names that the client knows: a tree of nodes, with one node for each version of a file.
 *
 * Threads:  the loop's thread only.
 * Lifetime: nodes are reference-counted. A node holds its parent, and its id is never used again.
 */
#ifndef RFS_FS_CLIENT_NAMES_NODE_H
#define RFS_FS_CLIENT_NAMES_NODE_H

#include "common/table.h"
#include "fs/client/names/listing.h"

#define RFS_ROOT_ID 1
#define RFS_LINKS_REMEMBERED 4096

struct rfs_client;

struct rfs_node {
    struct rfs_client *client;
    uint64_t id;
    uint64_t references;
    struct rfs_node *parent; /* NULL for the root */
    struct rfs_attributes attributes;
    struct rfs_hash server; /* the identity of the server that `attributes.version` belongs to */
    char *target;           /* a symlink's */
    uint64_t path_hash;
    uint64_t checked_us;   /* when a server last confirmed that the name leads here; 0 for never */
    bool current;          /* false once the name is known to lead elsewhere */
    struct rfs_file *file; /* a regular file's, from its first open */
    struct rfs_listing *listing; /* a directory's last, while there is room for it */

    /* For the client's user, who finds them zero. */
    uint64_t lookups; /* how many of the references the kernel holds */
    uint64_t mark;

    struct rfs_table_entry by_id;
    struct rfs_table_entry by_name;
    char name[];
};

struct rfs_nodes {
    struct rfs_node *root;
    struct rfs_table by_id;
    struct rfs_table by_name;
    uint64_t last_id;
    struct rfs_list listings; /* those that nodes keep, oldest first */
    size_t listing_bytes;

    /* A ring with the ids of the symlinks that were read last (fs/client/names/path.h). */
    uint64_t links[RFS_LINKS_REMEMBERED];
    uint64_t link_count;

    /* Set by the part that makes files: whether that version on that server is proven to have the
     * file's bytes. */
    bool (*is_copy_of)(const struct rfs_file *file, const struct rfs_hash *server,
                       const struct rfs_hash *version);
};

int rfs_nodes_init(struct rfs_client *client, struct rfs_error *error);
/* Frees every node, even those that still have references. */
void rfs_nodes_finish(struct rfs_client *client);

/* These two add no reference, and give NULL where there is no such node. */
struct rfs_node *rfs_node_with_id(struct rfs_client *client, uint64_t id);
struct rfs_node *rfs_node_child(struct rfs_node *parent, const char *name);

/* Gets a reference to the node for a look-up's result. That is the known node if it is the same
 * version or was confirmed more recently, and otherwise a new one. NULL without memory. */
struct rfs_node *rfs_node_adopt(struct rfs_node *parent, const struct rfs_lookup_result *seen);
/* Makes the node that an earlier client had under this id. NULL without memory. */
struct rfs_node *rfs_node_revive(struct rfs_node *parent, uint64_t id,
                                 const struct rfs_lookup_result *seen);
/* Confirms the node. Unless it is a regular file, it also gets the new attributes. */
void rfs_node_refresh(struct rfs_node *node, const struct rfs_lookup_result *seen);
/* Parts the node from its name: the next look-up asks a server, and makes a new node. */
void rfs_node_disown(struct rfs_node *node);

struct rfs_node *rfs_node_get(struct rfs_node *node);
void rfs_node_get_many(struct rfs_node *node, uint64_t count);
/* Drops `count` references. The root is never freed. */
void rfs_node_put(struct rfs_node *node, uint64_t count);

/* A directory keeps its last listing, to answer from while that is fresh or no server is up. */
void rfs_node_keep_listing(struct rfs_node *directory, struct rfs_listing *listing);
bool rfs_node_has_fresh_listing(const struct rfs_node *directory);

/* How much longer the name may be believed without asking. */
uint64_t rfs_node_fresh_for_us(const struct rfs_node *node);

/* The path from the root to the node, and on to `name` unless that is NULL, in PATH_MAX bytes.
 * Returns 0 or -ENAMETOOLONG. */
int rfs_node_path(const struct rfs_node *node, const char *name, char *path);

/* An inode number from the path and a file's size, so the same on every replica and mount. */
uint64_t rfs_inode_number(const struct rfs_node *parent, const char *name,
                          const struct rfs_attributes *attributes);

#endif
