#include "fs/client/prefetch/prefetch.h"

#include "fs/client/prefetch/ahead.h"
#include "fs/client/prefetch/plan.h"
#include "fs/client/prefetch/successor.h"
#include "fs/client/prefetch/track.h"

#include <stdlib.h>

/* Whoever has read this much is loading, and not listing. A GGUF header holds the tokenizer. */
#define LOADING_AT (4 * RFS_MIB)
#define LOADING_GGUF_AT (20 * RFS_MIB)
/* A page fault waits for this much before its page too: half of the kernel's read-ahead. */
#define READ_AROUND (512 * RFS_KIB)
/* Reads may still come for what is this far behind a stream's front. */
#define PASSED_AT (4 * RFS_MIB)

struct rfs_prefetcher {
    struct rfs_file *file;
    struct rfs_track tracks[RFS_ORDER_COUNT];
    struct rfs_timer run;
    uint64_t consumed;
    struct rfs_plan plan;
    struct rfs_loader expected; /* until the plan is made */
    bool sought_successor;
};

/* An equal share of the prefetch memory for each stream of the mount that is moving. */
static uint64_t fair_share(struct rfs_client *client, uint64_t now)
{
    uint64_t moving = 0;

    RFS_LIST_EACH (&client->streams, stream, struct rfs_read_stream, in_client) {
        if (now - stream->used_us > RFS_AHEAD_GOES_STALE_US)
            rfs_list_remove(&stream->in_client);
        else
            moving++;
    }
    return rfs_buffers_prefetch_room(&client->buffers) * RFS_EXTENT_SIZE / rfs_max(moving, 1);
}

/* Returns false if there is no room. */
static bool fetch_span(struct rfs_file *file, const struct rfs_track *track, struct rfs_span span,
                       bool page_cache)
{
    int bytes = rfs_ahead_fetch(file, span, page_cache);

    if (bytes > 0 && track->route)
        file->client->models.planned_bytes[track->order] += (uint64_t)bytes;
    return bytes >= 0;
}

/* Where the route jumps, the kernel will want what lies just before the landing place. */
static void fetch_read_around(struct rfs_file *file, const struct rfs_track *track,
                              struct rfs_span landing)
{
    uint64_t offset = landing.offset - rfs_min(landing.offset, READ_AROUND);

    if (!landing.position ||
        rfs_track_step(track, landing.position - 1, track->size).offset + 1 == landing.offset)
        return;
    while (offset < landing.offset) {
        uint64_t end = rfs_min(landing.offset, (offset / RFS_EXTENT_SIZE + 1) * RFS_EXTENT_SIZE);

        fetch_span(file, track, (struct rfs_span){ .offset = offset, .length = end - offset },
                   true);
        offset = end;
    }
}

static void fetch_window(struct rfs_file *file, const struct rfs_track *track,
                         struct rfs_read_stream *stream, struct rfs_reach reach)
{
    stream->fetched_to = rfs_max(stream->fetched_to, stream->front);
    while (stream->fetched_to < reach.fetch_end) {
        struct rfs_span span = rfs_track_step(track, stream->fetched_to, reach.stop);

        if (stream->page_cache)
            fetch_read_around(file, track, span);
        if (!fetch_span(file, track, span, stream->page_cache))
            return;
        stream->fetched_to += span.length;
    }
}

static void lease_window(struct rfs_file *file, const struct rfs_track *track,
                         struct rfs_read_stream *stream, struct rfs_reach reach)
{
    stream->leased_to = rfs_max(stream->leased_to, stream->fetched_to);
    while (stream->leased_to < reach.lease_end) {
        struct rfs_span span = rfs_track_step(track, stream->leased_to, reach.stop);

        rfs_ahead_lease(file, span, stream->page_cache);
        stream->leased_to += span.length;
    }
}

/* Every jump leaves odd bytes unread in a buffer, and those buffers would soon fill the share. */
static void leave_behind(struct rfs_file *file, const struct rfs_track *track,
                         struct rfs_read_stream *stream)
{
    while (stream->passed_to + PASSED_AT < stream->front) {
        struct rfs_span span = rfs_track_step(track, stream->passed_to, track->size);

        rfs_ahead_pass(file, span);
        stream->passed_to += span.length;
    }
}

static void seek_successor(struct rfs_prefetcher *prefetcher, const struct rfs_track *track,
                           const struct rfs_read_stream *stream)
{
    const struct rfs_loader loader = { .order = track->order,
                                       .consumed = stream->inherited + stream->consumed,
                                       .page_cache = stream->page_cache };

    /* A shard that is only expected starts no further one. */
    if (prefetcher->sought_successor || stream->consumed < rfs_min(LOADING_AT, track->size / 2))
        return;
    prefetcher->sought_successor = true;
    rfs_successor_start(prefetcher->file, &loader);
}

static void advance(struct rfs_prefetcher *prefetcher, const struct rfs_track *track,
                    struct rfs_read_stream *stream, uint64_t share)
{
    struct rfs_reach reach = rfs_track_reach(track, stream, share);

    if (track->order == RFS_BY_NAME)
        leave_behind(prefetcher->file, track, stream);
    fetch_window(prefetcher->file, track, stream, reach);
    lease_window(prefetcher->file, track, stream, reach);
    if (track->route && reach.fetch_end == track->size)
        seek_successor(prefetcher, track, stream);
    stream->moved = false;
}

/* Runs after the turn's reads have taken their buffers. */
static void run(struct rfs_timer *timer)
{
    struct rfs_prefetcher *prefetcher = container_of(timer, struct rfs_prefetcher, run);
    uint64_t share = fair_share(prefetcher->file->client, rfs_now_us());

    for (enum rfs_order order = 0; order < RFS_ORDER_COUNT; order++) {
        const struct rfs_track *track = &prefetcher->tracks[order];

        RFS_LIST_EACH (&track->streams, stream, struct rfs_read_stream, in_track) {
            if (stream->moved)
                advance(prefetcher, track, stream, share);
        }
    }
}

static void set_moving(struct rfs_prefetcher *prefetcher, struct rfs_read_stream *stream,
                       bool page_cache, uint64_t now)
{
    struct rfs_client *client = prefetcher->file->client;

    if (!stream || !rfs_read_stream_has_window(stream))
        return;
    stream->page_cache = page_cache;
    stream->used_us = now;
    stream->moved = true;
    if (!rfs_list_linked(&stream->in_client))
        rfs_list_append(&client->streams, &stream->in_client);
    rfs_timer_soon(client->loop, &prefetcher->run);
}

static void await_loader(struct rfs_prefetcher *prefetcher)
{
    const struct rfs_loader *loader = &prefetcher->expected;
    struct rfs_track *track = &prefetcher->tracks[loader->order];

    if (!track->route)
        track = &prefetcher->tracks[RFS_BY_OFFSET];
    if (!loader->consumed || !track->route)
        return;
    prefetcher->file->client->models.next_shards++;
    set_moving(prefetcher, rfs_track_expect(track, loader->consumed), loader->page_cache,
               rfs_now_us());
}

static void plan_made(struct rfs_plan *plan)
{
    struct rfs_prefetcher *prefetcher = container_of(plan, struct rfs_prefetcher, plan);

    for (enum rfs_order order = 0; order < RFS_ORDER_COUNT; order++)
        prefetcher->tracks[order].route = plan->routes[order];
    await_loader(prefetcher);
}

static struct rfs_prefetcher *get_prefetcher(struct rfs_file *file)
{
    if (file->prefetcher || file->client->settings->prefetch == RFS_PREFETCH_OFF)
        return file->prefetcher;
    file->prefetcher = malloc(sizeof(*file->prefetcher));
    if (!file->prefetcher)
        return NULL;
    *file->prefetcher =
        (struct rfs_prefetcher){ .file = file, .run.fire = run, .plan.made = plan_made };
    for (enum rfs_order order = 0; order < RFS_ORDER_COUNT; order++)
        rfs_track_init(&file->prefetcher->tracks[order], order, file->size);
    return file->prefetcher;
}

static bool is_being_loaded(const struct rfs_prefetcher *prefetcher)
{
    return prefetcher->consumed >=
           (prefetcher->file->format == RFS_FORMAT_GGUF ? LOADING_GGUF_AT : LOADING_AT);
}

/* Returns the read's stream in the order that fits best. */
static struct rfs_read_stream *follow(struct rfs_prefetcher *prefetcher,
                                      const struct rfs_read *read)
{
    struct rfs_track *by_offset = &prefetcher->tracks[RFS_BY_OFFSET];
    struct rfs_track *by_name = &prefetcher->tracks[RFS_BY_NAME];
    struct rfs_read_stream *straight = rfs_track_follow(by_offset, read->offset, read->length);
    struct rfs_read_stream *named =
        by_name->route ? rfs_track_follow(by_name, read->offset, read->length) : NULL;

    return by_name->score > by_offset->score ? named : straight;
}

void rfs_prefetcher_observe(const struct rfs_read *read)
{
    struct rfs_prefetcher *prefetcher = get_prefetcher(read->file);
    bool page_cache = read->reader == RFS_READER_PAGE_CACHE;

    if (!prefetcher)
        return;
    if (page_cache)
        rfs_ahead_note_page_cache(read);
    set_moving(prefetcher, follow(prefetcher, read), page_cache, read->started_us);
    prefetcher->consumed += read->length;
    if (read->file->client->settings->prefetch == RFS_PREFETCH_AUTO && is_being_loaded(prefetcher))
        rfs_plan_make(&prefetcher->plan, read->file);
}

void rfs_prefetcher_expect(struct rfs_file *file, const struct rfs_loader *loader)
{
    struct rfs_prefetcher *prefetcher = get_prefetcher(file);

    /* Where a plan was begun, a loader has been already. */
    if (!prefetcher || prefetcher->plan.started)
        return;
    prefetcher->expected = *loader;
    rfs_plan_make(&prefetcher->plan, file);
}

void rfs_prefetcher_stop(struct rfs_file *file)
{
    struct rfs_prefetcher *prefetcher = file->prefetcher;

    if (!prefetcher)
        return;
    rfs_timer_stop(&prefetcher->run);
    for (enum rfs_order order = 0; order < RFS_ORDER_COUNT; order++)
        rfs_track_finish(&prefetcher->tracks[order]);
    rfs_plan_finish(&prefetcher->plan);
    free(prefetcher);
    file->prefetcher = NULL;
}
