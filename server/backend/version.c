#include "server/backend/version.h"

#include "common/access.h"
#include "common/process.h"
#include "server/backend/digest_key.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void close_file(struct rfs_disk_job *job)
{
    close(container_of(job, struct rfs_version, closing)->fd);
}

static void free_version(struct rfs_version *version)
{
    free(version->record.extent_hashes);
    free(version->name);
    free(version);
}

static void closed(struct rfs_disk_job *job, int refusal)
{
    struct rfs_version *version = container_of(job, struct rfs_version, closing);

    (void)refusal;
    rfs_disk_queue_close(&version->reads);
    rfs_export_put(version->export);
    free_version(version);
}

/* The last close of an unlinked file frees its blocks, which takes a while. */
static void start_closing(struct rfs_version *version)
{
    version->closing = (struct rfs_disk_job){ .run = close_file, .done = closed };
    rfs_disk_queue_submit(&version->disk->lanes[RFS_LANE_NAMES].own, &version->closing);
}

static int load(struct rfs_version *version)
{
    struct rfs_digest_record *record = &version->record;
    struct rfs_file_place place;
    int result = rfs_change_detector_start(&version->detector, version->fd);

    if (result)
        return result;
    version->status = version->detector.baseline.status;
    result = rfs_access_apply_acl(version->fd, &version->status);
    if (result)
        return result;
    record->version = rfs_version_of(&version->status);
    if (rfs_file_place_find(version->fd, &version->detector.baseline, &place) == 0)
        record->lasting_key = rfs_digest_key(&version->status, &place);
    record->size = (uint64_t)version->status.st_size;
    if (record->size > RFS_LARGEST_FILE)
        return -EFBIG;
    record->extent_hashes = calloc(rfs_extent_count(record->size) + 1, sizeof(struct rfs_hash));
    if (!record->extent_hashes)
        return -ENOMEM;
    if (record->size == 0)
        record->digest = rfs_content_digest(record->extent_hashes, 0);
    /* Clients say what to read next, and a replica should read only its own extents. */
    posix_fadvise(version->fd, 0, 0, POSIX_FADV_RANDOM);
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

int rfs_version_open(struct rfs_versions *versions, const struct rfs_root *root, const char *path,
                     struct rfs_version **out, struct rfs_error *error)
{
    int fd = open_regular_file(root, path, error);
    struct rfs_version *version = fd < 0 ? NULL : calloc(1, sizeof(*version));
    int result;

    if (fd < 0)
        return fd;
    if (!version) {
        close(fd);
        return rfs_fail_memory(error);
    }
    *version = (struct rfs_version){ .versions = versions,
                                     .references = 1,
                                     .export = root->export,
                                     .fd = fd,
                                     .disk = rfs_disk_current() ? rfs_disk_current()
                                                                : root->export->disk };
    rfs_list_init(&version->opens);
    if (asprintf(&version->name, "%s/%s", root->export->name, path) < 0)
        version->name = NULL;
    result = version->name ? load(version) : -ENOMEM;
    if (result) {
        close(fd);
        free_version(version);
        return rfs_fail_errno(error, RFS_IO, -result, "cannot open %s/%s", root->export->name,
                              path);
    }
    *out = version;
    return 0;
}

struct rfs_version *rfs_version_get(struct rfs_version *version)
{
    assert(version->references > 0);
    version->references++;
    return version;
}

struct rfs_version *rfs_version_find(struct rfs_versions *versions, const struct rfs_hash *id)
{
    struct rfs_version *version =
        RFS_TABLE_FIND(&versions->open, rfs_hash_key(id), struct rfs_version, entry);

    while (version &&
           (version->verdict != RFS_UNCHANGED || !rfs_hash_equal(&version->record.version, id)))
        version = RFS_TABLE_FIND_NEXT(version, struct rfs_version, entry);
    return version ? rfs_version_get(version) : NULL;
}

static uint64_t inode_key(const struct rfs_version *version)
{
    return rfs_mix(version->status.st_dev) ^ version->status.st_ino;
}

/* Both file leases count, since either version may have been opened first. So does mtime, which
 * shows a change that breaks no lease: one to an overlay's layer, or a rollback of ZFS. */
static bool has_same_bytes(const struct rfs_version *earlier, const struct rfs_version *opened)
{
    return earlier->status.st_dev == opened->status.st_dev &&
           earlier->status.st_ino == opened->status.st_ino &&
           earlier->record.size == opened->record.size && earlier->verdict == RFS_UNCHANGED &&
           rfs_compare_times(&earlier->status.st_mtim, &opened->status.st_mtim) == 0 &&
           rfs_change_detector_rules_out_writers(&earlier->detector, earlier->fd) &&
           rfs_change_detector_rules_out_writers(&opened->detector, opened->fd);
}

/* A chmod, a link or a rename makes a new version, and so does a write that restores mtime. Only a
 * file lease that was held all along tells them apart. */
static void inherit_hashes(struct rfs_version *opened)
{
    struct rfs_version *earlier = RFS_TABLE_FIND(&opened->versions->by_inode, inode_key(opened),
                                                 struct rfs_version, by_inode);

    for (; earlier && !rfs_hash_known(&opened->record.digest);
         earlier = RFS_TABLE_FIND_NEXT(earlier, struct rfs_version, by_inode)) {
        if (!has_same_bytes(earlier, opened))
            continue;
        for (uint64_t extent = 0; extent < rfs_extent_count(opened->record.size); extent++) {
            if (rfs_hash_known(&earlier->record.extent_hashes[extent]))
                rfs_version_learn(opened, extent, &earlier->record.extent_hashes[extent]);
        }
    }
}

/* A record that comes late must agree with the extents that have been read meanwhile. */
static bool adopt_record(struct rfs_version *version, const struct rfs_digest_record *stored)
{
    struct rfs_digest_record *record = &version->record;
    uint64_t count = rfs_extent_count(record->size);

    if (rfs_hash_known(&record->digest))
        return false;
    for (uint64_t extent = 0; extent < count; extent++) {
        if (rfs_hash_known(&record->extent_hashes[extent]) &&
            !rfs_hash_equal(&record->extent_hashes[extent], &stored->extent_hashes[extent])) {
            rfs_state_dir_forget(&version->versions->state_dir, stored);
            return false;
        }
    }
    memcpy(record->extent_hashes, stored->extent_hashes, count * sizeof(struct rfs_hash));
    record->digest = stored->digest;
    version->hashes_known = count;
    version->versions->digests_loaded++;
    return true;
}

static void record_found(struct rfs_state_dir *state_dir, const struct rfs_digest_record *stored)
{
    struct rfs_versions *versions = container_of(state_dir, struct rfs_versions, state_dir);
    struct rfs_version *version = rfs_version_find(versions, &stored->version);

    if (!version)
        return;
    if (adopt_record(version, stored) && !version->awaits_record)
        versions->loaded(version);
    rfs_version_put(version);
}

static void stop_awaiting_record(struct rfs_state_waiter *waiter, const struct rfs_error *error)
{
    struct rfs_version *version = container_of(waiter, struct rfs_version, record_waiter);

    (void)error;
    version->awaits_record = false;
    version->versions->loaded(version);
    rfs_version_put(version);
}

static void load_record(struct rfs_version *version)
{
    version->record_waiter.done = stop_awaiting_record;
    version->awaits_record = rfs_state_dir_load(&version->versions->state_dir, &version->record,
                                                &version->record_waiter);
    if (version->awaits_record)
        rfs_version_get(version);
}

int rfs_versions_use_state_dir(struct rfs_versions *versions, struct rfs_disks *disks,
                               const char *path, struct rfs_error *error)
{
    versions->state_dir.found = record_found;
    return rfs_state_dir_start(&versions->state_dir, disks, path, error);
}

struct rfs_version *rfs_version_share(struct rfs_version *opened)
{
    struct rfs_versions *versions = opened->versions;
    struct rfs_version *known = rfs_version_find(versions, &opened->record.version);

    assert(rfs_loop_is_current(opened->export->loop) && opened->references == 1);
    rfs_export_get(opened->export);
    rfs_disk_queue_open(&opened->reads, opened->disk, RFS_LANE_DATA);
    if (known) {
        start_closing(opened);
        return known;
    }
    rfs_table_insert(&versions->open, &opened->entry, rfs_hash_key(&opened->record.version));
    inherit_hashes(opened);
    if (!rfs_hash_known(&opened->record.digest))
        load_record(opened);
    rfs_table_insert(&versions->by_inode, &opened->by_inode, inode_key(opened));
    /* A writer's SIGIO may have come before the version was in the table. */
    rfs_change_detector_yield(&opened->detector, opened->fd);
    return opened;
}

void rfs_version_put(struct rfs_version *version)
{
    assert(rfs_loop_is_current(version->export->loop) && version->references > 0);
    if (--version->references)
        return;
    assert(version->fills == 0 && rfs_list_empty(&version->opens));
    rfs_table_remove(&version->versions->open, &version->entry);
    rfs_table_remove(&version->versions->by_inode, &version->by_inode);
    start_closing(version);
}

void rfs_versions_yield(struct rfs_versions *versions)
{
    for (struct rfs_table_entry *entry = rfs_table_walk(&versions->open, NULL); entry;
         entry = rfs_table_walk(&versions->open, entry)) {
        struct rfs_version *version = container_of(entry, struct rfs_version, entry);

        rfs_change_detector_yield(&version->detector, version->fd);
    }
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

bool rfs_version_is_deleted(const struct rfs_version *version)
{
    struct statx status;

    if (statx(version->fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_NLINK, &status))
        return errno == ESTALE || errno == ENOENT;
    /* Some FUSE filesystems count no links at all. */
    return (status.stx_nlink == 0 && version->status.st_nlink > 0) ||
           (status.stx_nlink == 1 && has_hidden_name(version->fd));
}

int rfs_version_fail_stale(const struct rfs_version *version, struct rfs_error *error)
{
    if (version->verdict == RFS_UNSURE)
        return rfs_fail(error, RFS_SESSION, EREMCHG, "%s has a new ctime, and may have changed",
                        version->name);
    return rfs_fail(error, RFS_IO, ESTALE,
                    "%s was changed in place while it was open; publish files by renaming them",
                    version->name);
}

static void handle_verdict(struct rfs_version *version, enum rfs_verdict verdict)
{
    struct rfs_error error;

    if (verdict == RFS_UNCHANGED || version->verdict != RFS_UNCHANGED)
        return;
    version->verdict = verdict;
    rfs_version_fail_stale(version, &error);
    if (verdict == RFS_CHANGED)
        rfs_error_report(&error);
    version->versions->invalidated(version);
}

void rfs_version_learn(struct rfs_version *version, uint64_t extent, const struct rfs_hash *hash)
{
    struct rfs_digest_record *record = &version->record;

    if (rfs_hash_known(&record->extent_hashes[extent]) || version->verdict != RFS_UNCHANGED)
        return;
    record->extent_hashes[extent] = *hash;
    if (++version->hashes_known < rfs_extent_count(record->size))
        return;
    record->digest = rfs_content_digest(record->extent_hashes, record->size);
    version->versions->digested(version);
}

/* The bytes read, which are fewer only at the end of the file; or -errno. */
static ssize_t read_fully(int fd, char *buffer, size_t length, uint64_t offset)
{
    size_t done = 0;

    while (done < length) {
        ssize_t got = pread(fd, buffer + done, length - done, (off_t)(offset + done));

        if (got == 0)
            break;
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            return -errno;
    }
    return (ssize_t)done;
}

/* Runs on a disk thread. The snapshot must follow the read, or it could miss a write that changed
 * the bytes. */
static void read_extent(struct rfs_disk_job *job)
{
    struct rfs_extent_read *read = container_of(job, struct rfs_extent_read, job);
    const struct rfs_version *version = read->version;
    int result;

    read->started_us = rfs_now_us();
    read->length =
        read_fully(version->fd, read->buffer, rfs_extent_length(version->record.size, read->extent),
                   read->extent * RFS_EXTENT_SIZE);
    if (read->length >= 0) {
        rfs_extent_sum(read->buffer, (uint32_t)read->length, &read->sums);
        result = rfs_stat_snapshot_take(version->fd, &read->snapshot);
        if (result)
            read->length = result;
    }
    read->took_us = rfs_now_us() - read->started_us;
}

/* A hash that is already known settles the matter, whatever the timestamps say. */
static enum rfs_verdict check_unchanged(struct rfs_extent_read *read)
{
    struct rfs_version *version = read->version;
    const struct rfs_hash *known = &version->record.extent_hashes[read->extent];

    if (!rfs_hash_known(known))
        return read->length == rfs_extent_length(version->record.size, read->extent)
                   ? rfs_change_detector_check(&version->detector, &read->snapshot)
                   : RFS_CHANGED;
    if (!version->digest_disproved && !rfs_hash_equal(known, &read->sums.hash)) {
        version->digest_disproved = true;
        rfs_state_dir_forget(&version->versions->state_dir, &version->record);
    }
    return version->digest_disproved ? RFS_CHANGED : RFS_UNCHANGED;
}

bool rfs_version_read_is_valid(struct rfs_version *version, const struct rfs_extent_read *earlier)
{
    const struct rfs_hash *known = &version->record.extent_hashes[earlier->extent];

    if (rfs_hash_known(known))
        return rfs_hash_equal(known, &earlier->sums.hash);
    rfs_change_detector_renew(&version->detector, version->fd);
    return earlier->trusted || !rfs_change_detector_trusts(&version->detector, rfs_now_us());
}

static int finish_read(struct rfs_extent_read *read, struct rfs_error *error)
{
    struct rfs_version *version = read->version;

    if (read->length < 0) {
        rfs_fail_errno(error, RFS_IO, (int)-read->length, "cannot read %s", version->name);
        rfs_error_report(error);
        return (int)read->length;
    }
    version->versions->disk_bytes += (uint64_t)read->length;
    handle_verdict(version, check_unchanged(read));
    if (version->verdict != RFS_UNCHANGED)
        return rfs_version_fail_stale(version, error);
    read->trusted = rfs_change_detector_trusts(&version->detector, read->started_us);
    if (read->trusted)
        rfs_version_learn(version, read->extent, &read->sums.hash);
    return 0;
}

static void read_done(struct rfs_disk_job *job, int refusal)
{
    struct rfs_extent_read *read = container_of(job, struct rfs_extent_read, job);
    struct rfs_version *version = read->version;
    struct rfs_error error;

    assert(refusal == 0);
    read->done(read, finish_read(read, &error) ? &error : NULL);
    rfs_version_put(version);
}

void rfs_version_read(struct rfs_extent_read *read)
{
    struct rfs_version *version = rfs_version_get(read->version);

    assert(rfs_loop_is_current(version->export->loop));
    assert(read->extent < rfs_extent_count(version->record.size));
    rfs_change_detector_renew(&version->detector, version->fd);
    /* A file that hangs must leave threads for the others. */
    version->reads.max_running = version->disk->disks->data_threads / 4;
    read->job =
        (struct rfs_disk_job){ .run = read_extent, .done = read_done, .patient = read->patient };
    rfs_disk_queue_submit(&version->reads, &read->job);
}
