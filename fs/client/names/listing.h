/* A directory's entries, as one server gave them or merged from several. This module only stores
 * and decodes.
 *
 * Lifetime: a listing is reference-counted. It does not change once it is complete.
 */
#ifndef RFS_FS_CLIENT_NAMES_LISTING_H
#define RFS_FS_CLIENT_NAMES_LISTING_H

#include "common/list.h"
#include "fs/client/names/listing_block.h"
#include "transport/proto/wire.h"

/* What a server said about one name, and when it was asked. */
struct rfs_lookup_result {
    char name[NAME_MAX + 1];
    struct rfs_attributes attributes;
    char target[PATH_MAX];
    struct rfs_hash server;
    uint64_t asked_us;
};

struct rfs_listing {
    unsigned references;
    struct rfs_hash server; /* of the entries that came in pages */
    struct rfs_hash inode;  /* the directory's on that server; zero if not known */
    uint64_t asked_us;
    bool expired;
    bool partial;  /* the directory may have more entries, and no server can say (saved.h) */
    bool abridged; /* `wanted` has left entries out */
    size_t count;
    size_t byte_count; /* of the entries in their wire form */
    struct rfs_listing_part {
        struct rfs_listing_block *block;
        size_t first; /* the index of its first entry */
    } * parts;
    size_t part_count;

    /* The creator may set these before the first entry. Without a pool nothing is shared. */
    struct rfs_listing_pool *pool;
    bool (*wanted)(void *context, const struct rfs_lookup_result *entry); /* of each in a page */
    void *context;

    /* These are private. */
    size_t part_room;
    size_t unwanted_bytes;
    struct rfs_listing_run *runs; /* where the entries that were added singly came from */
    size_t run_count;
    uint32_t *by_name; /* made by the first search */

    struct rfs_node *directory; /* the node that keeps it, if one does */
    struct rfs_list in_kept;

    /* For the client's user, who finds them zero. */
    uint64_t mark;
    size_t marked_bytes;
    size_t marked_users;
};

/* NULL without memory. */
struct rfs_listing *rfs_listing_create(const struct rfs_hash *server);
struct rfs_listing *rfs_listing_get(struct rfs_listing *listing);
void rfs_listing_put(struct rfs_listing *listing);

/* Adds the entries of a reply to LIST. Returns 1 if more follow from *cookie, else 0; -ESTALE if
 * the page is of another directory than the earlier ones. */
int rfs_listing_add_page(struct rfs_listing *listing, struct rfs_decoder *page, uint64_t *cookie,
                         struct rfs_error *error);

/* Adds one entry, which keeps its own server and time. No page may follow. */
int rfs_listing_add(struct rfs_listing *listing, const struct rfs_lookup_result *entry,
                    struct rfs_error *error);
/* Adds entries of another listing, as if they had come in a page. The range must be within it. */
int rfs_listing_add_range(struct rfs_listing *listing, const struct rfs_listing *from, size_t first,
                          size_t count, struct rfs_error *error);

/* Encodes the entries as one reply to LIST, in at most `byte_count` + 32 bytes. Its cookie is
 * `partial`. */
void rfs_listing_export(const struct rfs_listing *listing, struct rfs_encoder *page);
/* Encodes what follows the entries in that reply. */
void rfs_listing_export_end(const struct rfs_listing *listing, struct rfs_encoder *page);
/* It is the same for listings with the same entries in the same order. */
struct rfs_hash rfs_listing_hash(const struct rfs_listing *listing);

/* `index` is below the count. Any thread may call this on a complete listing. */
void rfs_listing_entry(const struct rfs_listing *listing, size_t index,
                       struct rfs_lookup_result *entry);
/* `entry` may be NULL. */
bool rfs_listing_find(struct rfs_listing *listing, const char *name,
                      struct rfs_lookup_result *entry);
/* Frees what searches have allocated. */
void rfs_listing_drop_index(struct rfs_listing *listing);

/* Decodes attributes, and fails the decoder unless they are of a file, a directory or a symlink. */
void rfs_get_lookup_result(struct rfs_decoder *decoder, struct rfs_lookup_result *seen);

#endif
