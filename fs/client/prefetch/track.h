/* Follows the streams of reads in one file, and says how far ahead to fetch for each. A stream is a
 * run of reads that follow each other. This does no I/O.
 */
#ifndef RFS_FS_CLIENT_PREFETCH_TRACK_H
#define RFS_FS_CLIENT_PREFETCH_TRACK_H

#include "common/list.h"
#include "common/table.h"

struct rfs_read_stream {
    struct rfs_list in_track;  /* most recently used first */
    struct rfs_list in_client; /* while it has a window and is moving */
    struct rfs_table_entry by_front;
    uint64_t serial; /* of its latest read */
    uint64_t start;
    uint64_t front; /* the end of its furthest read */
    uint64_t consumed;
    uint64_t inherited; /* what its loader consumed in earlier shards */

    /* These are the prefetcher's. */
    struct rfs_list in_moved;
    uint64_t fetched_to;
    uint64_t leased_to;
    uint64_t used_us;
    uint64_t kept_us;
    bool page_cache;
};

struct rfs_track {
    uint64_t size; /* of the file */
    size_t relays; /* how many the file is read from; the prefetcher sets it */
    struct rfs_list streams;
    struct rfs_table by_front;
    struct rfs_list moved; /* the streams that the prefetcher has yet to advance, latest first */
    size_t stream_count;
    uint64_t last_serial;
};

/* The offsets up to which data is to be fetched, and leases are to be asked for. */
struct rfs_reach {
    uint64_t fetch_end;
    uint64_t lease_end;
    /* A stream that has fetched this far waits until it lacks more, since extents that are asked
     * for together share messages and wake-ups. */
    uint64_t enough;
};

void rfs_track_init(struct rfs_track *track, uint64_t size);
void rfs_track_finish(struct rfs_track *track);

/* Counts a read that is not empty. Returns its stream, which lasts until the next call, or NULL
 * without memory. */
struct rfs_read_stream *rfs_track_follow(struct rfs_track *track, uint64_t offset, uint64_t length);
/* Starts a stream at the beginning, for a loader that has consumed that much of earlier shards. */
struct rfs_read_stream *rfs_track_expect(struct rfs_track *track, uint64_t inherited);

bool rfs_read_stream_has_window(const struct rfs_read_stream *stream);
/* `share` is the most memory that the stream may fill, and `speed_mbps` that of the rails to a
 * server, or 0. */
struct rfs_reach rfs_track_reach(const struct rfs_track *track,
                                 const struct rfs_read_stream *stream, uint64_t share,
                                 uint64_t speed_mbps);

#endif
