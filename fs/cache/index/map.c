#include "fs/cache/index/map.h"

#include "fs/cache/index/catalog.h"
#include "fs/cache/index/content.h"
#include "fs/cache/index/room.h"
#include "fs/cache/io/verify.h"

#include <errno.h>
#include <stdlib.h>

/* Each kind of metadata operation here uses the few fields that it needs. */
struct call {
    struct rfs_meta_op op;
    uint64_t id;
    uint64_t bytes;
    uint64_t stored;
    uint64_t extent;
    uint32_t blocks;
    uint32_t *map;
    struct rfs_hash digest;
    struct rfs_cache_wait *wait;
};

static void run(struct rfs_work *work)
{
    struct rfs_meta_op *op = container_of(work, struct rfs_meta_op, work);

    op->result = op->run ? op->run(op) : 0;
    rfs_cache_files_close(&op->files);
    if (op->files.size)
        op->allocated = rfs_cache_files_measure(&op->files);
    op->space = rfs_cache_directory_space(&op->cache->directory);
}

static void finish(struct rfs_work *work)
{
    struct rfs_meta_op *op = container_of(work, struct rfs_meta_op, work);
    struct rfs_cache *cache = op->cache;
    struct rfs_disk_space space = op->space;
    struct rfs_content *content = op->files.size ? rfs_content_by_id(cache, op->files.id) : NULL;

    if (op->result)
        rfs_cache_note_failure(cache, op->result, op->action);
    if (content) {
        rfs_content_set_allocated(content, op->allocated);
        rfs_content_changed(content);
    }
    op->done(op, content);
    rfs_room_measured(cache, &space);
    cache->meta_ops--;
}

void rfs_meta_op_submit_for_files(struct rfs_cache *cache, struct rfs_meta_op *op)
{
    op->cache = cache;
    op->work = (struct rfs_work){ .run = run, .done = finish };
    cache->meta_ops++;
    rfs_workqueue_submit(cache->meta_thread, &op->work);
}

void rfs_meta_op_submit(struct rfs_cache *cache, struct rfs_meta_op *op,
                        const struct rfs_content *content)
{
    op->files =
        content ? rfs_content_files(content) : (struct rfs_cache_files){ .data = -1, .sums = -1 };
    rfs_meta_op_submit_for_files(cache, op);
}

static struct call *sync_call_of(struct rfs_meta_op *op)
{
    return container_of(op, struct call, op);
}

static bool send_sync_call(struct rfs_cache *cache, const struct rfs_content *content,
                           struct call model)
{
    struct call *call = malloc(sizeof(*call));

    if (!call)
        return false;
    *call = model;
    rfs_meta_op_submit(cache, &call->op, content);
    return true;
}

static int remove_files(struct rfs_meta_op *op)
{
    op->files.directory = op->cache->directory.contents;
    op->files.id = sync_call_of(op)->id;
    return rfs_cache_files_remove(&op->files);
}

static void removed(struct rfs_meta_op *op, struct rfs_content *none)
{
    struct call *call = sync_call_of(op);

    (void)none;
    op->cache->leaving -= call->bytes;
    if (op->result == 0)
        op->cache->allocated -= call->bytes;
    free(call);
}

bool rfs_meta_op_remove(struct rfs_cache *cache, uint64_t id, uint64_t allocated)
{
    struct call call = {
        .op = { .action = "remove an entry", .run = remove_files, .done = removed },
        .id = id,
        .bytes = allocated,
    };

    if (!send_sync_call(cache, NULL, call))
        return false;
    cache->allocated += allocated;
    cache->leaving += allocated;
    return true;
}

static uint32_t bytes_present(const struct call *call, uint64_t extent)
{
    return rfs_blocks_bytes(call->map[extent], rfs_extent_length(call->op.files.size, extent));
}

static int shed(struct call *call)
{
    uint64_t extent = rfs_extent_count(call->op.files.size);

    for (uint64_t freed = 0; extent > 0 && freed < call->bytes; call->map[extent] = 0)
        freed += bytes_present(call, --extent);
    return rfs_cache_files_cut(&call->op.files, extent);
}

static int survey(struct rfs_meta_op *op)
{
    struct call *call = sync_call_of(op);
    uint64_t count = rfs_extent_count(op->files.size);
    int result;

    call->map = calloc(count, sizeof(*call->map));
    if (!call->map)
        return -ENOMEM;
    result = rfs_cache_files_open(&op->files, RFS_CACHE_FILES_CHANGE);
    if (result)
        return result == -ENOENT ? 0 : result;
    result = rfs_cache_files_scan(&op->files, call->map, NULL);
    if (result == 0)
        result = call->bytes ? shed(call) : rfs_cache_files_fit(&op->files);
    for (uint64_t extent = 0; extent < count; extent++)
        call->stored += bytes_present(call, extent);
    return result;
}

static void map_loaded(struct call *call, struct rfs_content *content)
{
    bool was_incomplete = content->stored < content->size;

    content->surveying = false;
    content->shedding -= call->bytes;
    content->cache->leaving -= call->bytes;
    if (rfs_cache_files_error_passes(call->op.result) && call->bytes == 0)
        return;
    if (call->op.result || (call->stored == 0 && content->writes == 0)) {
        rfs_content_empty(content);
        return;
    }
    if (call->stored < content->stored)
        rfs_content_note_loss(content);
    rfs_content_set_map(content, call->map);
    call->map = NULL;
    rfs_content_set_stored(content, call->stored);
    if (content->stored == content->size && (was_incomplete || !rfs_hash_known(&content->digest)))
        rfs_meta_op_digest(content);
    else
        rfs_verifier_consider(content);
}

static void surveyed(struct rfs_meta_op *op, struct rfs_content *content)
{
    struct call *call = sync_call_of(op);

    if (content)
        map_loaded(call, content);
    free(call->map);
    free(call);
}

bool rfs_meta_op_load_map(struct rfs_content *content, uint64_t bytes)
{
    struct call call = {
        .op = { .action = "examine an entry", .run = survey, .done = surveyed },
        .bytes = bytes,
    };

    if (!send_sync_call(content->cache, content, call))
        return false;
    content->surveying = true;
    content->shedding += bytes;
    content->cache->leaving += bytes;
    if (bytes)
        rfs_content_note_loss(content);
    return true;
}

static int forget(struct rfs_meta_op *op)
{
    const struct call *call = sync_call_of(op);
    struct rfs_extent_record record;
    int result = rfs_cache_files_open(&op->files, RFS_CACHE_FILES_CHANGE);

    if (result == 0)
        result = rfs_cache_files_get(&op->files, call->extent, &record);
    if (result || !(record.present & call->blocks))
        return result;
    record.present &= ~call->blocks;
    return rfs_cache_files_put(&op->files, call->extent, &record);
}

static void strike(struct rfs_content *content, uint64_t extent, uint32_t blocks)
{
    rfs_content_set_present(content, extent, content->map ? content->map[extent] & ~blocks : 0);
}

static void forgotten(struct rfs_meta_op *op, struct rfs_content *content)
{
    struct call *call = sync_call_of(op);

    /* An earlier metadata operation may have put them back into the map. */
    if (content)
        strike(content, call->extent, call->blocks);
    free(call);
}

bool rfs_meta_op_forget(struct rfs_content *content, uint64_t extent, uint32_t blocks)
{
    struct call call = {
        .op = { .action = "strike out a bad block", .run = forget, .done = forgotten },
        .extent = extent,
        .blocks = blocks,
    };

    strike(content, extent, blocks);
    return send_sync_call(content->cache, content, call);
}

static int work_out_digest(struct rfs_meta_op *op)
{
    uint64_t count = rfs_extent_count(op->files.size);
    struct rfs_hash *hashes = calloc(count, sizeof(*hashes));
    int result = hashes ? rfs_cache_files_open(&op->files, RFS_CACHE_FILES_READ) : -ENOMEM;
    uint64_t known = 0;

    if (result == 0)
        result = rfs_cache_files_scan(&op->files, NULL, hashes);
    while (result == 0 && known < count && rfs_hash_known(&hashes[known]))
        known++;
    if (known == count)
        sync_call_of(op)->digest = rfs_content_digest(hashes, op->files.size);
    free(hashes);
    return result;
}

static void digested(struct rfs_meta_op *op, struct rfs_content *content)
{
    struct call *call = sync_call_of(op);

    if (content && rfs_hash_known(&call->digest)) {
        if (!rfs_hash_known(&content->digest))
            content = rfs_content_set_digest(content, &call->digest);
        if (rfs_hash_equal(&content->digest, &call->digest))
            rfs_verifier_consider(content);
        else
            rfs_content_distrust(content);
    }
    free(call);
}

bool rfs_meta_op_digest(struct rfs_content *content)
{
    struct call call = {
        .op = { .action = "read an entry's sums", .run = work_out_digest, .done = digested },
    };

    return send_sync_call(content->cache, content, call);
}

static void settled(struct rfs_meta_op *op, struct rfs_content *none)
{
    struct rfs_cache_wait *wait = sync_call_of(op)->wait;

    (void)none;
    free(sync_call_of(op));
    wait->done(wait);
}

bool rfs_cache_settle(struct rfs_cache *cache, struct rfs_cache_wait *wait)
{
    rfs_catalog_flush(cache->catalog);
    return send_sync_call(cache, NULL, (struct call){ .op.done = settled, .wait = wait });
}
