/* One version of a regular file, and its extents.
 *
 * The file is the version that its node names, on the server that its node names. That server is
 * the file's origin. The first bytes fetched of an extent fix the extent's hash, whichever server
 * or cache they came from, and any later bytes must match it. So a reader never gets a mix of two
 * versions.
 *
 * source.h has the servers that the file is open on, and open.h opens and closes it.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a file lasts as long as its node, since the kernel may keep its pages that long.
 */
#ifndef RFS_FS_CLIENT_FILE_FILE_H
#define RFS_FS_CLIENT_FILE_FILE_H

#include "common/event/loop.h"
#include "fs/client/names/node.h"
#include "fs/client/replica/replica_set.h"

/* A request that arrives this soon after a wait in vain has ended comes from the same reader. */
#define RFS_FOLLOWS_WITHIN_US (500 * RFS_MILLISECOND)
/* How often a file is reviewed while someone waits for its sources. */
#define RFS_REVIEW_EVERY_US (25 * RFS_MILLISECOND)

struct rfs_extent {
    struct rfs_file *file;
    struct rfs_table_entry entry; /* its key is the extent's number */
    struct rfs_hash hash;         /* zero until bytes are fetched */
    struct rfs_lease *lease;      /* a lease that new fetches may share */
    uint32_t comparison_round;    /* the last comparison that has checked the extent */
    /* The replicas whose disks have failed on it since the last good block. fs/client/io keeps it.
     */
    struct rfs_replica_set failed_disks;

    /* These belong to fs/client/io. */
    struct rfs_buffer *buffer;
    uint32_t bad_tries;     /* fetches that failed since the last good block */
    uint64_t refused_lease; /* `asked_us` of the last lease that was refused */
    uint64_t failed_us;     /* when a read of the extent last timed out */

    /* This belongs to fs/client/fill. */
    uint32_t dropped; /* blocks that were not written to the disk cache, because it was busy */

    /* These belong to fs/client/prefetch. */
    uint32_t in_page_cache; /* blocks; stale unless `page_epoch` is the file's */
    uint32_t page_epoch;
};

struct rfs_file {
    struct rfs_client *client;
    struct rfs_node *node;
    uint64_t size;
    struct rfs_table extents;
    uint64_t fixed_extents; /* how many have their hash */
    struct rfs_hash digest; /* zero while it is not known */
    /* The store that its bytes come from, through any relays, and its version there. It is zero
     * until the origin has opened the file. */
    struct rfs_file_copy provenance;
    /* The origin before the last failover, if that had the same provenance; otherwise zero. */
    struct rfs_file_copy equal_origin;
    uint64_t ranking_key; /* see home.h */
    /* The digest of the cached copy that the kernel has read by passthrough, or zero. Such reads
     * fix no extent's hash. */
    struct rfs_hash passed_digest;
    bool is_resident;      /* its readers have all of it in memory; the mount keeps this */
    bool overwritten;      /* the origin has other bytes now, though under the same version */
    uint32_t origin_epoch; /* goes up with each failover to another provenance */
    uint32_t page_epoch;   /* goes up when the kernel may have dropped the file's pages */
    uint64_t progress_us;  /* when a server last gave bytes of it, or a failover moved on */
    /* The copies that an earlier worker had open. Their names may have gone since. */
    struct rfs_file_copy *former_copies;
    size_t former_copy_count;

    unsigned opens;
    unsigned internal_opens; /* how many of the opens are the client's own, and no reader's */
    struct rfs_list in_open_files;
    struct rfs_list sources;
    struct rfs_table sources_by_replica;
    bool is_mostly_unproven; /* so it is not opened at further homes */
    struct rfs_list openings;
    unsigned opening_count;
    struct rfs_list parked_reads;    /* reads that wait for a source; fs/client/io keeps the list */
    struct rfs_list waiting_fetches; /* those that wait for a home to open the file; the same */
    uint64_t source_wanted_until_us; /* by reads that meanwhile wait for a slow cache disk */
    struct rfs_timer review;
    uint64_t sourceless_since_us;
    struct rfs_comparison *comparison; /* while a source is being compared */
    uint32_t comparison_round;
    uint64_t compared_us; /* when a comparison last moved on */

    uint64_t held_up_us; /* when a lease was last found to wait for a slow disk */
    /* See rfs_file_note_vain_wait. */
    uint64_t vain_since_us;
    uint64_t vain_until_us;

    /* These belong to fs/client/fill. They outlast a close, since blocks may still arrive. */
    struct rfs_cache_entry *cache_entry; /* NULL for a file that is not cached */
    struct rfs_list in_caching;
    struct rfs_list in_backfill;

    /* This belongs to fs/client/prefetch. */
    struct rfs_prefetcher *prefetcher;
};

/* Finds or makes a regular file's record, without opening it; NULL without memory. */
struct rfs_file *rfs_file_of(struct rfs_node *node);
/* For a closed file whose node is being destroyed. */
void rfs_file_destroy(struct rfs_file *file);

/* Something has changed about the file's sources. If the file is open, open.c looks at them again
 * before the loop next waits. */
void rfs_file_review(struct rfs_file *file);

/* When a server last gave bytes of the file, or its failover or its model's moved on. */
uint64_t rfs_file_advanced_us(const struct rfs_file *file);
/* Whether a lease on the file is waiting for a slow disk now. */
bool rfs_file_is_held_up(const struct rfs_file *file);
/* Whether it is held up, and no bytes of it are coming in either. */
bool rfs_file_is_stalled(const struct rfs_file *file);

/* An open has waited for the file since that time, and now goes on without it. What follows at once
 * inherits its deadline, so that a reader waits for `timeout` only once. */
void rfs_file_note_vain_wait(struct rfs_file *file, uint64_t since_us);
/* The arrival that counts for a request for the file that really arrived at that time. */
uint64_t rfs_file_arrival_us(const struct rfs_file *file, uint64_t arrived_us);

/* Finds or makes the record of an extent; NULL without memory. */
struct rfs_extent *rfs_file_extent(struct rfs_file *file, uint64_t number);
uint32_t rfs_extent_size(const struct rfs_extent *extent);
/* Fixes the extent's hash if it has none yet. Returns whether bytes with `hash` are the file's. */
bool rfs_extent_accept(struct rfs_extent *extent, const struct rfs_hash *hash);

#endif
