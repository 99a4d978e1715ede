/* Opens a verified content's data file, for FUSE passthrough.
 *
 * The catalog first records that the file was handed out, so that no later mount truncates it under
 * a mapping. The caller is answered within BACKING_TIMEOUT even if the disk hangs.
 */
#include "fs/cache/private.h"

#include <stdlib.h>

#define BACKING_TIMEOUT (500 * RFS_MILLISECOND)

struct backing_request {
    struct rfs_saving saving;
    struct rfs_work work;
    struct rfs_timer deadline;
    struct rfs_disk_call call;
    struct rfs_cache *cache;
    struct rfs_cache_backing *backing; /* NULL once it is answered */
    struct rfs_cache_files files;
    uint64_t stamp;
};

static void answer_backing(struct backing_request *request, int fd)
{
    struct rfs_cache_backing *backing = request->backing;

    if (!backing)
        return;
    request->backing = NULL;
    rfs_timer_stop(&request->deadline);
    backing->fd = fd;
    backing->done(backing);
}

static void backing_overdue(struct rfs_timer *timer)
{
    answer_backing(container_of(timer, struct backing_request, deadline), -1);
}

/* The kernel can open a file from its caches, so only a read shows that the disk answers. */
static void open_backing(struct rfs_work *work)
{
    struct backing_request *request = container_of(work, struct backing_request, work);
    struct rfs_cache_files *files = &request->files;
    int result = rfs_cache_files_open(files, RFS_CACHE_FILES_READ);

    if (result == 0)
        result = rfs_cache_files_try_read(files, request->call.extent, request->call.blocks);
    rfs_cache_files_close(files);
    files->data = result ? -1 : rfs_cache_files_open_plain(files);
    if (files->data < 0 || rfs_cache_files_stamp(files) != request->stamp)
        rfs_cache_files_close(files);
}

static void close_backing(struct rfs_work *work)
{
    rfs_cache_files_close(&container_of(work, struct backing_request, work)->files);
}

static void backing_closed(struct rfs_work *work)
{
    free(container_of(work, struct backing_request, work));
}

static void backing_opened(struct rfs_work *work)
{
    struct backing_request *request = container_of(work, struct backing_request, work);
    struct rfs_content *content = rfs_content_by_id(&request->cache->index, request->files.id);
    struct rfs_cache_disk *disk = &request->cache->disk;
    bool unchanged = content && content->stamp == request->stamp && request->files.data >= 0;

    rfs_disk_call_end(&disk->health, &request->call);
    if (content && !unchanged) {
        content->stamp = 0;
        rfs_verifier_consider(request->cache->verifier, content);
    }
    if (request->backing && unchanged && rfs_hash_known(&content->digest) &&
        !rfs_disk_is_stalled(&disk->health)) {
        request->backing->digest = content->digest;
        answer_backing(request, request->files.data);
    } else {
        answer_backing(request, -1);
    }
    request->work = (struct rfs_work){ .run = close_backing, .done = backing_closed };
    rfs_workqueue_submit(disk->read_threads, &request->work);
}

static void start_opening(struct backing_request *request)
{
    struct rfs_cache_disk *disk = &request->cache->disk;

    request->call = (struct rfs_disk_call){
        .kind = RFS_DISK_READ, .work = &request->work, .files = request->files, .blocks = 1
    };
    rfs_disk_call_begin(&disk->health, &request->call);
    rfs_workqueue_submit(disk->read_threads, &request->work);
}

static void saved_for_backing(struct rfs_meta_op *op)
{
    struct backing_request *request = container_of(op, struct backing_request, saving.op);
    struct rfs_content *content = rfs_content_after_op(&request->cache->index, op);

    if (content)
        content->passed = op->result ? RFS_NEVER_PASSED : RFS_PASSED;
    if (content && content->passed == RFS_PASSED) {
        start_opening(request);
        return;
    }
    answer_backing(request, -1);
    free(request);
}

bool rfs_cache_open_backing(struct rfs_cache_entry *entry, struct rfs_cache_backing *backing)
{
    struct backing_request *request;

    if (rfs_cache_is_stalled(entry->cache) || !rfs_cache_verified(entry) ||
        !rfs_cache_hold(entry) || entry->hold.content->passed == RFS_PASSED_UNSAVED)
        return false;
    request = malloc(sizeof(*request));
    if (!request)
        return false;
    *request = (struct backing_request){ .saving.op.done = saved_for_backing,
                                         .work = { .run = open_backing, .done = backing_opened },
                                         .deadline.fire = backing_overdue,
                                         .cache = entry->cache,
                                         .backing = backing,
                                         .files = rfs_content_files(entry->hold.content),
                                         .stamp = entry->hold.content->stamp };
    rfs_room_note_use(entry->hold.content, entry->key.size);
    rfs_timer_start(entry->cache->disk.loop, &request->deadline, rfs_now_us() + BACKING_TIMEOUT);
    if (entry->hold.content->passed == RFS_PASSED) {
        start_opening(request);
    } else {
        entry->hold.content->passed = RFS_PASSED_UNSAVED;
        rfs_catalog_save_now(entry->cache->catalog, entry->hold.content, &request->saving);
    }
    return true;
}
