/* A directory's entries as one server gave them. Counted, and unchanging once complete. */
#ifndef RFS_FS_CLIENT_NAMES_LISTING_H
#define RFS_FS_CLIENT_NAMES_LISTING_H

#include "fs/client/names/node.h"

struct rfs_listing {
    unsigned references;
    struct rfs_hash server;
    uint64_t asked_us;
    bool expired;
    size_t count;

    uint8_t *bytes; /* the entries in their wire form */
    size_t byte_count;
    size_t room;
    uint32_t *starts;
    struct rfs_node *directory;
    struct rfs_list in_kept;
    uint64_t mark; /* the mount's */
};

/* NULL without memory. */
struct rfs_listing *rfs_listing_create(const struct rfs_hash *server);
struct rfs_listing *rfs_listing_get(struct rfs_listing *listing);
void rfs_listing_put(struct rfs_listing *listing);

/* Adds the entries of a reply to LIST. Returns 1 if more follow from *cookie, else 0. */
int rfs_listing_add_page(struct rfs_listing *listing, struct rfs_decoder *page, uint64_t *cookie,
                         struct rfs_error *error);

/* `index` is below the count. */
void rfs_listing_entry(const struct rfs_listing *listing, size_t index,
                       struct rfs_lookup_result *entry);
bool rfs_listing_find(const struct rfs_listing *listing, const char *name,
                      struct rfs_lookup_result *entry);

/* A directory keeps its last listing, to answer from while it is fresh or no server is up. */
void rfs_listing_keep(struct rfs_node *directory, struct rfs_listing *listing);
bool rfs_listing_fresh(const struct rfs_node *directory);
void rfs_listing_expire(struct rfs_node *directory);
void rfs_listing_forget(struct rfs_node *directory);

/* Decodes attributes, and fails the reader unless they are of a kind that is served. */
void rfs_get_lookup_result(struct rfs_decoder *decoder, struct rfs_lookup_result *seen);

#endif
