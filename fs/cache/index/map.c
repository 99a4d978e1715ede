#include "fs/cache/index/map.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

/* Each kind of operation here uses the few fields that it needs. */
struct map_op {
    struct rfs_meta_op op;
    struct rfs_cache_index *index;
    uint64_t bytes; /* to free from the content's end */
    uint64_t stored;
    uint64_t extent;
    uint32_t blocks;
    uint32_t *map;
    struct rfs_hash digest;
};

static struct map_op *map_op_of(struct rfs_meta_op *op)
{
    return container_of(op, struct map_op, op);
}

static bool submit(const struct rfs_content *content, struct map_op initial)
{
    struct map_op *task = malloc(sizeof(*task));

    if (!task)
        return false;
    *task = initial;
    task->index = content->index;
    rfs_content_submit(content, &task->op);
    return true;
}

static uint32_t bytes_present(const struct map_op *task, uint64_t extent)
{
    return rfs_blocks_bytes(task->map[extent], rfs_extent_length(task->op.files.size, extent));
}

static int shed(struct map_op *task)
{
    uint64_t extent = rfs_extent_count(task->op.files.size);

    for (uint64_t freed = 0; extent > 0 && freed < task->bytes; task->map[extent] = 0)
        freed += bytes_present(task, --extent);
    return rfs_cache_files_cut(&task->op.files, extent);
}

static int survey(struct rfs_meta_op *op)
{
    struct map_op *task = map_op_of(op);
    uint64_t count = rfs_extent_count(op->files.size);
    bool read_only = op->disk->directory.read_only;
    int result;

    task->map = calloc(count, sizeof(*task->map));
    if (!task->map)
        return -ENOMEM;
    result =
        rfs_cache_files_open(&op->files, read_only ? RFS_CACHE_FILES_READ : RFS_CACHE_FILES_CHANGE);
    if (result)
        return result == -ENOENT ? 0 : result;
    result = rfs_cache_files_scan(&op->files, task->map, NULL);
    if (result == 0 && !read_only)
        result = task->bytes ? shed(task) : rfs_cache_files_fit(&op->files);
    for (uint64_t extent = 0; extent < count; extent++)
        task->stored += bytes_present(task, extent);
    return result;
}

static void map_loaded(struct map_op *task, struct rfs_content *content)
{
    bool was_incomplete = content->stored < content->size;

    content->surveying = false;
    assert(content->shedding >= task->bytes);
    content->shedding -= task->bytes;
    content->index->leaving -= task->bytes;
    if (rfs_cache_files_error_passes(task->op.result) && task->bytes == 0)
        return;
    if (task->op.result || (task->stored == 0 && content->writes == 0)) {
        rfs_content_empty(content);
        return;
    }
    if (task->stored < content->stored)
        rfs_content_note_loss(content);
    rfs_content_set_map(content, task->map);
    task->map = NULL;
    rfs_content_set_stored(content, task->stored);
    if (content->stored == content->size && (was_incomplete || !rfs_hash_known(&content->digest)))
        rfs_content_compute_digest(content);
    else
        content->index->events->examined(content);
}

static void surveyed(struct rfs_meta_op *op)
{
    struct map_op *task = map_op_of(op);
    struct rfs_content *content = rfs_content_after_op(task->index, op);

    if (content)
        map_loaded(task, content);
    free(task->map);
    free(task);
}

bool rfs_content_load_map(struct rfs_content *content, uint64_t bytes)
{
    struct map_op task = {
        .op = { .action = "examine an entry",
                .run = survey,
                .done = surveyed,
                .on_read_only = true },
        .bytes = bytes,
    };

    if (!submit(content, task))
        return false;
    content->surveying = true;
    content->shedding += bytes;
    content->index->leaving += bytes;
    if (bytes)
        rfs_content_note_loss(content);
    return true;
}

static int forget(struct rfs_meta_op *op)
{
    const struct map_op *task = map_op_of(op);
    struct rfs_extent_record record;
    int result = rfs_cache_files_open(&op->files, RFS_CACHE_FILES_CHANGE);

    if (result == 0)
        result = rfs_cache_files_get(&op->files, task->extent, &record);
    if (result || !(record.present & task->blocks))
        return result;
    record.present &= ~task->blocks;
    return rfs_cache_files_put(&op->files, task->extent, &record);
}

static void clear_blocks(struct rfs_content *content, uint64_t extent, uint32_t blocks)
{
    rfs_content_set_present(content, extent, content->map ? content->map[extent] & ~blocks : 0);
}

static void forgotten(struct rfs_meta_op *op)
{
    struct map_op *task = map_op_of(op);
    struct rfs_content *content = rfs_content_after_op(task->index, op);

    /* An earlier metadata operation may have put the blocks back into the map. */
    if (content)
        clear_blocks(content, task->extent, task->blocks);
    free(task);
}

bool rfs_content_forget(struct rfs_content *content, uint64_t extent, uint32_t blocks)
{
    struct map_op task = {
        .op = { .action = "forget a bad block", .run = forget, .done = forgotten },
        .extent = extent,
        .blocks = blocks,
    };

    clear_blocks(content, extent, blocks);
    return submit(content, task);
}

static int compute_digest(struct rfs_meta_op *op)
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
        map_op_of(op)->digest = rfs_content_digest(hashes, op->files.size);
    free(hashes);
    return result;
}

static void digested(struct rfs_meta_op *op)
{
    struct map_op *task = map_op_of(op);
    struct rfs_content *content = rfs_content_after_op(task->index, op);

    if (content && rfs_hash_known(&task->digest)) {
        if (!rfs_hash_known(&content->digest))
            content = rfs_content_set_digest(content, &task->digest);
        if (rfs_hash_equal(&content->digest, &task->digest))
            content->index->events->examined(content);
        else
            rfs_content_distrust(content);
    }
    free(task);
}

bool rfs_content_compute_digest(struct rfs_content *content)
{
    struct map_op task = {
        .op = { .action = "read an entry's sums",
                .run = compute_digest,
                .done = digested,
                .on_read_only = true },
    };

    return submit(content, task);
}

void rfs_content_want_map(struct rfs_content *content)
{
    if (!rfs_content_touch_map(content) && !content->surveying)
        rfs_content_load_map(content, 0);
}
