/* The index: the cached contents in memory, their names, and which blocks they have.
 *
 * A content is the bytes of one file. It is found by its digest, or by the identity of any version
 * of a file that is known to have those bytes. Contents with the same digest are merged.
 *
 * Threads:  the loop's thread only. No call blocks.
 * Lifetime: work on other threads never points at a content. It carries the content's id and looks
 *           that up when it is done. A content that loses its files gets a new id, so late results
 *           find nothing.
 */
#ifndef RFS_FS_CACHE_INDEX_CONTENT_H
#define RFS_FS_CACHE_INDEX_CONTENT_H

#include "common/table.h"
#include "fs/cache/disk/disk.h"
#include "fs/cache/index/key.h"

enum { RFS_CONTENT_IDENTITIES = 8, RFS_CONTENT_PATH_SIZE = 300, RFS_MAX_CONTENTS = 1 << 18 };

#define RFS_LARGEST_CONTENT (4096 * RFS_GIB)
#define RFS_NO_SLOT UINT32_MAX

/* One version of a file that is known to have a content's bytes. */
struct rfs_alias {
    struct rfs_hash identity;
    struct rfs_content *content;
    struct rfs_table_entry by_identity;
    struct rfs_list in_content;
};

/* Whether the data file was ever handed out for passthrough. A mapping of it can outlast the
 * descriptor and this process, and nothing tells when it ends. So such a file is removed whole or
 * not at all: the mapping would read a truncated part as zeros. */
enum rfs_passed { RFS_NEVER_PASSED, RFS_PASSED_UNSAVED, RFS_PASSED };

/* One cached content. One that takes no room is a ghost: it remembers when it was last wanted. */
struct rfs_content {
    struct rfs_cache_index *index;

    /* Kept in the catalog. */
    uint64_t id;
    uint64_t size;
    struct rfs_hash digest;
    uint64_t allocated; /* on the disk, as last measured */
    uint64_t stored;    /* bytes of the blocks that are present */
    uint64_t used_us;   /* by the calendar, as are the other times */
    uint64_t visit_us;  /* when the latest pass over it began */
    bool pinned;        /* by a pin of its own; links have others */
    enum rfs_passed passed;
    struct rfs_list aliases; /* the oldest first */
    char *path;

    uint64_t previous_visit_us; /* 0 during the first visit */
    uint64_t visit_bytes;
    uint64_t shedding; /* what metadata operations under way will free */
    uint64_t losses;   /* how often blocks have gone */
    uint64_t stamp;    /* of the data file when all of it was verified; else 0 */
    uint32_t *map;     /* the blocks present in each extent; NULL while that is not loaded */
    uint32_t slot;     /* of its catalog record */
    unsigned writes;   /* under way */
    bool fresh;        /* there are no files with this id */
    bool surveying;    /* the map is being loaded */
    bool audited;      /* the audit need not look for its files */
    bool verify_wanted;
    bool verify_queued;
    bool pin_is_presumed; /* `pinned` stands in for the pins of links that are yet to be loaded */
    bool chosen;          /* these two are manage.c's */
    uint64_t selection;

    unsigned pinned_links;
    struct rfs_list links;
    struct rfs_list holders;
    struct rfs_list *order; /* which of the index's three lists `in_order` is on */
    struct rfs_list in_order;
    struct rfs_list in_mapped;
    struct rfs_list in_unsaved;
    struct rfs_table_entry by_id;
    struct rfs_table_entry by_digest;
};

/* Keeps a content from being evicted, and follows it through merges. */
struct rfs_content_hold {
    struct rfs_content *content; /* NULL while nothing is held */
    struct rfs_list in_holders;
};

/* Refers to a content, and follows it through merges. Only a pinned link keeps it from eviction. */
struct rfs_content_link {
    struct rfs_content *content; /* NULL before it is linked, and once the content is freed */
    struct rfs_list in_links;
    bool pinned; /* set it only while there is no content */
};

/* What the index tells its owner. No callback may add or free a content. */
struct rfs_index_events {
    /* The content's catalog record is out of date. */
    void (*changed)(struct rfs_content *content);
    /* It lost names. Its record must be saved before any block that is written from now on. */
    void (*unshared)(struct rfs_content *content);
    /* It has taken over the links of another. */
    void (*relinked)(struct rfs_content *content);
    /* It is about to be freed. */
    void (*discarded)(struct rfs_content *content);
    /* Its map or its digest has been read from the disk, so it may now be known to be complete. */
    void (*examined)(struct rfs_content *content);
};

struct rfs_cache_index {
    struct rfs_cache_disk *disk;
    const struct rfs_index_events *events;
    struct rfs_table by_id;
    struct rfs_table by_digest;
    struct rfs_table by_identity;
    struct rfs_list evictable; /* these four have the least recently used first */
    struct rfs_list kept;      /* held or pinned */
    struct rfs_list ghosts;
    struct rfs_list mapped;
    uint64_t ghost_count;
    uint64_t max_ghosts;
    uint64_t map_bytes;
    uint64_t id_seed;
    uint64_t calendar_us; /* the latest `used_us` that was given out */
    uint64_t allocated;
    uint64_t leaving; /* the part of `allocated` that metadata operations under way will free */
    uint64_t stored;
};

/* `index` starts zeroed. Returns 0 or -errno; destroy it either way. */
int rfs_cache_index_init(struct rfs_cache_index *index, struct rfs_cache_disk *disk,
                         const struct rfs_index_events *events);
/* Frees every content's memory, and leaves the disk alone. */
void rfs_cache_index_destroy(struct rfs_cache_index *index);

/* Queues the removal of files that no content owns, and counts their `allocated` bytes until they
 * are gone. Without memory it does nothing, and the files stay until the next audit. */
void rfs_cache_index_remove_files(struct rfs_cache_index *index, uint64_t id, uint64_t allocated);

/* Whether enough of it has been asked for since `visit_us` to count as a visit: see room.h. */
static inline bool rfs_content_visited(const struct rfs_content *content)
{
    return content->visit_bytes > content->size / 2;
}

static inline bool rfs_content_is_pinned(const struct rfs_content *content)
{
    return content->pinned || content->pinned_links;
}

void rfs_content_link(struct rfs_content_link *link, struct rfs_content *content);
/* These two are safe on a link without a content. */
void rfs_content_unlink(struct rfs_content_link *link);
void rfs_content_unpin_link(struct rfs_content_link *link);
/* Ends the presumed pins if all links have been loaded, and else makes them the contents' own. */
void rfs_cache_index_settle_pins(struct rfs_cache_index *index, bool links_loaded);

/* Adds a content with no names. NULL without memory. */
struct rfs_content *rfs_content_create(struct rfs_cache_index *index, uint64_t id, uint64_t size);

struct rfs_content *rfs_content_by_id(const struct rfs_cache_index *index, uint64_t id);
struct rfs_content *rfs_content_by_digest(const struct rfs_cache_index *index,
                                          const struct rfs_hash *digest, uint64_t size);
/* The content after this one, or the first for NULL. None may be added or emptied meanwhile. */
struct rfs_content *rfs_content_walk(const struct rfs_cache_index *index,
                                     const struct rfs_content *content);

/* The key's content, or NULL. Changes nothing. */
struct rfs_content *rfs_content_peek(const struct rfs_cache_index *index,
                                     const struct rfs_cache_key *key);
/* The key's content, which learns the key's names; NULL if there is none. The second makes
 * one if it can. Both may free other contents. */
struct rfs_content *rfs_content_find(struct rfs_cache_index *index,
                                     const struct rfs_cache_key *key);
struct rfs_content *rfs_content_obtain(struct rfs_cache_index *index,
                                       const struct rfs_cache_key *key);

void rfs_content_add_identity(struct rfs_content *content, const struct rfs_hash *identity);
void rfs_content_set_path(struct rfs_content *content, const char *path);
/* For a content without a digest. If another has this one, they merge: returns the survivor. */
struct rfs_content *rfs_content_set_digest(struct rfs_content *content,
                                           const struct rfs_hash *digest);

/* Blocks are about to be written under this key. Unless they come under the content's digest, it
 * loses that and its other identities, so that no other file gets them. */
void rfs_content_take_writer(struct rfs_content *content, const struct rfs_cache_key *key);

/* Removes its files and leaves a ghost. */
void rfs_content_empty(struct rfs_content *content);
/* The same, for a content whose blocks turn out to come from different versions. Logs that. */
void rfs_content_distrust(struct rfs_content *content);

/* Call this after any change: it moves the content to the right list, and reports `changed`. */
void rfs_content_changed(struct rfs_content *content);

struct rfs_cache_files rfs_content_files(const struct rfs_content *content);
void rfs_content_set_allocated(struct rfs_content *content, uint64_t allocated);
void rfs_content_set_stored(struct rfs_content *content, uint64_t stored);

/* Marks the map as used, and makes an empty one for a content without files. Returns false if the
 * map has to be loaded from the disk. */
bool rfs_content_touch_map(struct rfs_content *content);
/* Takes ownership of `map`. Other contents may lose their maps, to bound the memory. */
void rfs_content_set_map(struct rfs_content *content, uint32_t *map);
/* Does nothing but note a loss while the map is not loaded. */
void rfs_content_set_present(struct rfs_content *content, uint64_t extent, uint32_t present);
/* Blocks have gone, so the content no longer counts as verified. */
void rfs_content_note_loss(struct rfs_content *content);

/* Submits a metadata operation on the content's files. */
void rfs_content_submit(const struct rfs_content *content, struct rfs_meta_op *op);
/* For that operation's `done`: records what the files now take, and returns their content. NULL if
 * the content has lost these files meanwhile. */
struct rfs_content *rfs_content_after_op(const struct rfs_cache_index *index,
                                         const struct rfs_meta_op *op);

#endif
