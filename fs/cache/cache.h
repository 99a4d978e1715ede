/* The disk cache: verified blocks of file contents, kept across mounts.
 *
 * Threads:  the loop's thread only. Only create and destroy wait for the disk.
 * Errors:   a failing disk is reported and counted here; callers see only misses and refusals.
 * Lifetime: a request and its buffer belong to the cache until `done`, which never runs inside
 *           the call that submits it. An entry may be closed while its requests are under way.
 */
#ifndef RFS_FS_CACHE_CACHE_H
#define RFS_FS_CACHE_CACHE_H

#include "common/checksum.h"
#include "common/error.h"
#include "common/loop.h"

struct rfs_cache;
struct rfs_cache_entry;

struct rfs_cache_key {
    struct rfs_hash identity; /* one version of a file on one server */
    struct rfs_hash digest;   /* of its content; zero while that is not known */
    uint64_t size;
    const char *path; /* for listings only; copied */
};

struct rfs_cache_request {
    uint64_t extent;
    uint32_t blocks; /* asked for; in `done`, those that were verified or stored */
    /* Where block 0 belongs: page-aligned and RFS_EXTENT_SIZE long. Nothing outside the blocks
     * asked for is touched, and a write changes nothing. */
    void *buffer;
    struct rfs_extent_sums sums; /* given for a write; filled by a read that finds blocks */
    void (*done)(struct rfs_cache_request *request);
};

struct rfs_cache_counters {
    uint64_t checksum_errors;
};

/* `limit` is in bytes; RFS_OPTION_UNSET takes a share of the free space. */
int rfs_cache_create(struct rfs_loop *loop, const char *directory, uint64_t limit,
                     struct rfs_cache **out, struct rfs_error *error);
/* Turns the loop until pending work is on the disk. Every entry must be closed. */
void rfs_cache_destroy(struct rfs_cache *cache);

/* Finds the entry by digest or identity, or starts an empty one. NULL if it cannot. */
struct rfs_cache_entry *rfs_cache_open(struct rfs_cache *cache, const struct rfs_cache_key *key);
void rfs_cache_close(struct rfs_cache_entry *entry);

/* Tells an open entry its digest. Equal content that is already stored then serves it too. */
void rfs_cache_set_digest(struct rfs_cache_entry *entry, const struct rfs_hash *digest);

/* Reads those of the blocks that are stored, and verifies them; bad ones are forgotten. Returns
 * false, and never calls `done`, when it is already known that none is stored. */
bool rfs_cache_read(struct rfs_cache_entry *entry, struct rfs_cache_request *request);

/* Stores verified blocks. Returns false, and never calls `done`, when they are already stored,
 * are not worth the room, or the disk is failing. */
bool rfs_cache_write(struct rfs_cache_entry *entry, struct rfs_cache_request *request);

struct rfs_cache_counters rfs_cache_counters(const struct rfs_cache *cache);
json_t *rfs_cache_stats(const struct rfs_cache *cache);

#endif
