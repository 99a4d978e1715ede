/* What the parts of the cache share. Only the loop's thread touches it.
 *
 * Work on other threads never points at a content. It carries the content's id and looks that up
 * when it is done. A content that loses its files gets a new id, so late results find nothing.
 */
#ifndef RFS_FS_CACHE_STATE_H
#define RFS_FS_CACHE_STATE_H

#include "common/event/ring.h"
#include "common/table.h"
#include "fs/cache/cache.h"
#include "fs/cache/disk/directory.h"
#include "fs/cache/disk/files.h"

enum {
    RFS_CATALOG_RECORD_SIZE = 512,
    RFS_CONTENT_IDENTITIES = 8,
    RFS_CONTENT_PATH_SIZE = 300,
    RFS_MAX_CONTENTS = 1 << 18
};

#define RFS_LARGEST_CONTENT (4096 * RFS_GIB)
#define RFS_NO_SLOT UINT32_MAX

/* One version of a file that is known to have a content's bytes. */
struct rfs_alias {
    struct rfs_hash identity;
    struct rfs_content *content;
    struct rfs_table_entry by_identity;
    struct rfs_list in_content;
};

/* A mapping of a lent data file outlasts the loan, and this process too, and nothing tells when it
 * ends. Such a file is removed whole or not at all: the mapping would read a cut as zeros. */
enum rfs_passed { RFS_NEVER_PASSED, RFS_PASSED_UNSAVED, RFS_PASSED };

/* One cached content. One that takes no room is a ghost: it remembers when it was last wanted. */
struct rfs_content {
    struct rfs_cache *cache;

    /* Kept in the catalog. */
    uint64_t id;
    uint64_t size;
    struct rfs_hash digest;
    uint64_t allocated; /* on the disk, as last measured */
    uint64_t stored;    /* bytes of the blocks that are present */
    uint64_t used_us;   /* by the calendar, as are the other times */
    uint64_t visit_us;  /* when the latest pass over it began */
    bool pinned;
    enum rfs_passed passed;
    struct rfs_list aliases; /* the oldest first */
    char *path;

    uint64_t previous_visit_us; /* 0 during the first visit */
    uint64_t visit_bytes;
    uint64_t shedding; /* what metadata operations under way will free */
    uint64_t losses;   /* how often blocks have gone */
    uint64_t stamp;    /* of the data file when all of it was verified; else 0 */
    uint32_t *map;     /* the blocks present in each extent; NULL while that is not loaded */
    uint32_t slot;
    unsigned writes;
    bool fresh; /* there are no files with this id */
    bool surveying;
    bool audited;
    bool verify_wanted;
    bool verify_queued;

    struct rfs_list holders;
    struct rfs_list *order; /* which of the cache's three lists `in_order` is on */
    struct rfs_list in_order;
    struct rfs_list in_mapped;
    struct rfs_list in_unsaved;
    struct rfs_table_entry by_id;
    struct rfs_table_entry by_digest;
};

/* Only a key: contents merge and go, so each call looks its content up anew. */
struct rfs_cache_entry {
    struct rfs_cache *cache;
    struct rfs_cache_key key;
    struct rfs_content *held;
    struct rfs_list in_holders;
    char path[];
};

struct rfs_cache_io;

/* Reads, or writes: some running and the rest waiting, which bounds the open descriptors. */
struct rfs_lane {
    void (*start)(struct rfs_cache_io *transfer);
    unsigned max;
    unsigned count;
    struct rfs_list running; /* the oldest first */
    struct rfs_list waiting;
};

struct rfs_cache {
    struct rfs_loop *loop;
    struct rfs_cache_directory directory;
    struct rfs_ring *ring;
    struct rfs_workqueue *readers;
    struct rfs_workqueue
        *meta_thread; /* one thread makes every change but the data's, and so in order */
    struct rfs_catalog *catalog;
    struct rfs_verifier *verifier;
    struct rfs_lane reads;
    struct rfs_lane writes;
    struct rfs_timer stall;
    unsigned meta_ops;
    bool closing;

    struct rfs_table by_id;
    struct rfs_table by_digest;
    struct rfs_table by_identity;
    struct rfs_list evictable; /* these four have the least recently used first */
    struct rfs_list kept;
    struct rfs_list ghosts;
    struct rfs_list mapped;
    uint64_t ghost_count;
    uint64_t map_bytes;
    uint64_t id_seed;
    uint64_t calendar_us;

    uint64_t limit;
    uint64_t disk_room; /* the most that the disk lets the cache take */
    uint64_t folders;
    uint64_t allocated;
    uint64_t leaving;  /* the part of `allocated` that metadata operations under way will free */
    uint64_t reserved; /* for writes under way */
    uint64_t stored;

    uint64_t asked_us; /* when a caller last read or wrote */
    uint64_t paused_until_us;
    struct rfs_error failure; /* the latest, if `counters.disk_errors` */
    struct rfs_cache_counters counters;
    char path[];
};

/* Counts and reports a failure of the disk. */
void rfs_cache_note_failure(struct rfs_cache *cache, int result, const char *action);

#endif
