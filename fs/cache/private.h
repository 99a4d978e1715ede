/* The parts that make up a cache, for the files that implement cache.h. No part sees this header.
 *
 * Calls go down: io/ moves blocks, manifest/ knows what was warmed, index/ knows what is stored,
 * and disk/ has the files. What the index and the disk report comes back up through callbacks,
 * which cache.c connects.
 */
#ifndef RFS_FS_CACHE_PRIVATE_H
#define RFS_FS_CACHE_PRIVATE_H

#include "fs/cache/cache.h"
#include "fs/cache/io/verify.h"
#include "fs/cache/io/write.h"
#include "fs/cache/manifest/store.h"

/* Where the latest page of a listing ended among the entries. Zero once another choice is made. */
struct rfs_cache_cursor {
    uint64_t choice; /* a hash of it */
    uint64_t position;
    uint64_t generation; /* of the manifests */
    uint64_t content_id; /* of the page's last entry */
};

/* The state of load.c. */
struct rfs_cache_loading {
    uint64_t limit;
    struct rfs_cache_wait *wait;
    bool done;
    struct rfs_error obstacle;
    uint64_t began_us;
    struct rfs_timer retry;
    struct rfs_work work;
    struct rfs_disk_call call;

    /* These, and the disk's directory, belong to the metadata thread during an attempt. */
    bool failed;
    struct rfs_error error;
    struct rfs_disk_space space;
};

struct rfs_cache {
    struct rfs_cache_loading loading;
    struct rfs_cache_disk disk;
    struct rfs_cache_index index;
    struct rfs_catalog *catalog;
    struct rfs_room room;
    struct rfs_manifests manifests;
    struct rfs_manifest_store store;
    struct rfs_cache_reader reader;
    struct rfs_cache_writer writer;
    struct rfs_verifier *verifier;
    struct rfs_cache_cursor cursor;
    char path[];
};

/* An entry is only a key. Contents merge and are freed, so each call looks its content up anew. */
struct rfs_cache_entry {
    struct rfs_cache *cache;
    struct rfs_cache_key key;
    struct rfs_content_hold hold;
    char path[];
};

#endif
