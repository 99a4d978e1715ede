#include "fs/client/io/range_window.h"

#include "common/clock.h"
#include "transport/multipath/scheduler.h"

/* The window is adjusted to what arrives in this time. That is enough to hide a server's disk, and
 * little enough that no lease expires in the queue and that a cancelled range ends soon. */
#define WANTED_LATENCY_US (100 * RFS_MILLISECOND)
#define SMALLEST_WINDOW (8 * RFS_MIB)
#define FIRST_WINDOW (16 * RFS_MIB)
/* The window also covers the leases, so it may grow to several times what the rails can have in
 * flight. With eight rails of 400 Gb/s that is 10 ms of data. */
#define LIMIT_FACTOR 4
#define LARGEST_WINDOW (4 * RFS_GIB)
#define REFILL_PART 2

void rfs_range_window_init(struct rfs_range_window *window)
{
    window->bytes = FIRST_WINDOW;
    window->least = SMALLEST_WINDOW;
    rfs_range_window_set_speed(window, 0);
}

void rfs_range_window_set_speed(struct rfs_range_window *window, uint64_t speed_mbps)
{
    window->limit = rfs_min(LIMIT_FACTOR * rfs_window_limit(speed_mbps), LARGEST_WINDOW);
    window->bytes = rfs_min(window->bytes, window->limit);
}

/* Nodes that load together wait for the same homes, and a smaller window would leave more idle. */
void rfs_range_window_set_relays(struct rfs_range_window *window, size_t count)
{
    window->least = rfs_clamp(count * SMALLEST_WINDOW, SMALLEST_WINDOW, window->limit);
    window->bytes = rfs_max(window->bytes, window->least);
}

void rfs_range_window_adjust(struct rfs_range_window *window, uint64_t bytes, uint64_t latency_us,
                             bool full)
{
    if (latency_us > WANTED_LATENCY_US)
        window->bytes = rfs_max(window->bytes - bytes / 2, window->least);
    else if (full)
        window->bytes = rfs_min(window->bytes + bytes, window->limit);
}

uint64_t rfs_range_window_refill_to(const struct rfs_range_window *window, uint64_t under_way_bytes)
{
    uint64_t low_mark = window->bytes - window->bytes / REFILL_PART;

    return under_way_bytes > low_mark ? low_mark : window->bytes;
}
