#include "fs/client/io/cache_patience.h"

#include "fs/cache/cache.h"
#include "fs/client/core/context.h"
#include "fs/client/file/home.h"

/* How long a reader waits for a cache disk that is busy but not stalled, although a server could
 * answer. */
#define PATIENCE_US (2 * RFS_SECOND)
#define SOURCE_WANTED_US (450 * RFS_MILLISECOND)

bool rfs_file_cache_is_stalled(const struct rfs_file *file)
{
    return file->cache_entry && rfs_cache_reads_are_stalled(file->cache_entry);
}

static bool is_out_of_patience(const struct rfs_client *client, uint64_t *awaited_us)
{
    if (!*awaited_us)
        *awaited_us = rfs_now_us();
    return rfs_now_us() - *awaited_us >= rfs_min(PATIENCE_US, client->settings->timeout_us / 2);
}

enum rfs_cache_verdict rfs_judge_cache_read(const struct rfs_buffer *buffer, bool urgent,
                                            uint64_t *awaited_us)
{
    struct rfs_file *file = buffer->extent->file;
    const struct rfs_client *client = file->client;
    bool is_stalled = rfs_file_cache_is_stalled(file);
    bool is_awaited = !rfs_list_empty(&buffer->waiters);
    bool is_in_the_way = client->buffers->room_wanted && !buffer->returned &&
                         (!is_awaited || rfs_replicas_have_path(client->replicas));

    /* The time that a prefetch has spent in the disk's queue has held nobody up, and does not
     * count. */
    if (!is_stalled && !(urgent && is_awaited && is_out_of_patience(client, awaited_us)))
        return RFS_WAIT_FOR_CACHE;
    if (rfs_file_choose_source(file, buffer->extent->entry.key))
        return RFS_PASS_CACHE_OVER;
    if (!file->opens || (is_in_the_way && is_stalled))
        return RFS_GIVE_BLOCKS_UP;
    if (is_awaited) {
        file->source_wanted_until_us = rfs_now_us() + SOURCE_WANTED_US;
        rfs_file_review(file);
    }
    return RFS_WAIT_FOR_CACHE;
}
