/* A cache in a scratch directory, and made-up files to put into it. Calls wait for their result. */
#ifndef RFS_TESTS_UNIT_FS_CACHE_CACHE_FIXTURE_H
#define RFS_TESTS_UNIT_FS_CACHE_CACHE_FIXTURE_H

#include "fs/cache/cache.h"
#include "tests/unit/suites.h"

#include <glob.h>

#define CHOOSE(under) (&(struct rfs_cache_choice){ .name = (under) })

/* Its bytes follow from `content` and `size`; its path is /models/VERSION. */
struct sample {
    uint64_t version;
    uint64_t content;
    uint64_t size;
    bool with_digest;
};

extern struct rfs_loop *cache_loop;
extern struct rfs_cache *cache;
extern char cache_path[];

void cache_set_up(void);
void cache_tear_down(void);

/* Creates a cache, and returns what its first attempt to load has met, or NULL. */
const struct rfs_error *cache_attempt(struct rfs_cache **out, uint64_t limit);
void cache_start(uint64_t limit);
void cache_stop(void);
void cache_restart(void);
void cache_settle(void);
void cache_wait_for(const bool *done);
uint64_t cache_stat(const char *name);

/* Allocated bytes below the directory, as du counts them. */
uint64_t cache_disk_usage(void);
void cache_remove_directory(void);
/* The paths that match a pattern below the cache's own folder, which last until the next call. */
const glob_t *cache_files(const char *pattern);
void cache_flip_byte(const char *path, uint64_t offset);

struct rfs_hash sample_digest(const struct sample *sample);
struct rfs_cache_entry *sample_open(const struct sample *sample);

/* These two return the blocks that were moved. Reading fails the test on a wrong byte. */
uint32_t sample_write(const struct sample *sample, struct rfs_cache_entry *entry, uint64_t extent,
                      uint32_t blocks);
uint32_t sample_read(const struct sample *sample, struct rfs_cache_entry *entry, uint64_t extent,
                     uint32_t blocks);

/* These two return the bytes that the cache had. Loading also writes those that it had not. */
uint64_t sample_load(const struct sample *sample);
uint64_t sample_cached(const struct sample *sample);

#endif
