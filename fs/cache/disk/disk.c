#include "fs/cache/disk/disk.h"

#include <assert.h>
#include <errno.h>
#include <unistd.h>

/* Each running read has a thread, so that the disk sees all of them at once. The rest are for
 * probes and backing files. */
enum { READ_THREADS = RFS_CACHE_MAX_TRANSFERS + 4 };

int rfs_cache_disk_start(struct rfs_cache_disk *disk)
{
    int result = rfs_workqueue_create(disk->loop, "cache-keeper", 1, &disk->meta_thread);

    if (result == 0)
        result =
            rfs_workqueue_create(disk->loop, "cache-reader", READ_THREADS, &disk->read_threads);
    disk->directory = (struct rfs_cache_directory){ .top = -1, .catalog = -1, .contents = -1 };
    rfs_disk_health_init(&disk->health, disk->loop, disk->path, disk->read_threads);
    return result;
}

void rfs_cache_disk_stop_reading(struct rfs_cache_disk *disk)
{
    disk->health.threads = NULL;
    if (disk->read_threads)
        rfs_workqueue_destroy(disk->read_threads);
    disk->read_threads = NULL;
}

static int close_directory(struct rfs_meta_op *op)
{
    if (op->disk->directory.catalog >= 0)
        fdatasync(op->disk->directory.catalog);
    rfs_cache_directory_close(&op->disk->directory);
    return 0;
}

static void directory_closed(struct rfs_meta_op *op)
{
    (void)op;
}

void rfs_cache_disk_stop(struct rfs_cache_disk *disk)
{
    struct rfs_meta_op op = {
        .run = close_directory, .done = directory_closed, .on_read_only = true, .skip_space = true
    };

    assert(disk->meta_ops == 0 && !disk->read_threads);
    if (disk->meta_thread) {
        rfs_meta_op_submit(disk, &op, NULL);
        rfs_workqueue_destroy(disk->meta_thread);
    }
    rfs_disk_health_finish(&disk->health);
}

void rfs_cache_disk_fail(struct rfs_cache_disk *disk, int result, const char *action)
{
    bool full = result == -ENOSPC || result == -EDQUOT;

    assert(rfs_loop_is_current(disk->loop) && result < 0);
    disk->errors++;
    rfs_fail_errno(&disk->failure, full ? RFS_CAPACITY : RFS_IO, -result,
                   "cannot %s in cache_dir %s", action, disk->path);
    rfs_error_report(&disk->failure);
}

static bool is_refused(const struct rfs_meta_op *op)
{
    return op->disk->directory.read_only && !op->on_read_only;
}

static void run(struct rfs_work *work)
{
    struct rfs_meta_op *op = container_of(work, struct rfs_meta_op, work);

    op->result = 0;
    if (op->run)
        op->result = is_refused(op) ? -EROFS : op->run(op);
    rfs_cache_files_close(&op->files);
    if (op->files.size)
        op->allocated = rfs_cache_files_measure(&op->files);
    if (!op->skip_space)
        op->space = rfs_cache_directory_space(&op->disk->directory);
}

static void finish(struct rfs_work *work)
{
    struct rfs_meta_op *op = container_of(work, struct rfs_meta_op, work);
    struct rfs_cache_disk *disk = op->disk;
    struct rfs_disk_space space = op->space;
    bool measured = !op->skip_space;

    assert(disk->meta_ops > 0);
    disk->meta_ops--;
    rfs_disk_call_end(&disk->health, &op->call);
    if (op->result && !is_refused(op))
        rfs_cache_disk_fail(disk, op->result, op->action);
    op->done(op);
    if (measured)
        disk->measured(disk, &space);
}

void rfs_meta_op_submit(struct rfs_cache_disk *disk, struct rfs_meta_op *op,
                        const struct rfs_cache_files *files)
{
    assert(rfs_loop_is_current(disk->loop) && op->done);
    op->disk = disk;
    op->files = files ? *files : (struct rfs_cache_files){ .data = -1, .sums = -1 };
    assert(op->files.data < 0 && op->files.sums < 0);
    op->work = (struct rfs_work){ .run = run, .done = finish };
    op->call.kind = RFS_DISK_CHANGE;
    rfs_disk_call_begin(&disk->health, &op->call);
    disk->meta_ops++;
    rfs_workqueue_submit(disk->meta_thread, &op->work);
}
