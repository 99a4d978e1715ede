#include "fs/client/prefetch/track.h"

#include "common/extent.h"

#include <stdlib.h>

#define MAX_STREAMS 256
/* Reads this near a stream's front belong to it: threads and the kernel reorder them. By name
 * there are gaps too, where the kernel has read into a tensor from its neighbours in the file. */
#define SLACK (2 * RFS_MIB)
#define SLACK_BY_NAME (6 * RFS_MIB)
/* A stream earns a window by consuming this much, which is more than the kernel reads around a
 * peek. The window is then a part of what was consumed, and so is the waste when it stops. */
#define EARNED_AT (3 * RFS_MIB)
#define WINDOW_PART 4
#define LARGEST_WINDOW (32 * RFS_MIB)
/* The kernel reads up to this much before and after what a loader really takes. */
#define SPILL_BEFORE RFS_MIB
#define SPILL_AFTER (5 * RFS_MIB / 2)
#define READS_IN_SCORE 16

void rfs_track_init(struct rfs_track *track, enum rfs_order order, uint64_t size)
{
    *track = (struct rfs_track){ .order = order, .size = size };
    rfs_list_init(&track->streams);
}

void rfs_track_finish(struct rfs_track *track)
{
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

static struct rfs_read_stream *start_stream(struct rfs_track *track, uint64_t position)
{
    struct rfs_read_stream *stream;

    if (track->stream_count == MAX_STREAMS) {
        stream = container_of(track->streams.previous, struct rfs_read_stream, in_track);
        rfs_list_remove(&stream->in_track);
        rfs_list_remove(&stream->in_client);
    } else {
        stream = malloc(sizeof(*stream));
        if (!stream)
            return NULL;
        track->stream_count++;
    }
    *stream =
        (struct rfs_read_stream){ .start = position, .front = position, .passed_to = position };
    rfs_list_prepend(&track->streams, &stream->in_track);
    return stream;
}

/* One with a window goes first, or the kernel's stray reads would take its place. */
static struct rfs_read_stream *find_stream(struct rfs_track *track, uint64_t position)
{
    uint64_t slack = track->order == RFS_BY_NAME ? SLACK_BY_NAME : SLACK;
    struct rfs_read_stream *found = NULL;

    RFS_LIST_EACH (&track->streams, stream, struct rfs_read_stream, in_track) {
        if (position + slack < stream->front || position > stream->front + slack)
            continue;
        if (rfs_read_stream_has_window(stream))
            return stream;
        if (!found)
            found = stream;
    }
    return found ? found : start_stream(track, position);
}

static struct rfs_read_stream *consume(struct rfs_track *track, uint64_t position, uint64_t length)
{
    struct rfs_read_stream *stream = find_stream(track, position);

    if (!stream)
        return NULL;
    stream->front = rfs_max(stream->front, position + length);
    stream->consumed = rfs_min(stream->consumed + length, stream->front - stream->start);
    rfs_list_remove(&stream->in_track);
    rfs_list_prepend(&track->streams, &stream->in_track);
    return stream;
}

struct rfs_read_stream *rfs_track_follow(struct rfs_track *track, uint64_t offset, uint64_t length)
{
    struct rfs_read_stream *longest = NULL;

    for (uint64_t end = offset + length; offset < end;) {
        struct rfs_span span = track->route ? rfs_route_from_offset(track->route, offset)
                                            : (struct rfs_span){ offset, offset, length };
        struct rfs_read_stream *stream =
            consume(track, span.position, rfs_min(span.length, end - offset));

        if (!longest || (stream && credit_of(stream) > credit_of(longest)))
            longest = stream;
        /* Tiny tensors are only sampled, which bounds the work for one read. */
        offset += rfs_max(span.length, RFS_BLOCK_SIZE);
    }
    track->score -= track->score / READS_IN_SCORE;
    track->score += longest ? credit_of(longest) / READS_IN_SCORE : 0;
    return longest;
}

struct rfs_read_stream *rfs_track_expect(struct rfs_track *track, uint64_t inherited)
{
    struct rfs_read_stream *stream = start_stream(track, 0);

    if (stream) {
        stream->inherited = inherited;
        track->score = inherited;
    }
    return stream;
}

/* The last position that the loader itself has surely come to. */
static uint64_t surely_reached(const struct rfs_read_stream *stream)
{
    return rfs_max(stream->start + SPILL_AFTER, stream->front) - SPILL_AFTER;
}

/* Fetching leaves a tensor, and then a layer, only after the loader has once done so. */
static uint64_t find_stop(const struct rfs_track *track, const struct rfs_read_stream *stream)
{
    uint64_t here = surely_reached(stream);
    uint64_t first = rfs_min(stream->start + SPILL_BEFORE, here);

    if (!track->route || stream->inherited || here >= rfs_route_layer_end(track->route, first))
        return track->size;
    if (here >= rfs_route_tensor_end(track->route, first))
        return rfs_route_layer_end(track->route, here);
    return rfs_route_tensor_end(track->route, here);
}

/* A pipeline stage stops where a layer does, so only half of the window may lie beyond. */
static uint64_t earned_window(const struct rfs_track *track, const struct rfs_read_stream *stream)
{
    uint64_t window = credit_of(stream) / WINDOW_PART;

    if (track->route) {
        uint64_t layer_end = rfs_route_layer_end(track->route, surely_reached(stream));

        window = rfs_clamp(layer_end - rfs_min(stream->front, layer_end), window / 2, window);
    }
    return rfs_min(window, LARGEST_WINDOW);
}

struct rfs_reach rfs_track_reach(const struct rfs_track *track,
                                 const struct rfs_read_stream *stream, uint64_t share)
{
    uint64_t window = earned_window(track, stream);
    struct rfs_reach reach = { .stop = find_stop(track, stream) };

    reach.fetch_end = rfs_min(stream->front + rfs_min(window, share), reach.stop);
    reach.lease_end = rfs_min(reach.fetch_end + window, reach.stop);
    return reach;
}

struct rfs_span rfs_track_step(const struct rfs_track *track, uint64_t position, uint64_t stop)
{
    struct rfs_span span = track->route ? rfs_route_from_position(track->route, position)
                                        : (struct rfs_span){ position, position, stop - position };

    span.length = rfs_min(rfs_min(span.length, stop - position),
                          RFS_EXTENT_SIZE - span.offset % RFS_EXTENT_SIZE);
    return span;
}
