#include "fs/resident/writeback.h"

#include "fs/client/client.h"
#include "fs/client/fill/caching.h"

#include <stdlib.h>
#include <sys/mman.h>

#define SLOW_WRITE_US RFS_SECOND

/* Half of what the cache writes at once, so that the fills behind other readers go on. */
enum { MAX_WRITES = 8 };

struct write {
    struct rfs_writeback *writeback;
    uint32_t length;
    uint64_t started_us; /* when the cache was given it */
    struct rfs_work checksum;
    struct rfs_cache_request request;
};

static void start_writes(struct rfs_writeback *writeback);

static const struct rfs_hash *hash_of_extent(const struct rfs_file *file, uint64_t number)
{
    return &RFS_TABLE_FIND(&file->extents, number, struct rfs_extent, entry)->hash;
}

static void unmap(struct rfs_work *work)
{
    struct rfs_writeback *writeback = container_of(work, struct rfs_writeback, unmap);

    munmap(writeback->mapping, writeback->file->size);
}

static void unmap_done(struct rfs_work *work)
{
    struct rfs_writeback *writeback = container_of(work, struct rfs_writeback, unmap);

    rfs_cache_close(writeback->entry);
    writeback->done(writeback);
}

static void write_done(struct rfs_cache_request *request)
{
    struct write *write = container_of(request, struct write, request);
    struct rfs_writeback *writeback = write->writeback;

    writeback->progress_us = rfs_now_us();
    writeback->crawls = writeback->progress_us - write->started_us >= SLOW_WRITE_US;
    writeback->writes--;
    free(write);
    start_writes(writeback);
}

static void checksum(struct rfs_work *work)
{
    struct write *write = container_of(work, struct write, checksum);

    rfs_extent_sum_blocks(write->request.buffer, write->length, write->request.blocks,
                          &write->request.sums);
}

static void checksum_done(struct rfs_work *work)
{
    struct write *write = container_of(work, struct write, checksum);
    struct rfs_writeback *writeback = write->writeback;

    write->started_us = rfs_now_us();
    if (writeback->checksums == writeback->writes)
        writeback->progress_us = write->started_us;
    writeback->checksums--;
    if (writeback->cancelled || !rfs_cache_write(writeback->entry, &write->request))
        write_done(&write->request);
}

static void start_writes(struct rfs_writeback *writeback)
{
    const struct rfs_file *file = writeback->file;

    while (!writeback->cancelled && writeback->writes < MAX_WRITES &&
           writeback->next_extent < rfs_extent_count(file->size)) {
        uint64_t extent = writeback->next_extent++;
        uint32_t blocks = rfs_cache_missing(writeback->entry, extent);
        struct write *write = blocks ? malloc(sizeof(*write)) : NULL;

        if (!write)
            continue;
        *write = (struct write){
            .writeback = writeback,
            .length = rfs_extent_length(file->size, extent),
            .checksum = { .run = checksum, .done = checksum_done },
            .request = { .extent = extent,
                         .blocks = blocks,
                         .buffer = writeback->mapping + extent * RFS_EXTENT_SIZE,
                         .sums.hash = *hash_of_extent(file, extent),
                         .done = write_done },
        };
        writeback->writes++;
        writeback->checksums++;
        rfs_workqueue_submit(writeback->workqueue, &write->checksum);
    }
    if (writeback->writes)
        return;
    writeback->unmap = (struct rfs_work){ .run = unmap, .done = unmap_done };
    rfs_workqueue_submit(writeback->workqueue, &writeback->unmap);
}

static void settled(struct rfs_cache_wait *wait)
{
    start_writes(container_of(wait, struct rfs_writeback, settle));
}

/* The cache files the bytes under the file's version and digest. A write through a mapping on the
 * server can leave the version as it is, so the digest may be that of later bytes than ours. */
static bool has_its_version(const struct rfs_file *file)
{
    uint64_t count = rfs_extent_count(file->size);
    struct rfs_hash *hashes;
    struct rfs_hash digest;

    if (file->overwritten || !rfs_hash_known(&file->digest))
        return !file->overwritten;
    hashes = calloc(count, sizeof(*hashes));
    if (!hashes)
        return false;
    for (uint64_t number = 0; number < count; number++)
        hashes[number] = *hash_of_extent(file, number);
    digest = rfs_content_digest(hashes, file->size);
    free(hashes);
    return rfs_hash_equal(&digest, &file->digest);
}

bool rfs_writeback_start(struct rfs_writeback *writeback)
{
    const struct rfs_file *file = writeback->file;

    writeback->entry = has_its_version(file) ? rfs_caching_open_entry(file->node) : NULL;
    if (!writeback->entry)
        return false;
    writeback->mapping = mmap(NULL, file->size, PROT_READ, MAP_SHARED, writeback->fd, 0);
    if (writeback->mapping == MAP_FAILED)
        goto close_entry;
    madvise(writeback->mapping, file->size, MADV_DONTDUMP);
    writeback->progress_us = rfs_now_us();
    /* What is missing is known only once the cache has settled. */
    writeback->settle.done = settled;
    if (rfs_cache_settle(rfs_caching_cache(file->client), &writeback->settle))
        return true;
    munmap(writeback->mapping, file->size);
close_entry:
    rfs_cache_close(writeback->entry);
    return false;
}

bool rfs_writeback_is_stalled(const struct rfs_writeback *writeback)
{
    bool only_computes = writeback->writes && writeback->checksums == writeback->writes;

    return writeback->crawls ||
           (!only_computes && rfs_now_us() - writeback->progress_us >= SLOW_WRITE_US) ||
           rfs_caching_is_stalled(writeback->file->client);
}

void rfs_writeback_cancel(struct rfs_writeback *writeback)
{
    writeback->cancelled = true;
}
