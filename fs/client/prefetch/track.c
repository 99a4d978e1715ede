#include "fs/client/prefetch/track.h"

#include "common/extent.h"
#include "transport/multipath/scheduler.h"

#include <stdlib.h>

#define MAX_STREAMS 256
/* Reads this near a stream's front belong to it: threads and the kernel reorder them. */
#define SLACK (2 * RFS_MIB)
/* Streams are found by the cell that their front is in, so a read looks in two cells at most. */
#define CELL (2 * SLACK)
/* A stream earns a window by consuming this much, which is more than the kernel reads around a
 * peek. The window is then a part of what was consumed, and so is the waste when it stops. */
#define EARNED_AT (3 * RFS_MIB)
#define WINDOW_PART 4
#define BURSTS_A_WINDOW 2
/* Nodes that load together want the same extents, and only the homes of those are sending. So with
 * relays the window must soon cover them all, and several times over, since homes fall at random.
 */
#define WINDOW_A_RELAY (32 * RFS_MIB)
#define MAX_RELAY_GROWTH 8

void rfs_track_init(struct rfs_track *track, uint64_t size)
{
    *track = (struct rfs_track){ .size = size };
    rfs_list_init(&track->streams);
    rfs_list_init(&track->moved);
}

void rfs_track_finish(struct rfs_track *track)
{
    rfs_table_clear(&track->by_front, NULL);
    RFS_LIST_EACH (&track->streams, stream, struct rfs_read_stream, in_track) {
        rfs_list_remove(&stream->in_client);
        free(stream);
    }
}

static uint64_t credit_of(const struct rfs_read_stream *stream)
{
    return stream->inherited + stream->consumed;
}

bool rfs_read_stream_has_window(const struct rfs_read_stream *stream)
{
    return credit_of(stream) >= EARNED_AT && 2 * credit_of(stream) >= stream->front - stream->start;
}

static struct rfs_read_stream *start_stream(struct rfs_track *track, uint64_t offset)
{
    struct rfs_read_stream *stream;

    if (track->stream_count == MAX_STREAMS) {
        stream = container_of(track->streams.previous, struct rfs_read_stream, in_track);
        rfs_list_remove(&stream->in_track);
        rfs_list_remove(&stream->in_client);
        rfs_list_remove(&stream->in_moved);
        rfs_table_remove(&track->by_front, &stream->by_front);
    } else {
        stream = malloc(sizeof(*stream));
        if (!stream)
            return NULL;
        track->stream_count++;
    }
    *stream = (struct rfs_read_stream){ .start = offset,
                                        .front = offset,
                                        .serial = ++track->last_serial };
    rfs_table_insert(&track->by_front, &stream->by_front, offset / CELL);
    rfs_list_prepend(&track->streams, &stream->in_track);
    return stream;
}

/* One with a window goes first, or the kernel's stray reads would take its place. */
static bool goes_before(const struct rfs_read_stream *a, const struct rfs_read_stream *b)
{
    if (rfs_read_stream_has_window(a) != rfs_read_stream_has_window(b))
        return rfs_read_stream_has_window(a);
    return a->serial > b->serial;
}

static struct rfs_read_stream *find_stream(struct rfs_track *track, uint64_t offset)
{
    uint64_t lowest = offset - rfs_min(offset, SLACK);
    uint64_t highest = offset + SLACK;
    struct rfs_read_stream *found = NULL;

    for (uint64_t cell = lowest / CELL; cell <= highest / CELL; cell++) {
        for (struct rfs_read_stream *stream =
                 RFS_TABLE_FIND(&track->by_front, cell, struct rfs_read_stream, by_front);
             stream; stream = RFS_TABLE_FIND_NEXT(stream, struct rfs_read_stream, by_front)) {
            if (stream->front >= lowest && stream->front <= highest &&
                (!found || goes_before(stream, found)))
                found = stream;
        }
    }
    return found ? found : start_stream(track, offset);
}

struct rfs_read_stream *rfs_track_follow(struct rfs_track *track, uint64_t offset, uint64_t length)
{
    struct rfs_read_stream *stream = find_stream(track, offset);

    if (!stream)
        return NULL;
    stream->front = rfs_max(stream->front, offset + length);
    stream->consumed = rfs_min(stream->consumed + length, stream->front - stream->start);
    if (stream->by_front.key != stream->front / CELL) {
        rfs_table_remove(&track->by_front, &stream->by_front);
        rfs_table_insert(&track->by_front, &stream->by_front, stream->front / CELL);
    }
    stream->serial = ++track->last_serial;
    rfs_list_remove(&stream->in_track);
    rfs_list_prepend(&track->streams, &stream->in_track);
    return stream;
}

struct rfs_read_stream *rfs_track_expect(struct rfs_track *track, uint64_t inherited)
{
    struct rfs_read_stream *stream = start_stream(track, 0);

    if (stream)
        stream->inherited = inherited;
    return stream;
}

struct rfs_reach rfs_track_reach(const struct rfs_track *track,
                                 const struct rfs_read_stream *stream, uint64_t share,
                                 uint64_t speed_mbps)
{
    /* Leases follow the window and hold the server's memory, so fast rails widen it only as far as
     * the stream has room for the data. */
    uint64_t largest = rfs_clamp(share, rfs_window_limit(0), rfs_window_limit(speed_mbps));
    uint64_t window = rfs_min(credit_of(stream) / WINDOW_PART, largest);
    uint64_t over_relays = rfs_min(credit_of(stream) * rfs_min(track->relays / 2, MAX_RELAY_GROWTH),
                                   track->relays * WINDOW_A_RELAY);
    uint64_t fetch_end =
        rfs_min(stream->front + rfs_min(rfs_max(window, over_relays), share), track->size);
    uint64_t burst = fetch_end == track->size ? 0 : rfs_min(window, share) / BURSTS_A_WINDOW;
    /* Leases are asked for a whole window at a time, which wakes the server once. */
    uint64_t lease_end = stream->leased_to > fetch_end + window / 2
                             ? stream->leased_to
                             : fetch_end + window + window / 2;

    return (struct rfs_reach){ .fetch_end = fetch_end,
                               .lease_end = rfs_min(lease_end, track->size),
                               .enough = burst > RFS_EXTENT_SIZE
                                             ? fetch_end - burst + RFS_EXTENT_SIZE
                                             : UINT64_MAX };
}
