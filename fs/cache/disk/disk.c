#include "fs/cache/disk/disk.h"

#include <assert.h>
#include <errno.h>

int rfs_cache_disk_open(struct rfs_cache_disk *disk, struct rfs_error *error)
{
    int result = rfs_cache_directory_open(&disk->directory, disk->path, error);

    if (result)
        return result;
    result = rfs_workqueue_create(disk->loop, "cache-keeper", 1, &disk->meta_thread);
    return result ? rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the cache") : 0;
}

void rfs_cache_disk_close(struct rfs_cache_disk *disk)
{
    assert(disk->meta_ops == 0);
    if (disk->meta_thread)
        rfs_workqueue_destroy(disk->meta_thread);
    rfs_cache_directory_close(&disk->directory);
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

static void run(struct rfs_work *work)
{
    struct rfs_meta_op *op = container_of(work, struct rfs_meta_op, work);

    op->result = op->run ? op->run(op) : 0;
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
    if (op->result)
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
    disk->meta_ops++;
    rfs_workqueue_submit(disk->meta_thread, &op->work);
}
