/* Open files, one for each version, shared by all sessions; and checked reads of their extents.
 *
 * Threads:  the loop's thread only, except where a function says otherwise.
 * Lifetime: counted. Whoever gets one puts it back.
 */
#ifndef RFS_SERVER_BACKEND_VERSION_H
#define RFS_SERVER_BACKEND_VERSION_H

#include "common/table.h"
#include "server/backend/change_detector.h"
#include "server/backend/root.h"
#include "server/backend/state_dir.h"

struct rfs_version;

struct rfs_versions {
    struct rfs_state_dir state_dir;
    /* The version no longer awaits its stored digest, or has got it after all. */
    void (*loaded)(struct rfs_version *version);
    /* Every extent's hash is now known, and so the digest. */
    void (*digested)(struct rfs_version *version);
    /* The file was, or may have been, changed in place. */
    void (*invalidated)(struct rfs_version *version);
    struct rfs_table open;
    struct rfs_table by_inode; /* the same versions */
    uint64_t disk_bytes;
    uint64_t digests_loaded;
};

struct rfs_version {
    struct rfs_versions *versions;
    struct rfs_table_entry entry;
    struct rfs_table_entry by_inode;
    unsigned references;
    struct rfs_export *export;
    struct rfs_disk *disk;
    size_t fills; /* under way; the arena counts them */
    struct rfs_disk_queue reads;
    int fd;
    char *name;         /* for messages */
    struct stat status; /* as it was opened */
    struct rfs_change_detector detector;
    enum rfs_verdict verdict; /* once it is not RFS_UNCHANGED, nothing more is read */
    bool digest_disproved;
    struct rfs_digest_record record;
    uint64_t hashes_known;
    bool awaits_record; /* from the state directory, and only briefly */
    struct rfs_state_waiter record_waiter;
    struct rfs_list opens; /* struct rfs_open, of every session */
    struct rfs_disk_job closing;
};

/* Reads one extent, sums it, and makes sure that it belongs to the version. */
struct rfs_extent_read {
    struct rfs_version *version;
    uint64_t extent;
    void *buffer;
    /* `error` is NULL on success. */
    void (*done)(struct rfs_extent_read *read, const struct rfs_error *error);
    bool patient; /* nobody waits for it yet, so `done` may wait for other reads to end */
    struct rfs_extent_sums sums;
    bool trusted; /* its hash may count towards a digest */

    struct rfs_disk_job job;
    uint64_t started_us;
    uint64_t took_us;
    ssize_t length; /* or -errno */
    struct rfs_stat_snapshot snapshot;
};

/* Call it once the callbacks are set. Until then, digests are not stored. */
int rfs_versions_use_state_dir(struct rfs_versions *versions, struct rfs_disks *disks,
                               const char *path, struct rfs_error *error);

/* Blocks, and is for a disk's job. The result must go to rfs_version_share in the job's `done`,
 * while the caller still holds the export. */
int rfs_version_open(struct rfs_versions *versions, const struct rfs_root *root, const char *path,
                     struct rfs_version **out, struct rfs_error *error);
/* Gets the shared version: the one given, unless an equal one is open already. */
struct rfs_version *rfs_version_share(struct rfs_version *opened);
/* Gets an open version; NULL if there is none. */
struct rfs_version *rfs_version_find(struct rfs_versions *versions, const struct rfs_hash *id);
struct rfs_version *rfs_version_get(struct rfs_version *version);
void rfs_version_put(struct rfs_version *version);

/* Holds the version until `done`, which never runs inside this call. */
void rfs_version_read(struct rfs_extent_read *read);
/* Records an extent's trusted hash. The last one to be missing completes the digest. */
void rfs_version_learn(struct rfs_version *version, uint64_t extent, const struct rfs_hash *hash);

/* Whether bytes that were read earlier, perhaps while it was open before, may still be served. */
bool rfs_version_read_is_valid(struct rfs_version *version, const struct rfs_extent_read *earlier);

/* Whether the file has lost its last name. Blocks, and suits any thread. */
bool rfs_version_is_deleted(const struct rfs_version *version);

/* ESTALE for a file that was changed in place; EREMCHG where that is not sure, which tells a
 * client to open it again and compare. */
int rfs_version_fail_stale(const struct rfs_version *version, struct rfs_error *error);

/* Lets in the writers that are waiting for our read leases. Call on SIGIO. */
void rfs_versions_yield(struct rfs_versions *versions);

#endif
