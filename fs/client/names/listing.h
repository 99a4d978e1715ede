/* A directory's entries, as one server gave them or merged from several. This module only stores
 * and decodes.
 *
 * Lifetime: a listing is reference-counted. It does not change once it is complete.
 */
#ifndef RFS_FS_CLIENT_NAMES_LISTING_H
#define RFS_FS_CLIENT_NAMES_LISTING_H

#include "common/list.h"
#include "common/table.h"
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
    bool partial; /* the directory may have more entries, and no server can say (saved.h) */
    size_t count;

    uint8_t *bytes; /* the entries in their wire form */
    size_t byte_count;
    size_t room;
    uint32_t *starts;
    struct rfs_listing_run *runs; /* where the entries that were added singly came from */
    size_t run_count;
    struct rfs_table by_name; /* made by the first search */
    struct rfs_table_entry *indexed;
    struct rfs_node *directory; /* the node that keeps it, if one does */
    struct rfs_list in_kept;
    uint64_t mark; /* for the client's user, who finds it zero */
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
/* Encodes the entries as one reply to LIST, in at most `byte_count` + 32 bytes. Its cookie is
 * `partial`. */
void rfs_listing_export(const struct rfs_listing *listing, struct rfs_encoder *page);

/* `index` is below the count. Any thread may call this on a complete listing. */
void rfs_listing_entry(const struct rfs_listing *listing, size_t index,
                       struct rfs_lookup_result *entry);
/* `entry` may be NULL. */
bool rfs_listing_find(struct rfs_listing *listing, const char *name,
                      struct rfs_lookup_result *entry);

/* Decodes attributes, and fails the decoder unless they are of a file, a directory or a symlink. */
void rfs_get_lookup_result(struct rfs_decoder *decoder, struct rfs_lookup_result *seen);

#endif
