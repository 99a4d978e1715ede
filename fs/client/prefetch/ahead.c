#include "fs/client/prefetch/ahead.h"

#include "fs/cache/cache.h"
#include "fs/client/file/home.h"
#include "fs/client/io/fetch.h"

static uint32_t cached_blocks(const struct rfs_extent *extent)
{
    return extent->page_epoch == extent->file->page_epoch ? extent->in_page_cache : 0;
}

static void note_part(const struct rfs_read_part *part)
{
    struct rfs_extent *extent = part->extent;
    uint64_t end = part->end == rfs_extent_size(extent)
                       ? part->end
                       : part->end / RFS_BLOCK_SIZE * RFS_BLOCK_SIZE;
    uint32_t finished = rfs_blocks_between(part->start, end);
    uint32_t whole = finished & ~rfs_blocks_between(0, part->start);

    /* The kernel asks for blocks that it had, so it has been dropping pages of this file. */
    if (whole & cached_blocks(extent))
        extent->file->page_epoch++;
    extent->in_page_cache = cached_blocks(extent) | finished;
    extent->page_epoch = extent->file->page_epoch;
}

void rfs_ahead_note_page_cache(const struct rfs_read *read)
{
    for (int i = 0; i < read->part_count; i++)
        note_part(&read->parts[i]);
}

static uint32_t blocks_to_prefetch(const struct rfs_extent *extent, uint64_t offset,
                                   bool page_cache)
{
    uint32_t blocks = rfs_blocks_between(offset % RFS_EXTENT_SIZE, rfs_extent_size(extent));

    if (extent->buffer)
        blocks &= ~(extent->buffer->valid | extent->buffer->coming);
    return page_cache ? blocks & ~cached_blocks(extent) : blocks;
}

bool rfs_ahead_fetch(struct rfs_file *file, uint64_t offset, bool page_cache)
{
    struct rfs_extent *extent = rfs_file_extent(file, offset / RFS_EXTENT_SIZE);
    uint32_t blocks = extent ? blocks_to_prefetch(extent, offset, page_cache) : 0;
    struct rfs_buffer *buffer = blocks ? rfs_buffer_pin(extent, true) : NULL;

    if (!buffer)
        return blocks == 0;
    rfs_fetch_blocks(buffer, blocks, false);
    rfs_buffer_unpin(buffer);
    return true;
}

void rfs_ahead_keep(struct rfs_file *file, uint64_t offset)
{
    const struct rfs_extent *extent = rfs_file_extent(file, offset / RFS_EXTENT_SIZE);

    if (extent && extent->buffer)
        rfs_buffer_keep(extent->buffer);
}

void rfs_ahead_lease(struct rfs_file *file, uint64_t offset, bool page_cache)
{
    struct rfs_extent *extent = rfs_file_extent(file, offset / RFS_EXTENT_SIZE);
    struct rfs_cache_entry *cached = file->cache_entry;
    uint32_t blocks = extent ? blocks_to_prefetch(extent, offset, page_cache) : 0;
    struct rfs_source *source;

    if (cached && !rfs_cache_reads_are_stalled(cached))
        blocks &= rfs_cache_missing(cached, offset / RFS_EXTENT_SIZE);
    source = blocks ? rfs_file_choose_source(file, extent->entry.key) : NULL;
    if (source)
        rfs_source_lease_ahead(source, extent);
}
