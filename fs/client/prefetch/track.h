/* Follows the streams of reads along one order of a file, and says how far to fetch for each.
 *
 * It does no I/O. All places are positions on the track's route, or offsets if it has none.
 */
#ifndef RFS_FS_CLIENT_PREFETCH_TRACK_H
#define RFS_FS_CLIENT_PREFETCH_TRACK_H

#include "common/list.h"
#include "fs/model/route.h"

struct rfs_read_stream {
    struct rfs_list in_track;  /* most recently used first */
    struct rfs_list in_client; /* while it has a window and is moving */
    uint64_t start;
    uint64_t front;
    uint64_t consumed;
    uint64_t inherited; /* what it consumed in earlier shards */

    /* These are the prefetcher's. */
    uint64_t passed_to;
    uint64_t fetched_to;
    uint64_t leased_to;
    uint64_t used_us;
    bool page_cache;
    bool moved;
};

struct rfs_track {
    enum rfs_order order;
    uint64_t size;
    const struct rfs_route *route; /* borrowed; by offset, it may be set at any time */
    struct rfs_list streams;
    size_t stream_count;
    uint64_t score; /* how long the streams of recent reads were: the better fit scores higher */
};

/* What starts before an end is fetched or leased to the end of its extent, but not past `stop`. */
struct rfs_reach {
    uint64_t fetch_end;
    uint64_t lease_end;
    uint64_t stop;
};

void rfs_track_init(struct rfs_track *track, enum rfs_order order, uint64_t size);
void rfs_track_finish(struct rfs_track *track);

/* Takes a read of the file, which is not empty. Returns the longest stream that it moved, which
 * lasts until the next call, or NULL without memory. */
struct rfs_read_stream *rfs_track_follow(struct rfs_track *track, uint64_t offset, uint64_t length);
/* Starts a stream at the beginning, for a loader that has consumed that much of earlier shards. */
struct rfs_read_stream *rfs_track_expect(struct rfs_track *track, uint64_t inherited);

bool rfs_read_stream_has_window(const struct rfs_read_stream *stream);
/* `share` is the most memory that the stream may fill. */
struct rfs_reach rfs_track_reach(const struct rfs_track *track,
                                 const struct rfs_read_stream *stream, uint64_t share);
/* The bytes from a position up to the end of their span or extent, or up to `stop`. */
struct rfs_span rfs_track_step(const struct rfs_track *track, uint64_t position, uint64_t stop);

#endif
