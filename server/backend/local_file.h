/* The open files of local directories. local_read.h reads them.
 *
 * Threads:  the loop's thread only, except where a function says otherwise.
 * Lifetime: that of the version in it.
 */
#ifndef RFS_SERVER_BACKEND_LOCAL_FILE_H
#define RFS_SERVER_BACKEND_LOCAL_FILE_H

#include "server/backend/change_detector.h"
#include "server/backend/root.h"
#include "server/backend/state_dir.h"

#include <linux/magic.h>

struct rfs_local_file;

struct rfs_local_files {
    /* The owner sets these, and zeroes the rest. */
    struct rfs_versions *versions;
    struct rfs_disks *disks;
    struct rfs_digester *digester;
    /* The file no longer awaits its stored digest, or has got it after all. */
    void (*loaded)(struct rfs_local_file *file);
    /* Every extent's hash is now known, and so the digest. */
    void (*digested)(struct rfs_local_file *file);

    struct rfs_state_dir state_dir;
    struct rfs_table by_inode;
    uint64_t disk_bytes;
    uint64_t digests_loaded;
};

struct rfs_local_file {
    struct rfs_version version;
    struct rfs_local_files *files;
    struct rfs_table_entry by_inode;
    struct rfs_disk *disk;
    int fd;
    struct stat status; /* as it was opened */
    struct rfs_change_detector detector;
    bool digest_disproved;
    struct rfs_digest_record record;
    uint64_t hashes_known;
    struct rfs_state_waiter record_waiter;
    struct rfs_disk_job closing;

    /* These belong to local_read.h. */
    struct rfs_disk_queue reads;
    size_t read_count;     /* those that are on the disk, or wait for it */
    struct rfs_runs *runs; /* NULL unless it is on FUSE, and was read lately */
    struct rfs_timer close_runs;
    struct rfs_disk_queue checks;
    struct rfs_list unchecked; /* the reads that wait for the next look at the file's times */
    size_t unchecked_count;
    bool is_checking;
    struct rfs_timer start_check;
};

static inline bool rfs_local_file_is_on_fuse(const struct rfs_local_file *file)
{
    return file->detector.filesystem == FUSE_SUPER_MAGIC;
}

static inline struct rfs_local_file *rfs_local_file_of(const struct rfs_version *version)
{
    return container_of(version, struct rfs_local_file, version);
}

/* Until this is called, digests are not stored. */
int rfs_local_files_use_state_dir(struct rfs_local_files *files, const char *path,
                                  struct rfs_error *error);
/* Lets in the writers that are waiting for our read leases. Call on SIGIO. */
void rfs_local_files_yield(struct rfs_local_files *files);

/* Blocks, and is for a disk's job. The result must go to rfs_local_file_share in the job's `done`,
 * while the caller still holds the export. */
int rfs_local_file_open(const struct rfs_root *root, const char *path, struct rfs_local_file **out,
                        struct rfs_error *error);
/* Gets the shared file: the one given, unless one of the same version is open already. */
struct rfs_local_file *rfs_local_file_share(struct rfs_local_file *opened);

/* Records an extent's trusted hash. The last one to be missing completes the digest. */
void rfs_local_file_learn(struct rfs_local_file *file, uint64_t extent,
                          const struct rfs_hash *hash);
/* Whether the file has lost its last name. Blocks, and suits any thread. */
bool rfs_local_file_is_deleted(const struct rfs_local_file *file);

/* These are as in struct rfs_backend. */
bool rfs_local_file_is_being_written(struct rfs_version *version);
void rfs_local_file_close(struct rfs_version *version);

#endif
