#include "fs/client/prefetch/prefetch.h"

#include "fs/client/core/context.h"
#include "fs/client/prefetch/ahead.h"
#include "fs/client/prefetch/track.h"
#include "fs/client/replica/replica.h"

#include <stdlib.h>

/* A stream that has consumed this much is loading the file, and not just looking at its end. */
#define LOADING_AT (4 * RFS_MIB)
/* A stream that has stopped or ended keeps its share for up to this long. */
#define RECOUNT_EVERY_US (10 * RFS_MILLISECOND)
#define KEEP_EVERY_US (RFS_AHEAD_GOES_STALE_US / 16)

struct rfs_prefetcher {
    struct rfs_file *file;
    struct rfs_track track;
    struct rfs_timer run;
    bool sought_successor;
};

/* Servers share the client's cards, so their speeds do not add up. Links on demand take one rail
 * to each server, and so all the rails together. */
static uint64_t fastest_server_mbps(const struct rfs_replicas *replicas)
{
    uint64_t speed_mbps = 0;

    for (size_t i = 0; i < replicas->count; i++) {
        const struct rfs_peer *peer = &replicas->each[i]->peer;

        if (peer->pool.on_demand && peer->pool.speed_mbps)
            return rfs_rails_speed_mbps(&peer->search.rails);
        speed_mbps = rfs_max(speed_mbps, peer->pool.speed_mbps);
    }
    return speed_mbps;
}

static void recount(struct rfs_client *client, uint64_t now)
{
    struct rfs_prefetch *prefetch = client->prefetch;

    prefetch->speed_mbps = fastest_server_mbps(client->replicas);
    prefetch->moving_count = 0;
    prefetch->counted_us = now;
    RFS_LIST_EACH (&prefetch->moving_streams, stream, struct rfs_read_stream, in_client) {
        if (now - stream->used_us > RFS_AHEAD_GOES_STALE_US)
            rfs_list_remove(&stream->in_client);
        else
            prefetch->moving_count++;
    }
}

/* An equal share of the prefetch memory for each stream of the mount that is moving. */
static uint64_t fair_share(struct rfs_client *client, uint64_t now)
{
    if (now - client->prefetch->counted_us >= RECOUNT_EVERY_US)
        recount(client, now);
    return rfs_buffers_prefetch_room(client->buffers) * RFS_EXTENT_SIZE /
           rfs_max(client->prefetch->moving_count, 1);
}

static uint64_t next_extent_start(uint64_t offset)
{
    return (offset / RFS_EXTENT_SIZE + 1) * RFS_EXTENT_SIZE;
}

/* A slow stream takes long to reach what was fetched for it, which must not pass for abandoned. */
static void keep_window(struct rfs_file *file, struct rfs_read_stream *stream)
{
    if (stream->used_us < stream->kept_us + KEEP_EVERY_US)
        return;
    stream->kept_us = stream->used_us;
    for (uint64_t offset = stream->front; offset < rfs_min(stream->fetched_to, file->size);
         offset = next_extent_start(offset))
        rfs_ahead_keep(file, offset);
}

static void advance(struct rfs_prefetcher *prefetcher, struct rfs_read_stream *stream,
                    uint64_t share)
{
    struct rfs_file *file = prefetcher->file;
    struct rfs_reach reach =
        rfs_track_reach(&prefetcher->track, stream, share, file->client->prefetch->speed_mbps);

    rfs_list_remove(&stream->in_moved);
    keep_window(file, stream);
    if (stream->fetched_to >= reach.enough)
        return;
    stream->fetched_to = rfs_max(stream->fetched_to, stream->front);
    while (stream->fetched_to < reach.fetch_end &&
           rfs_ahead_fetch(file, stream->fetched_to, stream->page_cache))
        stream->fetched_to = next_extent_start(stream->fetched_to);
    stream->leased_to = rfs_max(stream->leased_to, stream->fetched_to);
    for (; stream->leased_to < reach.lease_end;
         stream->leased_to = next_extent_start(stream->leased_to))
        rfs_ahead_lease(file, stream->leased_to, stream->page_cache);

    /* Only what was really consumed counts here, so a shard that is merely expected leads no
     * further. */
    if (file->client->settings->prefetch == RFS_PREFETCH_AUTO && reach.fetch_end == file->size &&
        !prefetcher->sought_successor && stream->consumed >= rfs_min(LOADING_AT, file->size / 2)) {
        const struct rfs_loader loader = { .consumed = stream->inherited + stream->consumed,
                                           .page_cache = stream->page_cache };

        prefetcher->sought_successor = true;
        rfs_successor_start(&file->client->prefetch->successors, file, &loader);
    }
}

/* Runs after the turn's reads have taken their buffers. */
static void run(struct rfs_timer *timer)
{
    struct rfs_prefetcher *prefetcher = container_of(timer, struct rfs_prefetcher, run);
    uint64_t share = fair_share(prefetcher->file->client, rfs_now_us());

    prefetcher->track.relays = prefetcher->file->client->replicas->relay_count;
    RFS_LIST_EACH (&prefetcher->track.moved, stream, struct rfs_read_stream, in_moved)
        advance(prefetcher, stream, share);
}

static void set_moving(struct rfs_prefetcher *prefetcher, struct rfs_read_stream *stream,
                       bool page_cache, uint64_t now)
{
    struct rfs_client *client = prefetcher->file->client;

    if (!stream || !rfs_read_stream_has_window(stream))
        return;
    stream->page_cache = page_cache;
    stream->used_us = now;
    rfs_list_remove(&stream->in_moved);
    rfs_list_prepend(&prefetcher->track.moved, &stream->in_moved);
    if (!rfs_list_linked(&stream->in_client)) {
        rfs_list_append(&client->prefetch->moving_streams, &stream->in_client);
        client->prefetch->moving_count++;
    }
    rfs_timer_soon(client->loop, &prefetcher->run);
}

static struct rfs_prefetcher *get_prefetcher(struct rfs_file *file)
{
    if (file->prefetcher)
        return file->prefetcher;
    file->prefetcher = malloc(sizeof(*file->prefetcher));
    if (!file->prefetcher)
        return NULL;
    *file->prefetcher = (struct rfs_prefetcher){ .file = file, .run.fire = run };
    rfs_track_init(&file->prefetcher->track, file->size);
    return file->prefetcher;
}

static void read_started(struct rfs_observer *observer, const struct rfs_read *read)
{
    struct rfs_prefetcher *prefetcher = get_prefetcher(read->file);
    bool page_cache = read->reader == RFS_READER_PAGE_CACHE;

    (void)observer;
    if (!prefetcher)
        return;
    if (page_cache)
        rfs_ahead_note_page_cache(read);
    set_moving(prefetcher, rfs_track_follow(&prefetcher->track, read->offset, read->length),
               page_cache, read->started_us);
}

static void expect_loader(struct rfs_file *file, const struct rfs_loader *loader)
{
    /* A file that has a prefetcher has a reader already. */
    struct rfs_prefetcher *prefetcher = file->prefetcher ? NULL : get_prefetcher(file);

    if (!prefetcher)
        return;
    file->client->prefetch->next_shards++;
    set_moving(prefetcher, rfs_track_expect(&prefetcher->track, loader->consumed),
               loader->page_cache, rfs_now_us());
}

static void file_closed(struct rfs_observer *observer, struct rfs_file *file)
{
    struct rfs_prefetcher *prefetcher = file->prefetcher;

    (void)observer;
    if (!prefetcher)
        return;
    rfs_timer_stop(&prefetcher->run);
    rfs_track_finish(&prefetcher->track);
    free(prefetcher);
    file->prefetcher = NULL;
}

void rfs_prefetch_init(struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .read_started = read_started,
                                                 .file_closed = file_closed };
    struct rfs_prefetch *prefetch = client->prefetch;

    rfs_list_init(&prefetch->moving_streams);
    rfs_list_init(&prefetch->successors.all);
    prefetch->successors.opened = expect_loader;
    if (client->settings->prefetch != RFS_PREFETCH_OFF)
        rfs_observer_attach(&prefetch->observer, client, &ops);
}

void rfs_prefetch_stop(struct rfs_client *client)
{
    rfs_successors_stop(&client->prefetch->successors);
}
