#include "fs/client/prefetch.h"

#include "fs/client/fetch.h"
#include "fs/client/lease.h"

#include <stdlib.h>

#define MOST_STREAMS 256
/* Reads this near a stream's front belong to it: threads and the kernel reorder them. */
#define SLACK (2 * RFS_MIB)
/* A stream earns a window by consuming this much, which is more than the kernel reads around a
 * peek. The window is then a part of what was consumed, and so is the waste when it stops. */
#define EARNED_AT (3 * RFS_MIB)
#define WINDOW_PART 4
#define LARGEST_WINDOW (32 * RFS_MIB)
#define ACTIVE_FOR_US (200 * RFS_MILLISECOND)

struct stream {
    struct rfs_list in_file;   /* most recently used first */
    struct rfs_list in_client; /* while it has a window and is moving */
    uint64_t start;
    uint64_t front;
    uint64_t consumed;
    uint64_t fetched_to;
    uint64_t leased_to;
    uint64_t used_us;
    bool page_cache;
    bool moved;
};

struct rfs_prefetcher {
    struct rfs_file *file;
    struct rfs_list streams;
    size_t stream_count;
    struct rfs_timer run;
};

static uint32_t cached_blocks(const struct rfs_extent *extent)
{
    return extent->page_epoch == extent->file->page_epoch ? extent->in_page_cache : 0;
}

/* Remembers what the page cache has, so that no stream runs into what another has read. */
static void note_page_cache(const struct rfs_read_part *part)
{
    struct rfs_extent *extent = part->extent;
    uint64_t end = part->end == rfs_extent_size(extent)
                       ? part->end
                       : part->end / RFS_BLOCK_SIZE * RFS_BLOCK_SIZE;
    uint32_t finished = rfs_blocks_between(part->start, end);
    uint32_t whole = finished & ~rfs_blocks_between(0, part->start);

    /* The kernel asks again, so it has been dropping pages. */
    if (whole & cached_blocks(extent))
        extent->file->page_epoch++;
    extent->in_page_cache = cached_blocks(extent) | finished;
    extent->page_epoch = extent->file->page_epoch;
}

static bool continues(const struct stream *stream, const struct rfs_file_read *read)
{
    return read->offset + SLACK >= stream->front && read->offset <= stream->front + SLACK;
}

static struct stream *find_stream(struct rfs_prefetcher *prefetcher,
                                  const struct rfs_file_read *read)
{
    struct stream *stream;

    RFS_LIST_EACH (&prefetcher->streams, known, struct stream, in_file) {
        if (continues(known, read))
            return known;
    }
    if (prefetcher->stream_count == MOST_STREAMS) {
        stream = RFS_OWNER(prefetcher->streams.previous, struct stream, in_file);
        rfs_list_remove(&stream->in_file);
        rfs_list_remove(&stream->in_client);
    } else {
        stream = malloc(sizeof(*stream));
        prefetcher->stream_count += stream != NULL;
    }
    if (stream)
        *stream = (struct stream){ .start = read->offset };
    return stream;
}

static bool has_earned_a_window(const struct stream *stream)
{
    return stream->consumed >= EARNED_AT && 2 * stream->consumed >= stream->front - stream->start;
}

/* An equal share of the prefetch memory for each stream of the mount that is moving. */
static uint64_t fair_share(struct rfs_client *client, uint64_t now)
{
    uint64_t moving = 0;

    RFS_LIST_EACH (&client->streams, stream, struct stream, in_client) {
        if (now - stream->used_us > ACTIVE_FOR_US)
            rfs_list_remove(&stream->in_client);
        else
            moving++;
    }
    return rfs_chunks_prefetch_room(&client->chunks) * RFS_EXTENT_SIZE / rfs_max(moving, 1);
}

static uint32_t blocks_to_prefetch(const struct rfs_extent *extent, uint64_t from, bool page_cache)
{
    uint32_t blocks = rfs_blocks_between(from % RFS_EXTENT_SIZE, rfs_extent_size(extent));

    if (extent->chunk)
        blocks &= ~(extent->chunk->valid | extent->chunk->coming);
    return page_cache ? blocks & ~cached_blocks(extent) : blocks;
}

/* Fetches from `from` to the end of its extent. Returns false if there is no room. */
static bool fetch_ahead(struct rfs_file *file, uint64_t from, bool page_cache)
{
    struct rfs_extent *extent = rfs_file_extent(file, from / RFS_EXTENT_SIZE);
    uint32_t blocks = extent ? blocks_to_prefetch(extent, from, page_cache) : 0;
    struct rfs_chunk *chunk = blocks ? rfs_chunk_pin(extent, true) : NULL;

    if (!chunk)
        return blocks == 0;
    rfs_fetch_blocks(chunk, blocks, false);
    rfs_chunk_unpin(chunk);
    return true;
}

static void lease_ahead(struct rfs_file *file, uint64_t from, bool page_cache)
{
    struct rfs_extent *extent = rfs_file_extent(file, from / RFS_EXTENT_SIZE);
    struct rfs_source *source = rfs_file_choose_source(file, from / RFS_EXTENT_SIZE);

    if (extent && source && blocks_to_prefetch(extent, from, page_cache))
        rfs_lease_look_ahead(source, extent);
}

static uint64_t next_extent_start(uint64_t offset)
{
    return (offset / RFS_EXTENT_SIZE + 1) * RFS_EXTENT_SIZE;
}

static void advance(struct rfs_file *file, struct stream *stream, uint64_t share)
{
    uint64_t window = rfs_min(rfs_min(stream->consumed / WINDOW_PART, LARGEST_WINDOW), share);
    uint64_t fetch_end = rfs_min(stream->front + window, file->size);
    uint64_t lease_end =
        rfs_min(fetch_end + rfs_min(stream->consumed / WINDOW_PART, LARGEST_WINDOW), file->size);

    stream->fetched_to = rfs_max(stream->fetched_to, stream->front);
    while (stream->fetched_to < fetch_end &&
           fetch_ahead(file, stream->fetched_to, stream->page_cache))
        stream->fetched_to = next_extent_start(stream->fetched_to);
    stream->leased_to = rfs_max(stream->leased_to, stream->fetched_to);
    for (; stream->leased_to < lease_end; stream->leased_to = next_extent_start(stream->leased_to))
        lease_ahead(file, stream->leased_to, stream->page_cache);
    stream->moved = false;
}

/* Runs after the turn's reads have taken their buffers. */
static void run(struct rfs_timer *timer)
{
    struct rfs_prefetcher *prefetcher = RFS_OWNER(timer, struct rfs_prefetcher, run);
    uint64_t share = fair_share(prefetcher->file->client, rfs_now_us());

    RFS_LIST_EACH (&prefetcher->streams, stream, struct stream, in_file) {
        if (stream->moved)
            advance(prefetcher->file, stream, share);
    }
}

static struct rfs_prefetcher *get_prefetcher(struct rfs_file *file)
{
    if (file->prefetcher || file->client->settings->prefetch == RFS_PREFETCH_OFF)
        return file->prefetcher;
    file->prefetcher = malloc(sizeof(*file->prefetcher));
    if (file->prefetcher) {
        *file->prefetcher = (struct rfs_prefetcher){ .file = file, .run.fire = run };
        rfs_list_init(&file->prefetcher->streams);
    }
    return file->prefetcher;
}

void rfs_prefetcher_observe(const struct rfs_file_read *read)
{
    struct rfs_client *client = read->file->client;
    struct rfs_prefetcher *prefetcher = get_prefetcher(read->file);
    struct stream *stream = prefetcher ? find_stream(prefetcher, read) : NULL;

    if (!stream)
        return;
    stream->page_cache = read->reader == RFS_READER_PAGE_CACHE;
    for (int i = 0; i < read->part_count && stream->page_cache; i++)
        note_page_cache(&read->parts[i]);
    stream->front = rfs_max(stream->front, read->offset + read->length);
    stream->consumed = rfs_min(stream->consumed + read->length, stream->front - stream->start);
    stream->used_us = read->started_us;
    rfs_list_remove(&stream->in_file);
    rfs_list_prepend(&prefetcher->streams, &stream->in_file);
    if (!has_earned_a_window(stream))
        return;
    stream->moved = true;
    if (!rfs_list_linked(&stream->in_client))
        rfs_list_append(&client->streams, &stream->in_client);
    rfs_timer_soon(client->loop, &prefetcher->run);
}

void rfs_prefetcher_stop(struct rfs_file *file)
{
    struct rfs_prefetcher *prefetcher = file->prefetcher;

    if (!prefetcher)
        return;
    rfs_timer_stop(&prefetcher->run);
    RFS_LIST_EACH (&prefetcher->streams, stream, struct stream, in_file) {
        rfs_list_remove(&stream->in_client);
        free(stream);
    }
    free(prefetcher);
    file->prefetcher = NULL;
}
