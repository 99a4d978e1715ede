/* Stores blocks: the data first, then the record that says they are there.
 *
 * Nothing is synced. If a crash keeps the record and loses the data, the checksums notice.
 */
#include "fs/cache/io/transfer.h"
#include "fs/cache/index/content.h"
#include "fs/cache/index/map.h"
#include "fs/cache/index/room.h"

#include <stdlib.h>

#define PAUSE_TIME (5 * RFS_SECOND)

enum { MAX_WRITES = 16 };

struct writing {
    struct rfs_cache_io transfer;
    struct rfs_meta_op commit;
    uint64_t reserved;
    uint32_t present;
    bool contradicted;
};

static struct writing *writing_of(struct rfs_work *work)
{
    return container_of(work, struct writing, transfer.work);
}

static void open_files(struct rfs_work *work)
{
    struct rfs_cache_io *transfer = &writing_of(work)->transfer;

    if (transfer->blocks == 0)
        return;
    transfer->result = rfs_cache_files_open(&transfer->files, RFS_CACHE_FILES_CREATE);
    if (transfer->result == 0)
        transfer->result = rfs_cache_files_fit(&transfer->files);
}

static int commit(struct rfs_meta_op *op)
{
    struct writing *writing = container_of(op, struct writing, commit);
    const struct rfs_cache_request *request = writing->transfer.request;
    struct rfs_extent_record record;
    int result = writing->transfer.result;

    if (result || writing->transfer.blocks == 0)
        return result;
    rfs_cache_files_drop_pages(&op->files, request->extent);
    /* A direct write of the last block runs on to a multiple of the disk's block. */
    result = rfs_cache_files_fit(&op->files);
    if (result == 0)
        result = rfs_cache_files_get(&op->files, request->extent, &record);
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
    return rfs_cache_files_put(&op->files, request->extent, &record);
}

/* Returns whether the blocks are now stored. */
static bool commit_done(const struct writing *writing, struct rfs_content *content)
{
    bool was_incomplete = content->stored < content->size;

    content->writes--;
    rfs_content_changed(content);
    if (writing->contradicted)
        rfs_content_distrust(content);
    if (writing->contradicted || writing->commit.result)
        return false;
    rfs_content_set_present(content, writing->transfer.request->extent, writing->present);
    if (was_incomplete && content->stored == content->size)
        rfs_meta_op_digest(content);
    return true;
}

static void committed(struct rfs_meta_op *op, struct rfs_content *content)
{
    struct writing *writing = container_of(op, struct writing, commit);
    struct rfs_cache_io *transfer = &writing->transfer;
    struct rfs_cache_request *request = transfer->request;
    struct rfs_cache *cache = transfer->cache;

    cache->reserved -= writing->reserved;
    if (op->result)
        cache->paused_until_us = rfs_now_us() + PAUSE_TIME;
    request->blocks = content && commit_done(writing, content) ? transfer->blocks : 0;
    cache->counters.written_bytes +=
        rfs_blocks_bytes(request->blocks, rfs_cache_io_length(transfer));
    rfs_lane_leave(&cache->writes, transfer);
    free(writing);
    request->done(request);
}

static void moved(struct rfs_cache_io *transfer)
{
    struct writing *writing = container_of(transfer, struct writing, transfer);

    writing->commit = (struct rfs_meta_op){
        .action = "write an entry", .run = commit, .done = committed, .files = transfer->files
    };
    rfs_meta_op_submit_for_files(transfer->cache, &writing->commit);
}

static void opened(struct rfs_work *work)
{
    rfs_cache_io_move(&writing_of(work)->transfer, true, moved);
}

static void start(struct rfs_cache_io *transfer)
{
    /* Files that were removed while this waited must not be made again. */
    if (!rfs_content_by_id(transfer->cache, transfer->files.id))
        transfer->blocks = 0;
    transfer->work = (struct rfs_work){ .run = open_files, .done = opened };
    rfs_workqueue_submit(transfer->cache->meta_thread, &transfer->work);
}

void rfs_cache_writes_init(struct rfs_cache *cache)
{
    rfs_lane_init(&cache->writes, MAX_WRITES, start);
}

static bool submit(struct rfs_content *content, const struct rfs_cache_key *key,
                   struct rfs_cache_request *request, uint32_t blocks)
{
    struct rfs_cache *cache = content->cache;
    uint32_t bytes = rfs_blocks_bytes(blocks, rfs_extent_length(content->size, request->extent));
    struct writing *writing = calloc(1, sizeof(*writing));

    if (!writing)
        return false;
    /* The record may need a block too. */
    writing->reserved = rfs_disk_round(bytes) + RFS_DISK_BLOCK;
    if (!rfs_room_reserve(content, writing->reserved)) {
        cache->counters.refused_bytes += bytes;
        free(writing);
        return false;
    }
    writing->transfer = (struct rfs_cache_io){
        .cache = cache, .request = request, .files = rfs_content_files(content), .blocks = blocks
    };
    rfs_content_take_writer(content, key);
    content->fresh = false;
    content->audited = true;
    content->writes++;
    rfs_content_changed(content);
    rfs_lane_enter(&cache->writes, &writing->transfer);
    return true;
}

bool rfs_cache_write(struct rfs_cache_entry *entry, struct rfs_cache_request *request)
{
    struct rfs_content *content = rfs_content_obtain(entry);
    uint32_t length = rfs_extent_length(entry->key.size, request->extent);
    uint32_t blocks = request->blocks & rfs_blocks_between(0, length);

    entry->cache->asked_us = rfs_now_us();
    if (!content)
        return false;
    rfs_content_want_map(content);
    if (content->map)
        blocks &= ~content->map[request->extent];
    if (blocks == 0)
        return false;
    rfs_room_note_use(content, rfs_blocks_bytes(blocks, length));
    return !rfs_cache_failure(entry->cache) && submit(content, &entry->key, request, blocks);
}
