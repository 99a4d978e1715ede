#include "fs/cache/io/write.h"

#include "fs/cache/index/map.h"

#include <assert.h>
#include <stdlib.h>

#define PAUSE_TIME (5 * RFS_SECOND)

enum {
    MAX_WRITES = 16,
    SPACE_INTERVAL = 16 /* of overlapping writes, one in this many measures the free space */
};

struct writing {
    struct rfs_cache_io transfer;
    struct rfs_cache_writer *writer;
    struct rfs_io io;
    uint32_t unwritten;
    struct rfs_meta_op commit;
    bool space_due;
    uint64_t reserved;
    uint32_t present;
    bool removed;      /* the data file has lost its name */
    bool contradicted; /* the extent's record is of other bytes */
};

static struct writing *writing_of(struct rfs_work *work)
{
    return container_of(work, struct writing, transfer.work);
}

static int update_record(struct writing *writing)
{
    const struct rfs_cache_files *files = &writing->transfer.files;
    const struct rfs_cache_request *request = writing->transfer.request;
    struct rfs_extent_record record;
    int result = writing->transfer.result;

    if (result || writing->transfer.blocks == 0)
        return result;
    /* Overlapping writes keep the files open, so no failed open would show that they are gone. */
    writing->removed = rfs_cache_files_are_removed(files);
    if (writing->removed)
        return 0;
    rfs_cache_files_drop_pages(files, request->extent);
    /* A direct write of the last block runs on to a multiple of the disk's block. */
    if (request->extent == rfs_extent_count(files->size) - 1)
        result = rfs_cache_files_fit(files);
    if (result == 0)
        result = rfs_cache_files_get(files, request->extent, &record);
    if (result)
        return result;
    writing->contradicted =
        record.present && !rfs_hash_equal(&record.sums.hash, &request->sums.hash);
    if (writing->contradicted)
        return 0;
    record.present |= writing->transfer.blocks;
    record.sums.hash = request->sums.hash;
    for (unsigned block = 0; block < RFS_EXTENT_BLOCKS; block++) {
        if (writing->transfer.blocks >> block & 1)
            record.sums.blocks[block] = request->sums.blocks[block];
    }
    writing->present = record.present;
    return rfs_cache_files_put(files, request->extent, &record);
}

static int commit(struct rfs_meta_op *op)
{
    struct writing *writing = container_of(op, struct writing, commit);
    int result = update_record(writing);
    bool last = rfs_cache_io_close(&writing->transfer);

    op->skip_space = result == 0 && !last && !writing->space_due;
    return result;
}

/* Returns whether the blocks are now stored. */
static bool update_index(const struct writing *writing, struct rfs_content *content)
{
    bool was_incomplete = content->stored < content->size;

    assert(content->writes > 0);
    content->writes--;
    rfs_content_changed(content);
    if (writing->contradicted)
        rfs_content_distrust(content);
    if (writing->contradicted || writing->commit.result)
        return false;
    rfs_content_set_present(content, writing->transfer.request->extent, writing->present);
    if (was_incomplete && content->stored == content->size)
        rfs_content_compute_digest(content);
    return true;
}

static void committed(struct rfs_meta_op *op)
{
    struct writing *writing = container_of(op, struct writing, commit);
    struct rfs_cache_io *transfer = &writing->transfer;
    struct rfs_cache_request *request = transfer->request;
    struct rfs_cache_writer *writer = writing->writer;
    struct rfs_content *content = rfs_content_after_op(writer->room->index, op);

    assert(writer->commits > 0);
    writer->commits--;
    rfs_disk_call_end(&op->disk->health, &transfer->call);
    rfs_room_release(writer->room, writing->reserved);
    /* Files may go with their content. If the content remains, someone else has removed them. */
    if (writing->removed && content) {
        op->result = -ENOENT;
        rfs_cache_disk_fail(op->disk, op->result, op->action);
    }
    if (op->result)
        writer->paused_until_us = rfs_now_us() + PAUSE_TIME;
    request->blocks = content && update_index(writing, content) ? transfer->blocks : 0;
    writer->written_bytes += rfs_blocks_bytes(request->blocks, rfs_cache_io_length(transfer));
    rfs_cache_queue_leave(transfer);
    free(writing);
    request->done(request);
}

/* Writes the next run of consecutive blocks, or commits once there is none or the disk has failed.
 */
static void write_next_run(struct writing *writing)
{
    struct rfs_cache_io *transfer = &writing->transfer;
    uint32_t run = rfs_blocks_first_run(writing->unwritten);
    struct rfs_io *io = &writing->io;

    if (run == 0 || transfer->result) {
        /* The operation only measures the files: the descriptors stay with the transfer. */
        struct rfs_cache_files files = transfer->files;

        files.data = -1;
        files.sums = -1;
        transfer->blocks &= ~writing->unwritten;
        writing->writer->commits++;
        rfs_meta_op_submit(writing->writer->room->index->disk, &writing->commit, &files);
        return;
    }
    io->fd = transfer->files.data;
    io->buffer = (char *)transfer->request->buffer + rfs_blocks_start(run);
    io->offset = transfer->request->extent * RFS_EXTENT_SIZE + rfs_blocks_start(run);
    io->length = rfs_blocks_bytes(run, rfs_cache_io_length(transfer));
    if (transfer->files.direct)
        io->length = rfs_disk_round(io->length);
    rfs_ring_submit(writing->writer->ring, io);
}

static void run_written(struct rfs_io *io, ssize_t result)
{
    struct writing *writing = container_of(io, struct writing, io);

    /* The ring turns a short write into an error. */
    if (result < 0)
        writing->transfer.result = (int)result;
    else
        writing->unwritten &= ~rfs_blocks_first_run(writing->unwritten);
    write_next_run(writing);
}

static void open_files(struct rfs_work *work)
{
    struct rfs_cache_io *transfer = &writing_of(work)->transfer;

    if (transfer->blocks)
        transfer->result = rfs_cache_io_open(transfer, RFS_CACHE_FILES_CREATE);
}

static void files_opened(struct rfs_work *work)
{
    write_next_run(writing_of(work));
}

static void start(struct rfs_cache_io *transfer)
{
    struct writing *writing = container_of(transfer, struct writing, transfer);
    struct rfs_cache_writer *writer = writing->writer;
    struct rfs_cache_index *index = writer->room->index;

    /* Files that were removed while this write waited must not be made again. */
    if (!rfs_content_by_id(index, transfer->files.id))
        transfer->blocks = 0;
    transfer->call.kind = RFS_DISK_CHANGE;
    rfs_disk_call_begin(&index->disk->health, &transfer->call);
    writing->unwritten = transfer->blocks;
    writing->space_due = ++writer->started % SPACE_INTERVAL == 0;
    /* The data must not overtake an eviction that frees its room, or a catalog record that drops
     * the content's old names. So it goes straight to the ring only if nothing but commits is
     * queued. */
    if (transfer->files.data >= 0 && index->disk->meta_ops == writer->commits) {
        write_next_run(writing);
        return;
    }
    transfer->work = (struct rfs_work){ .run = open_files, .done = files_opened };
    rfs_workqueue_submit(index->disk->meta_thread, &transfer->work);
}

int rfs_cache_writer_init(struct rfs_cache_writer *writer, struct rfs_loop *loop,
                          struct rfs_room *room)
{
    writer->room = room;
    rfs_cache_queue_init(&writer->queue, MAX_WRITES, start);
    return rfs_ring_create(loop, &writer->ring);
}

void rfs_cache_writer_destroy(struct rfs_cache_writer *writer)
{
    assert(writer->commits == 0);
    if (writer->ring)
        rfs_ring_destroy(writer->ring);
    rfs_cache_queue_destroy(&writer->queue);
}

bool rfs_cache_writer_paused(const struct rfs_cache_writer *writer)
{
    return rfs_now_us() < writer->paused_until_us;
}

bool rfs_cache_writer_submit(struct rfs_cache_writer *writer, struct rfs_content *content,
                             const struct rfs_cache_key *key, struct rfs_cache_request *request)
{
    uint32_t length = rfs_extent_length(content->size, request->extent);
    uint32_t blocks = request->blocks & rfs_blocks_between(0, length);
    struct writing *writing;
    uint32_t bytes;

    assert(request->extent < rfs_extent_count(content->size));
    rfs_content_want_map(content);
    if (content->map)
        blocks &= ~content->map[request->extent];
    if (blocks == 0)
        return false;
    bytes = rfs_blocks_bytes(blocks, length);
    rfs_room_note_use(content, bytes);
    writing = rfs_cache_writer_paused(writer) ? NULL : malloc(sizeof(*writing));
    if (!writing)
        return false;
    *writing = (struct writing){
        .transfer = { .request = request, .blocks = blocks },
        .writer = writer,
        .io = { .done = run_written },
        .commit = { .action = "write an entry", .run = commit, .done = committed },
        .reserved = rfs_disk_round(bytes) + RFS_DISK_BLOCK, /* the record may need a block too */
    };
    if (!rfs_room_reserve(writer->room, content, writing->reserved)) {
        writer->refused_bytes += bytes;
        free(writing);
        return false;
    }
    writing->transfer.files = rfs_content_files(content);
    rfs_content_take_writer(content, key);
    content->fresh = false;
    content->audited = true;
    content->writes++;
    rfs_content_changed(content);
    rfs_cache_queue_enter(&writer->queue, &writing->transfer);
    return true;
}
