#include "fs/cache/io/read.h"

#include "fs/cache/index/map.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define STALL_TIME (2 * RFS_SECOND)

struct reading {
    struct rfs_cache_io transfer;
    struct rfs_cache_reader *reader;
    uint32_t expected; /* what the map or the record says is there */
    struct rfs_extent_record record;
    uint64_t *stamp_out;
    uint64_t stamp;
};

static struct reading *reading_of(struct rfs_work *work)
{
    return container_of(work, struct reading, transfer.work);
}

/* Leaves in `blocks` those that were read in full. */
static void read_blocks(struct rfs_cache_io *transfer)
{
    uint32_t unread = transfer->blocks;

    transfer->blocks = 0;
    while (unread && transfer->result == 0) {
        uint32_t run = rfs_blocks_first_run(unread);
        int result = rfs_cache_files_read(&transfer->files, transfer->request->extent, run,
                                          transfer->request->buffer);

        unread &= ~run;
        if (result == 0)
            transfer->blocks |= run;
        else if (result != -ENODATA) /* a short file is damage, not a failure of the disk */
            transfer->result = result;
    }
}

static void read_and_verify(struct rfs_work *work)
{
    struct reading *reading = reading_of(work);
    struct rfs_cache_io *transfer = &reading->transfer;
    const struct rfs_cache_request *request = transfer->request;
    const struct rfs_extent_sums *sums = &reading->record.sums;
    uint32_t length = rfs_cache_io_length(transfer);

    transfer->result = rfs_cache_io_open(transfer, RFS_CACHE_FILES_READ);
    /* Look twice, in case the metadata thread was halfway through writing the record. */
    for (int look = 0; look < 2 && transfer->result == 0 && !reading->record.present; look++)
        transfer->result = rfs_cache_files_get(&transfer->files, request->extent, &reading->record);
    if (transfer->result == 0 && reading->stamp_out)
        reading->stamp = rfs_cache_files_stamp(&transfer->files);
    transfer->blocks &= reading->record.present;
    reading->expected |= transfer->blocks;

    read_blocks(transfer);
    transfer->blocks = rfs_extent_verify(request->buffer, length, transfer->blocks, sums);
    if (reading->stamp_out && transfer->blocks == rfs_blocks_between(0, length)) {
        struct rfs_hash hash = rfs_hash_of(request->buffer, length);

        if (!rfs_hash_equal(&hash, &sums->hash))
            transfer->blocks = 0;
    }
    if (transfer->files.data >= 0)
        rfs_cache_files_drop_pages(&transfer->files, request->extent);
    rfs_cache_io_close(transfer);
}

static void report_damage(struct rfs_cache_reader *reader, struct rfs_content *content,
                          uint64_t extent, uint32_t blocks)
{
    struct rfs_error error;

    reader->checksum_errors += (unsigned)__builtin_popcount(blocks);
    rfs_fail(&error, RFS_IO, EBADMSG,
             "the cached copy of %s is damaged at byte %" PRIu64
             "; that part will be fetched again",
             content->path, extent * RFS_EXTENT_SIZE + rfs_blocks_start(blocks));
    rfs_error_report(&error);
}

static void handle_lost_blocks(const struct reading *reading, struct rfs_content *content)
{
    const struct rfs_cache_io *transfer = &reading->transfer;
    uint64_t extent = transfer->request->extent;
    uint32_t lost = reading->expected & ~transfer->blocks;

    if (content->map)
        lost &= content->map[extent];
    /* Blocks that are being evicted are not damaged. */
    if (lost == 0 || content->shedding)
        return;
    if (transfer->result)
        rfs_cache_disk_fail(content->index->disk, transfer->result, "read an entry");
    else
        report_damage(reading->reader, content, extent, lost);
    if (transfer->result == -ENOENT)
        rfs_content_empty(content);
    else if (!rfs_cache_files_error_passes(transfer->result))
        rfs_content_forget(content, extent, lost);
}

static void answer(struct reading *reading, uint32_t blocks)
{
    struct rfs_cache_request *request = reading->transfer.request;

    request->blocks = blocks;
    if (blocks)
        request->sums = reading->record.sums;
    if (reading->stamp_out)
        *reading->stamp_out = reading->stamp;
    free(reading);
    request->done(request);
}

static void read_done(struct rfs_work *work)
{
    struct reading *reading = reading_of(work);
    struct rfs_cache_io *transfer = &reading->transfer;
    struct rfs_content *content = rfs_content_by_id(reading->reader->index, transfer->files.id);

    if (content)
        handle_lost_blocks(reading, content);
    rfs_cache_queue_leave(transfer);
    answer(reading, transfer->blocks);
}

static void start(struct rfs_cache_io *transfer)
{
    transfer->work = (struct rfs_work){ .run = read_and_verify, .done = read_done };
    rfs_workqueue_submit(reading_of(&transfer->work)->reader->threads, &transfer->work);
}

bool rfs_cache_reader_stalled(const struct rfs_cache_reader *reader)
{
    const struct rfs_cache_io *oldest =
        RFS_LIST_FIRST(&reader->queue.running, struct rfs_cache_io, in_queue);

    return oldest && rfs_now_us() - oldest->started_us >= STALL_TIME;
}

/* Answers the reads that wait behind a stalled disk as misses, so that they go to a server. */
static void watch_for_stall(struct rfs_timer *timer)
{
    struct rfs_cache_reader *reader = container_of(timer, struct rfs_cache_reader, stall);
    struct rfs_list *waiting = &reader->queue.waiting;

    while (!rfs_list_empty(waiting) && rfs_cache_reader_stalled(reader))
        answer(RFS_LIST_POP(waiting, struct reading, transfer.in_queue), 0);
    if (!rfs_list_empty(waiting))
        rfs_timer_start(reader->index->disk->loop, timer, rfs_now_us() + STALL_TIME / 4);
}

int rfs_cache_reader_init(struct rfs_cache_reader *reader, struct rfs_cache_index *index)
{
    reader->index = index;
    reader->stall.fire = watch_for_stall;
    rfs_cache_queue_init(&reader->queue, RFS_CACHE_MAX_TRANSFERS, start);
    /* Each running read has a thread, so that the disk sees all of them at once. */
    return rfs_workqueue_create(index->disk->loop, "cache-reader", RFS_CACHE_MAX_TRANSFERS,
                                &reader->threads);
}

void rfs_cache_reader_destroy(struct rfs_cache_reader *reader)
{
    if (reader->threads)
        rfs_workqueue_destroy(reader->threads);
    rfs_timer_stop(&reader->stall);
    rfs_cache_queue_destroy(&reader->queue);
}

bool rfs_cache_reader_submit(struct rfs_cache_reader *reader, struct rfs_content *content,
                             struct rfs_cache_request *request, uint64_t *stamp)
{
    uint32_t blocks = request->blocks;
    struct reading *reading;

    assert(request->extent < rfs_extent_count(content->size));
    rfs_content_want_map(content);
    if (content->map)
        blocks &= content->map[request->extent];
    if (blocks == 0 || content->order == &reader->index->ghosts || rfs_cache_reader_stalled(reader))
        return false;
    reading = malloc(sizeof(*reading));
    if (!reading)
        return false;
    *reading = (struct reading){
        .transfer = { .request = request, .files = rfs_content_files(content), .blocks = blocks },
        .reader = reader,
        .expected = content->map ? blocks : 0,
    };
    reading->stamp_out = stamp;
    rfs_cache_queue_enter(&reader->queue, &reading->transfer);
    if (!rfs_list_empty(&reader->queue.waiting))
        rfs_timer_advance(reader->index->disk->loop, &reader->stall, rfs_now_us() + STALL_TIME);
    return true;
}
