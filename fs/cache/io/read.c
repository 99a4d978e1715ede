#include "fs/cache/io/read.h"

#include "fs/cache/index/map.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define TRIM_EVERY_US (250 * RFS_MILLISECOND)

struct rfs_cache_reading {
    struct rfs_cache_io transfer;
    struct rfs_cache_reader *reader;
    struct rfs_cache_request own;     /* the transfer's, which outlasts a cancellation */
    struct rfs_cache_request *caller; /* NULL once it is cancelled */
    char *destination;
    atomic_bool decided; /* whichever comes first sets it: the copy, or the cancellation */
    uint32_t expected;   /* what the map or the record says is there */
    struct rfs_extent_record record;
    uint64_t *stamp_out;
    uint64_t stamp;
};

static struct rfs_cache_reading *reading_of(struct rfs_work *work)
{
    return container_of(work, struct rfs_cache_reading, transfer.work);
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

static void *allocate_buffer(void)
{
    void *buffer =
        mmap(NULL, RFS_EXTENT_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (buffer == MAP_FAILED)
        return NULL;
    madvise(buffer, RFS_EXTENT_SIZE, MADV_HUGEPAGE);
    return buffer;
}

static void free_spares(struct rfs_cache_reader *reader, unsigned count)
{
    while (count--)
        munmap(reader->spare_buffers[--reader->spare_count], RFS_EXTENT_SIZE);
}

/* A trickle of reads must not keep all the buffers that a burst has left. */
static void trim(struct rfs_timer *timer)
{
    struct rfs_cache_reader *reader = container_of(timer, struct rfs_cache_reader, trim);

    free_spares(reader, reader->unused_count);
    reader->unused_count = reader->spare_count;
    if (reader->spare_count)
        rfs_timer_start(reader->index->disk->loop, timer, rfs_now_us() + TRIM_EVERY_US);
}

static void copy_to_caller(const struct rfs_cache_reading *reading)
{
    for (uint32_t left = reading->transfer.blocks; left;) {
        uint32_t run = rfs_blocks_first_run(left);
        uint32_t start = rfs_blocks_start(run);

        memcpy(reading->destination + start, (char *)reading->own.buffer + start,
               rfs_blocks_bytes(run, rfs_cache_io_length(&reading->transfer)));
        left &= ~run;
    }
}

static void read_and_verify(struct rfs_work *work)
{
    struct rfs_cache_reading *reading = reading_of(work);
    struct rfs_cache_io *transfer = &reading->transfer;
    const struct rfs_cache_request *request = transfer->request;
    const struct rfs_extent_sums *sums = &reading->record.sums;
    uint32_t length = rfs_cache_io_length(transfer);

    if (!request->buffer)
        reading->own.buffer = allocate_buffer();
    transfer->result =
        request->buffer ? rfs_cache_io_open(transfer, RFS_CACHE_FILES_READ) : -ENOMEM;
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
    if (!reading->stamp_out && !atomic_exchange(&reading->decided, true))
        copy_to_caller(reading);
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

static void handle_lost_blocks(const struct rfs_cache_reading *reading, struct rfs_content *content)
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

static void keep_buffer(struct rfs_cache_reader *reader, void *buffer)
{
    assert(reader->spare_count < RFS_COUNT_OF(reader->spare_buffers));
    reader->spare_buffers[reader->spare_count++] = buffer;
    rfs_timer_advance(reader->index->disk->loop, &reader->trim, rfs_now_us() + TRIM_EVERY_US);
}

static void read_done(struct rfs_work *work)
{
    struct rfs_cache_reading *reading = reading_of(work);
    struct rfs_cache_io *transfer = &reading->transfer;
    struct rfs_cache_reader *reader = reading->reader;
    struct rfs_cache_request *request = reading->caller;
    struct rfs_content *content = rfs_content_by_id(reader->index, transfer->files.id);

    rfs_disk_call_end(&reader->index->disk->health, &transfer->call);
    if (content)
        handle_lost_blocks(reading, content);
    if (reading->stamp_out)
        *reading->stamp_out = reading->stamp;
    else if (reading->own.buffer)
        keep_buffer(reader, reading->own.buffer);
    rfs_cache_queue_leave(transfer);
    if (request)
        request->blocks = transfer->blocks;
    if (request && request->blocks)
        request->sums = reading->record.sums;
    free(reading);
    if (request)
        request->done(request);
}

static void start(struct rfs_cache_io *transfer)
{
    struct rfs_cache_reading *reading = reading_of(&transfer->work);
    struct rfs_cache_reader *reader = reading->reader;
    struct rfs_cache_disk *disk = reader->index->disk;

    if (!reading->own.buffer && reader->spare_count)
        reading->own.buffer = reader->spare_buffers[--reader->spare_count];
    reader->unused_count = (unsigned)rfs_min(reader->unused_count, reader->spare_count);
    transfer->work = (struct rfs_work){ .run = read_and_verify, .done = read_done };
    rfs_disk_call_begin(&disk->health, &transfer->call);
    rfs_workqueue_submit(disk->read_threads, &transfer->work);
}

bool rfs_cache_reader_cancel(struct rfs_cache_request *request)
{
    struct rfs_cache_reading *reading = request->reading;

    assert(reading->caller == request && !reading->stamp_out);
    if (atomic_exchange(&reading->decided, true))
        return false;
    reading->caller = NULL;
    if (rfs_list_linked(&reading->transfer.in_queue)) {
        rfs_list_remove(&reading->transfer.in_queue);
        free(reading);
    }
    return true;
}

void rfs_cache_reader_init(struct rfs_cache_reader *reader, struct rfs_cache_index *index)
{
    reader->index = index;
    reader->trim.fire = trim;
    rfs_cache_queue_init(&reader->queue, RFS_CACHE_MAX_TRANSFERS, start);
}

void rfs_cache_reader_destroy(struct rfs_cache_reader *reader)
{
    rfs_timer_stop(&reader->trim);
    free_spares(reader, reader->spare_count);
    rfs_cache_queue_destroy(&reader->queue);
}

bool rfs_cache_reader_submit(struct rfs_cache_reader *reader, struct rfs_content *content,
                             struct rfs_cache_request *request, uint64_t *stamp)
{
    uint32_t blocks = request->blocks;
    struct rfs_cache_reading *reading;

    assert(request->extent < rfs_extent_count(content->size));
    rfs_content_want_map(content);
    if (content->map)
        blocks &= content->map[request->extent];
    if (blocks == 0 || content->order == &reader->index->ghosts)
        return false;
    reading = malloc(sizeof(*reading));
    if (!reading)
        return false;
    *reading = (struct rfs_cache_reading){
        .transfer = { .request = &reading->own,
                      .files = rfs_content_files(content),
                      .blocks = blocks,
                      .call = { .kind = RFS_DISK_READ,
                                .work = &reading->transfer.work,
                                .files = rfs_content_files(content),
                                .extent = request->extent,
                                .blocks = blocks } },
        .reader = reader,
        .own = { .extent = request->extent, .buffer = stamp ? request->buffer : NULL },
        .caller = request,
        .destination = request->buffer,
        .expected = content->map ? blocks : 0,
    };
    reading->stamp_out = stamp;
    request->reading = reading;
    rfs_cache_queue_enter(&reader->queue, &reading->transfer);
    return true;
}
