#include "server/backend/local_file.h"

#include "common/access.h"
#include "common/process.h"
#include "server/backend/digest_key.h"
#include "server/backend/names.h"
#include "server/backend/runs.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void close_file(struct rfs_disk_job *job)
{
    close(container_of(job, struct rfs_local_file, closing)->fd);
}

static void free_file(struct rfs_local_file *file)
{
    free(file->record.extent_hashes);
    free(file->version.name);
    free(file);
}

static void closed(struct rfs_disk_job *job, int refusal)
{
    struct rfs_local_file *file = container_of(job, struct rfs_local_file, closing);

    (void)refusal;
    rfs_disk_queue_close(&file->reads);
    rfs_disk_queue_close(&file->checks);
    rfs_export_put(file->version.export);
    free_file(file);
}

/* The last close of an unlinked file frees its blocks, which takes a while. */
static void start_closing(struct rfs_local_file *file)
{
    file->closing = (struct rfs_disk_job){ .run = close_file, .done = closed };
    rfs_disk_queue_submit(&file->disk->lanes[RFS_LANE_NAMES].own, &file->closing);
}

static void set_digest(struct rfs_local_file *file, struct rfs_hash digest)
{
    file->record.digest = digest;
    file->version.digest = digest;
}

static int load(struct rfs_local_file *file)
{
    struct rfs_digest_record *record = &file->record;
    struct rfs_file_place place;
    int result = rfs_change_detector_start(&file->detector, file->fd);

    if (result)
        return result;
    file->status = file->detector.baseline.status;
    result = rfs_access_apply_acl(file->fd, &file->status);
    if (result)
        return result;
    file->version.attributes = rfs_file_attributes(&file->status);
    record->version = file->version.attributes.version;
    if (rfs_file_place_find(file->fd, &file->detector.baseline, &place) == 0)
        record->lasting_key = rfs_digest_key(&file->status, &place);
    record->size = (uint64_t)file->status.st_size;
    if (record->size > RFS_LARGEST_FILE)
        return -EFBIG;
    record->extent_hashes = calloc(rfs_extent_count(record->size) + 1, sizeof(struct rfs_hash));
    if (!record->extent_hashes)
        return -ENOMEM;
    if (record->size == 0)
        set_digest(file, rfs_content_digest(record->extent_hashes, 0));
    /* Clients say what to read next, and a replica should read only its own extents. A run reads
     * one at a time, and needs the kernel to read ahead. */
    posix_fadvise(file->fd, 0, 0,
                  rfs_local_file_is_on_fuse(file) ? POSIX_FADV_SEQUENTIAL : POSIX_FADV_RANDOM);
    return 0;
}

static int open_regular_file(const struct rfs_root *root, const char *path, struct rfs_error *error)
{
    struct stat status;
    int path_fd = rfs_root_find(root, path, &status, error);
    int fd;

    if (path_fd < 0)
        return path_fd;
    fd = S_ISREG(status.st_mode) ? rfs_reopen(path_fd) : -ENOENT;
    close(path_fd);
    return fd < 0
               ? rfs_fail_errno(error, RFS_IO, -fd, "cannot open %s/%s", root->export->name, path)
               : fd;
}

int rfs_local_file_open(const struct rfs_root *root, const char *path, struct rfs_local_file **out,
                        struct rfs_error *error)
{
    int fd = open_regular_file(root, path, error);
    struct rfs_local_file *file = fd < 0 ? NULL : calloc(1, sizeof(*file));
    int result;

    if (fd < 0)
        return fd;
    if (!file) {
        close(fd);
        return rfs_fail_memory(error);
    }
    file->files = root->export->files;
    file->fd = fd;
    rfs_list_init(&file->unchecked);
    file->disk = rfs_disk_current() ? rfs_disk_current() : root->export->disk;
    file->version = (struct rfs_version){ .backend = root->export->backend,
                                          .export = root->export,
                                          .group = &file->disk->fill_group };
    if (asprintf(&file->version.name, "%s/%s", root->export->name, path) < 0)
        file->version.name = NULL;
    result = file->version.name ? load(file) : -ENOMEM;
    if (result) {
        close(fd);
        free_file(file);
        return rfs_fail_errno(error, RFS_IO, -result, "cannot open %s/%s", root->export->name,
                              path);
    }
    *out = file;
    return 0;
}

static uint64_t inode_key(const struct rfs_local_file *file)
{
    return rfs_mix(file->status.st_dev) ^ file->status.st_ino;
}

/* Both file leases count, since either version may have been opened first. So does mtime, which
 * shows a change that breaks no lease: one to an overlay's layer, or a rollback of ZFS. */
static bool has_same_bytes(const struct rfs_local_file *earlier,
                           const struct rfs_local_file *opened)
{
    return earlier->status.st_dev == opened->status.st_dev &&
           earlier->status.st_ino == opened->status.st_ino &&
           earlier->record.size == opened->record.size &&
           earlier->version.verdict == RFS_UNCHANGED &&
           rfs_compare_times(&earlier->status.st_mtim, &opened->status.st_mtim) == 0 &&
           rfs_change_detector_rules_out_writers(&earlier->detector, earlier->fd) &&
           rfs_change_detector_rules_out_writers(&opened->detector, opened->fd);
}

/* A chmod, a link or a rename makes a new version, and so does a write that restores mtime. Only a
 * file lease that was held all along tells them apart. */
static void inherit_hashes(struct rfs_local_file *opened)
{
    struct rfs_local_file *earlier = RFS_TABLE_FIND(&opened->files->by_inode, inode_key(opened),
                                                    struct rfs_local_file, by_inode);

    for (; earlier && !rfs_hash_known(&opened->record.digest);
         earlier = RFS_TABLE_FIND_NEXT(earlier, struct rfs_local_file, by_inode)) {
        if (!has_same_bytes(earlier, opened))
            continue;
        for (uint64_t extent = 0; extent < rfs_extent_count(opened->record.size); extent++) {
            if (rfs_hash_known(&earlier->record.extent_hashes[extent]))
                rfs_local_file_learn(opened, extent, &earlier->record.extent_hashes[extent]);
        }
    }
}

/* A record that comes late must agree with the extents that have been read meanwhile. */
static bool adopt_record(struct rfs_local_file *file, const struct rfs_digest_record *stored)
{
    struct rfs_digest_record *record = &file->record;
    uint64_t count = rfs_extent_count(record->size);

    if (rfs_hash_known(&record->digest))
        return false;
    for (uint64_t extent = 0; extent < count; extent++) {
        if (rfs_hash_known(&record->extent_hashes[extent]) &&
            !rfs_hash_equal(&record->extent_hashes[extent], &stored->extent_hashes[extent])) {
            rfs_state_dir_forget(&file->files->state_dir, stored);
            return false;
        }
    }
    memcpy(record->extent_hashes, stored->extent_hashes, count * sizeof(struct rfs_hash));
    set_digest(file, stored->digest);
    file->hashes_known = count;
    file->files->digests_loaded++;
    return true;
}

static void record_found(struct rfs_state_dir *state_dir, const struct rfs_digest_record *stored)
{
    struct rfs_local_files *files = container_of(state_dir, struct rfs_local_files, state_dir);
    struct rfs_version *version = rfs_version_find(files->versions, &stored->version);

    if (!version)
        return;
    if (adopt_record(rfs_local_file_of(version), stored) && !version->awaits_digest)
        files->loaded(rfs_local_file_of(version));
    rfs_version_put(version);
}

static void stop_awaiting_record(struct rfs_state_waiter *waiter, const struct rfs_error *error)
{
    struct rfs_local_file *file = container_of(waiter, struct rfs_local_file, record_waiter);

    (void)error;
    file->version.awaits_digest = false;
    file->files->loaded(file);
    rfs_version_put(&file->version);
}

static void load_record(struct rfs_local_file *file)
{
    file->record_waiter.done = stop_awaiting_record;
    file->version.awaits_digest =
        rfs_state_dir_load(&file->files->state_dir, &file->record, &file->record_waiter);
    if (file->version.awaits_digest)
        rfs_version_get(&file->version);
}

int rfs_local_files_use_state_dir(struct rfs_local_files *files, const char *path,
                                  struct rfs_error *error)
{
    files->state_dir.found = record_found;
    return rfs_state_dir_start(&files->state_dir, files->disks, path, error);
}

struct rfs_local_file *rfs_local_file_share(struct rfs_local_file *opened)
{
    struct rfs_local_files *files = opened->files;
    struct rfs_version *known = rfs_version_find(files->versions, &opened->record.version);

    assert(rfs_loop_is_current(opened->version.export->loop));
    rfs_export_get(opened->version.export);
    rfs_disk_queue_open(&opened->reads, opened->disk, RFS_LANE_DATA);
    opened->checks.max_running = 1;
    rfs_disk_queue_open(&opened->checks, opened->disk, RFS_LANE_DATA);
    if (known) {
        start_closing(opened);
        return rfs_local_file_of(known);
    }
    rfs_version_add(files->versions, &opened->version);
    inherit_hashes(opened);
    if (!rfs_hash_known(&opened->record.digest))
        load_record(opened);
    rfs_table_insert(&files->by_inode, &opened->by_inode, inode_key(opened));
    /* A writer's SIGIO may have come before the version was in the table. */
    rfs_change_detector_yield(&opened->detector, opened->fd);
    return opened;
}

void rfs_local_file_close(struct rfs_version *version)
{
    struct rfs_local_file *file = rfs_local_file_of(version);

    assert(rfs_loop_is_current(version->export->loop));
    rfs_table_remove(&file->files->by_inode, &file->by_inode);
    rfs_timer_stop(&file->close_runs);
    if (file->runs)
        rfs_runs_close(file->runs);
    start_closing(file);
}

void rfs_local_files_yield(struct rfs_local_files *files)
{
    for (struct rfs_table_entry *entry = rfs_table_walk(&files->by_inode, NULL); entry;
         entry = rfs_table_walk(&files->by_inode, entry)) {
        struct rfs_local_file *file = container_of(entry, struct rfs_local_file, by_inode);

        rfs_change_detector_yield(&file->detector, file->fd);
    }
}

bool rfs_local_file_is_being_written(struct rfs_version *version)
{
    struct rfs_local_file *file = rfs_local_file_of(version);

    rfs_change_detector_renew(&file->detector, file->fd);
    return !rfs_change_detector_trusts(&file->detector, rfs_now_us());
}

/* NFS and libfuse give an open file a hidden name in place of deleting it. */
static bool has_hidden_name(int fd)
{
    char path[PATH_MAX] = "";
    const char *name =
        readlink(rfs_descriptor_link(fd).path, path, sizeof(path) - 1) > 0 ? strrchr(path, '/') : 0;
    char digit;

    return name && (sscanf(name, "/.nfs%*15[0-9a-f]%c", &digit) == 1 ||
                    sscanf(name, "/.fuse_hidden%*15[0-9a-f]%c", &digit) == 1);
}

bool rfs_local_file_is_deleted(const struct rfs_local_file *file)
{
    struct statx status;

    if (statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_NLINK, &status))
        return errno == ESTALE || errno == ENOENT;
    /* Some FUSE filesystems count no links at all. */
    return (status.stx_nlink == 0 && file->status.st_nlink > 0) ||
           (status.stx_nlink == 1 && has_hidden_name(file->fd));
}

void rfs_local_file_learn(struct rfs_local_file *file, uint64_t extent, const struct rfs_hash *hash)
{
    struct rfs_digest_record *record = &file->record;

    if (rfs_hash_known(&record->extent_hashes[extent]) || file->version.verdict != RFS_UNCHANGED)
        return;
    record->extent_hashes[extent] = *hash;
    if (++file->hashes_known < rfs_extent_count(record->size))
        return;
    set_digest(file, rfs_content_digest(record->extent_hashes, record->size));
    file->files->digested(file);
}
