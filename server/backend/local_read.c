#include "server/backend/local_read.h"

#include "server/backend/runs.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* While more reads are coming, a check waits this long for them, or until it has this many. */
#define CHECK_WITHIN_US (20 * RFS_MILLISECOND)
enum { READS_A_CHECK = 8 };
/* Each descriptor of a run holds a connection and a buffer in the filesystem's daemon. */
#define CLOSE_RUNS_AFTER_US (5 * RFS_SECOND)

/* A read that is under way. */
struct disk_read {
    struct rfs_extent_read *read;
    struct rfs_disk_job job;
    struct rfs_run_read in_order; /* its `run` is NULL unless the file is on FUSE */
    bool has_hash;                /* the extent's was known when it was asked for */
    uint64_t started_us;
    ssize_t length; /* or -errno */
    struct rfs_stat_snapshot snapshot;
    struct rfs_list in_check;
    struct rfs_list others; /* in the check of which it is the first */
};

static struct rfs_local_file *file_of(const struct disk_read *disk_read)
{
    return rfs_local_file_of(disk_read->read->version);
}

static bool is_checked_later(const struct disk_read *disk_read)
{
    return !disk_read->has_hash && disk_read->length >= 0 &&
           !rfs_filesystem_is_local(file_of(disk_read)->detector.filesystem);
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

/* The snapshot must follow the read, or it could miss a write that changed the bytes. */
static void take_snapshot(struct disk_read *disk_read)
{
    int result = rfs_stat_snapshot_take(file_of(disk_read)->fd, &disk_read->snapshot);

    if (result)
        disk_read->length = result;
}

/* Runs on a disk thread. */
static void read_extent(struct rfs_disk_job *job)
{
    struct disk_read *disk_read = container_of(job, struct disk_read, job);
    const struct rfs_run_read *in_order = &disk_read->in_order;
    struct rfs_extent_read *read = disk_read->read;
    const struct rfs_local_file *file = file_of(disk_read);
    int fd = in_order->run ? rfs_run_descriptor(in_order) : file->fd;

    disk_read->started_us = rfs_now_us();
    for (uint64_t skipped = in_order->first; skipped < read->extent; skipped++) {
        if (read_fully(fd, read->buffer, RFS_EXTENT_SIZE, skipped * RFS_EXTENT_SIZE) < 0)
            break;
        rfs_disk_note_progress();
    }
    disk_read->length =
        read_fully(fd, read->buffer, rfs_extent_length(file->record.size, read->extent),
                   read->extent * RFS_EXTENT_SIZE);
    if (disk_read->length >= 0)
        rfs_extent_sum(read->buffer, (uint32_t)disk_read->length, &read->sums);
    if (disk_read->length >= 0 && !disk_read->has_hash && !is_checked_later(disk_read))
        take_snapshot(disk_read);
    read->took_us = rfs_now_us() - disk_read->started_us;
}

/* A hash that is already known settles the matter, whatever the timestamps say. */
static enum rfs_verdict check_unchanged(struct rfs_local_file *file,
                                        const struct disk_read *disk_read)
{
    const struct rfs_extent_read *read = disk_read->read;
    const struct rfs_hash *known = &file->record.extent_hashes[read->extent];

    if (!rfs_hash_known(known))
        return disk_read->length == rfs_extent_length(file->record.size, read->extent)
                   ? rfs_change_detector_check(&file->detector, &disk_read->snapshot)
                   : RFS_CHANGED;
    if (!file->digest_disproved && !rfs_hash_equal(known, &read->sums.hash)) {
        file->digest_disproved = true;
        rfs_state_dir_forget(&file->files->state_dir, &file->record);
    }
    return file->digest_disproved ? RFS_CHANGED : RFS_UNCHANGED;
}

bool rfs_local_read_reuse(struct rfs_version *version, const struct rfs_extent_read *earlier)
{
    struct rfs_local_file *file = rfs_local_file_of(version);
    const struct rfs_hash *known = &file->record.extent_hashes[earlier->extent];

    if (rfs_hash_known(known))
        return rfs_hash_equal(known, &earlier->sums.hash);
    if (earlier->trusted)
        rfs_local_file_learn(file, earlier->extent, &earlier->sums.hash);
    return rfs_local_file_is_being_written(version) || earlier->trusted;
}

static int finish_read(const struct disk_read *disk_read, struct rfs_error *error)
{
    struct rfs_extent_read *read = disk_read->read;
    struct rfs_version *version = read->version;
    struct rfs_local_file *file = rfs_local_file_of(version);

    if (disk_read->length < 0) {
        rfs_fail_errno(error, RFS_IO, (int)-disk_read->length, "cannot read %s", version->name);
        rfs_error_report(error);
        return (int)disk_read->length;
    }
    file->files->disk_bytes += (uint64_t)disk_read->length;
    rfs_version_judge(version, check_unchanged(file, disk_read));
    if (version->verdict != RFS_UNCHANGED)
        return rfs_version_fail_stale(version, error);
    read->trusted = rfs_change_detector_trusts(&file->detector, disk_read->started_us);
    if (read->trusted)
        rfs_local_file_learn(file, read->extent, &read->sums.hash);
    return 0;
}

static void complete(struct disk_read *disk_read)
{
    struct rfs_extent_read *read = disk_read->read;
    struct rfs_version *version = read->version;
    struct rfs_error error;

    read->done(read, finish_read(disk_read, &error) ? &error : NULL);
    free(disk_read);
    rfs_version_put(version);
}

/* The first read of a check lends it its job, and takes the snapshot for all. */
static void run_check(struct rfs_disk_job *job)
{
    take_snapshot(container_of(job, struct disk_read, job));
}

static void plan_check(struct rfs_local_file *file);

static void check_done(struct rfs_disk_job *job, int refusal)
{
    struct disk_read *first = container_of(job, struct disk_read, job);
    struct rfs_local_file *file = file_of(first);
    struct disk_read *other;

    assert(refusal == 0);
    file->is_checking = false;
    plan_check(file);
    while ((other = RFS_LIST_POP(&first->others, struct disk_read, in_check))) {
        other->snapshot = first->snapshot;
        if (first->length < 0)
            other->length = first->length;
        complete(other);
    }
    complete(first);
}

static void start_check(struct rfs_timer *timer)
{
    struct rfs_local_file *file = container_of(timer, struct rfs_local_file, start_check);
    struct disk_read *first = RFS_LIST_POP(&file->unchecked, struct disk_read, in_check);

    rfs_list_take_all(&first->others, &file->unchecked);
    file->unchecked_count = 0;
    file->is_checking = true;
    first->job = (struct rfs_disk_job){ .run = run_check, .done = check_done };
    rfs_disk_queue_submit(&file->checks, &first->job);
}

static void plan_check(struct rfs_local_file *file)
{
    bool can_gather = file->read_count && file->unchecked_count < READS_A_CHECK;

    if (file->is_checking || file->unchecked_count == 0)
        return;
    file->start_check.fire = start_check;
    rfs_timer_advance(file->disk->disks->loop, &file->start_check,
                      rfs_now_us() + (can_gather ? CHECK_WITHIN_US : 0));
}

static void close_runs(struct rfs_timer *timer)
{
    struct rfs_local_file *file = container_of(timer, struct rfs_local_file, close_runs);

    rfs_runs_close(file->runs);
    file->runs = NULL;
}

static void read_done(struct rfs_disk_job *job, int refusal)
{
    struct disk_read *disk_read = container_of(job, struct disk_read, job);
    struct rfs_local_file *file = file_of(disk_read);

    assert(refusal == 0 && file->read_count > 0);
    file->read_count--;
    if (disk_read->in_order.run)
        rfs_runs_end(&disk_read->in_order);
    if (file->runs && file->read_count == 0) {
        file->close_runs.fire = close_runs;
        rfs_timer_start(file->disk->disks->loop, &file->close_runs,
                        rfs_now_us() + CLOSE_RUNS_AFTER_US);
    }
    if (is_checked_later(disk_read)) {
        rfs_list_append(&file->unchecked, &disk_read->in_check);
        file->unchecked_count++;
    }
    plan_check(file);
    if (!is_checked_later(disk_read))
        complete(disk_read);
}

static void start_reading(struct rfs_run_read *in_order)
{
    struct disk_read *disk_read = container_of(in_order, struct disk_read, in_order);
    struct rfs_local_file *file = file_of(disk_read);

    /* A file that hangs must leave threads for the others. */
    file->reads.max_running = file->disk->disks->data_threads / 4;
    rfs_disk_queue_submit(&file->reads, &disk_read->job);
}

int rfs_local_read(struct rfs_extent_read *read)
{
    struct rfs_local_file *file = rfs_local_file_of(read->version);
    struct disk_read *disk_read = malloc(sizeof(*disk_read));

    assert(rfs_loop_is_current(read->version->export->loop));
    assert(read->extent < rfs_extent_count(file->record.size));
    if (!disk_read)
        return -ENOMEM;
    if (!file->runs && rfs_local_file_is_on_fuse(file))
        file->runs = rfs_runs_create(file->disk, file->fd, &file->record.version);
    *disk_read = (struct disk_read){
        .read = read,
        /* A run's next read waits for this one's `done`. */
        .job = { .run = read_extent, .done = read_done, .patient = read->patient && !file->runs },
        .in_order = { .extent = read->extent, .start = start_reading, .first = read->extent },
        .has_hash = rfs_hash_known(&file->record.extent_hashes[read->extent]),
    };
    read->state = disk_read;
    file->read_count++;
    rfs_version_get(read->version);
    rfs_timer_stop(&file->close_runs);
    rfs_change_detector_renew(&file->detector, file->fd);
    if (file->runs)
        rfs_runs_add(file->runs, &disk_read->in_order);
    else
        start_reading(&disk_read->in_order);
    return 0;
}

void rfs_local_read_hurry(struct rfs_extent_read *read)
{
    rfs_disk_job_hurry(&((struct disk_read *)read->state)->job);
}
