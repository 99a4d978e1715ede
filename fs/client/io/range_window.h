/* How many bytes of ranges (fs/client/io/ranges.h) may be under way. This does no I/O. */
#ifndef RFS_FS_CLIENT_IO_RANGE_WINDOW_H
#define RFS_FS_CLIENT_IO_RANGE_WINDOW_H

#include "common/basics.h"

struct rfs_range_window {
    uint64_t bytes;
    uint64_t least; /* these two bound `bytes` */
    uint64_t limit;
};

void rfs_range_window_init(struct rfs_range_window *window);
/* Sets the limit from the speed of all servers' rails, which is 0 if unknown. */
void rfs_range_window_set_speed(struct rfs_range_window *window, uint64_t speed_mbps);
/* Keeps the window wide enough for that many relays to send at once, within the limit. */
void rfs_range_window_set_relays(struct rfs_range_window *window, size_t count);
/* A piece of `bytes` has arrived after `latency_us`. `full` says that others wait for room. */
void rfs_range_window_adjust(struct rfs_range_window *window, uint64_t bytes, uint64_t latency_us,
                             bool full);
/* How many bytes to fill up to after pieces have ended. They are replaced only once half of
 * the window is free, so that their leases are asked for together. */
uint64_t rfs_range_window_refill_to(const struct rfs_range_window *window,
                                    uint64_t under_way_bytes);

#endif
