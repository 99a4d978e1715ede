/* Reads blocks back and verifies them. A read never waits for a write or a metadata operation. */
#include "fs/cache/io/transfer.h"
#include "fs/cache/index/content.h"
#include "fs/cache/index/map.h"
#include "fs/cache/index/room.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define STALL_TIME (2 * RFS_SECOND)

enum { MAX_READS = 32 };

struct reading {
    struct rfs_cache_io transfer;
    uint32_t expected; /* what the map or the record says is there */
    struct rfs_extent_record record;
    uint64_t *stamp_out;
    uint64_t stamp;
};

static struct reading *reading_of(struct rfs_work *work)
{
    return container_of(work, struct reading, transfer.work);
}

static void open_files(struct rfs_work *work)
{
    struct reading *reading = reading_of(work);
    struct rfs_cache_io *transfer = &reading->transfer;

    transfer->result = rfs_cache_files_open(&transfer->files, RFS_CACHE_FILES_READ);
    /* A second look, in case the first one met the metadata thread halfway through the record. */
    for (int look = 0; look < 2 && transfer->result == 0 && !reading->record.present; look++)
        transfer->result =
            rfs_cache_files_get(&transfer->files, transfer->request->extent, &reading->record);
    if (transfer->result == 0 && reading->stamp_out)
        reading->stamp = rfs_cache_files_stamp(&transfer->files);
    transfer->blocks &= reading->record.present;
    reading->expected |= transfer->blocks;
}

static void verify(struct rfs_work *work)
{
    struct reading *reading = reading_of(work);
    struct rfs_cache_io *transfer = &reading->transfer;
    const struct rfs_extent_sums *sums = &reading->record.sums;
    const void *buffer = transfer->request->buffer;
    uint32_t length = rfs_cache_io_length(transfer);

    transfer->blocks = rfs_extent_verify(buffer, length, transfer->blocks, sums);
    if (reading->stamp_out && transfer->blocks == rfs_blocks_between(0, length)) {
        struct rfs_hash hash = rfs_hash_of(buffer, length);

        if (!rfs_hash_equal(&hash, &sums->hash))
            transfer->blocks = 0;
    }
    if (transfer->files.data >= 0)
        rfs_cache_files_drop_pages(&transfer->files, transfer->request->extent);
    rfs_cache_files_close(&transfer->files);
}

static void report_damage(struct rfs_content *content, uint64_t extent, uint32_t blocks)
{
    struct rfs_error error;

    content->cache->counters.checksum_errors += (unsigned)__builtin_popcount(blocks);
    rfs_fail(&error, RFS_IO, EBADMSG,
             "the cached copy of %s is damaged at byte %" PRIu64
             "; that part will be fetched again",
             content->path, extent * RFS_EXTENT_SIZE + rfs_blocks_start(blocks));
    rfs_error_report(&error);
}

static void deal_with_losses(const struct reading *reading, struct rfs_content *content)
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
        rfs_cache_note_failure(content->cache, transfer->result, "read an entry");
    else
        report_damage(content, extent, lost);
    if (transfer->result == -ENOENT)
        rfs_content_empty(content);
    else if (!rfs_cache_files_error_passes(transfer->result))
        rfs_meta_op_forget(content, extent, lost);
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

static void verified(struct rfs_work *work)
{
    struct reading *reading = reading_of(work);
    struct rfs_cache_io *transfer = &reading->transfer;
    struct rfs_content *content = rfs_content_by_id(transfer->cache, transfer->files.id);

    if (content)
        deal_with_losses(reading, content);
    rfs_lane_leave(&transfer->cache->reads, transfer);
    answer(reading, transfer->blocks);
}

static void moved(struct rfs_cache_io *transfer)
{
    transfer->work = (struct rfs_work){ .run = verify, .done = verified };
    rfs_workqueue_submit(transfer->cache->readers, &transfer->work);
}

static void opened(struct rfs_work *work)
{
    rfs_cache_io_move(&reading_of(work)->transfer, false, moved);
}

static void start(struct rfs_cache_io *transfer)
{
    transfer->work = (struct rfs_work){ .run = open_files, .done = opened };
    rfs_workqueue_submit(transfer->cache->readers, &transfer->work);
}

bool rfs_cache_reads_stalled(const struct rfs_cache *cache)
{
    const struct rfs_cache_io *oldest =
        RFS_LIST_FIRST(&cache->reads.running, struct rfs_cache_io, in_lane);

    return oldest && rfs_now_us() - oldest->started_us >= STALL_TIME;
}

/* Sends the reads that wait behind a stalled disk back as misses. */
static void watch_for_stall(struct rfs_timer *timer)
{
    struct rfs_cache *cache = container_of(timer, struct rfs_cache, stall);
    struct rfs_list *waiting = &cache->reads.waiting;

    while (!rfs_list_empty(waiting) && rfs_cache_reads_stalled(cache))
        answer(RFS_LIST_POP(waiting, struct reading, transfer.in_lane), 0);
    if (!rfs_list_empty(waiting))
        rfs_timer_start(cache->loop, timer, rfs_now_us() + STALL_TIME / 4);
}

void rfs_cache_reads_init(struct rfs_cache *cache)
{
    rfs_lane_init(&cache->reads, MAX_READS, start);
    cache->stall.fire = watch_for_stall;
}

bool rfs_read_content(struct rfs_content *content, struct rfs_cache_request *request,
                      uint64_t *stamp)
{
    struct rfs_cache *cache = content->cache;
    uint32_t blocks = request->blocks;
    struct reading *reading;

    rfs_content_want_map(content);
    if (content->map)
        blocks &= content->map[request->extent];
    if (blocks == 0 || content->order == &cache->ghosts || rfs_cache_reads_stalled(cache))
        return false;
    reading = malloc(sizeof(*reading));
    if (!reading)
        return false;
    *reading = (struct reading){
        .transfer = { .cache = cache,
                      .request = request,
                      .files = rfs_content_files(content),
                      .blocks = blocks },
        .expected = content->map ? blocks : 0,
    };
    reading->stamp_out = stamp;
    rfs_lane_enter(&cache->reads, &reading->transfer);
    if (!rfs_list_empty(&cache->reads.waiting))
        rfs_timer_advance(cache->loop, &cache->stall, rfs_now_us() + STALL_TIME);
    return true;
}

bool rfs_cache_read(struct rfs_cache_entry *entry, struct rfs_cache_request *request)
{
    struct rfs_content *content = rfs_content_find(entry);
    uint32_t length = rfs_extent_length(entry->key.size, request->extent);

    entry->cache->asked_us = rfs_now_us();
    if (!content || !rfs_read_content(content, request, NULL))
        return false;
    rfs_room_note_use(content, rfs_blocks_bytes(request->blocks, length));
    return true;
}
