/* The client's data buffers. A buffer is one slot of registered memory, and holds some blocks of
 * one extent. Sets of blocks are bit masks. A valid block never changes.
 *
 * Threads:  the loop's thread only. The valid blocks of a pinned buffer may be read from any
 * thread. Lifetime: a pinned buffer stays with its extent, and holds the file's node. An unpinned
 * buffer keeps its blocks on one of three LRU lists, until another extent needs the slot.
 */
#ifndef RFS_FS_CLIENT_IO_BUFFER_H
#define RFS_FS_CLIENT_IO_BUFFER_H

#include "fs/client/core/observer.h"
#include "fs/client/file/file.h"

/* Prefetch may push out earlier prefetch that no stream has read or kept this long. */
#define RFS_AHEAD_GOES_STALE_US (2 * RFS_SECOND)

enum rfs_buffer_lru {
    RFS_LRU_SPENT,    /* all of it was delivered: reused first, while still in the CPU's cache */
    RFS_LRU_LEFTOVER, /* fetched on demand, and partly delivered */
    RFS_LRU_AHEAD,    /* prefetched, and not yet all delivered */
    RFS_LRU_COUNT
};

struct rfs_buffer {
    char *data;
    struct rfs_extent *extent;
    uint32_t valid;
    uint32_t coming; /* blocks that fetches are under way for; none of them is valid */
    struct rfs_list fetches;
    struct rfs_list waiters;
    /* Set only in a borrowed buffer. Runs at the last unpin, when nothing can write to `data`. */
    void (*returned)(struct rfs_buffer *buffer);
    /* May be set in a borrowed buffer. It gets the extent's hash and the checksums of valid blocks,
     * and the blocks are written to the disk cache, which keeps the buffer pinned meanwhile. */
    struct rfs_extent_sums *sums;
    unsigned pins;
    struct rfs_buffers *buffers;

    /* The rest is private. */
    uint32_t undelivered;  /* bytes */
    bool ahead;            /* it counts against prefetch's share */
    uint32_t unused_ahead; /* valid blocks that were prefetched, and that no reader has had */
    enum rfs_buffer_lru lru;
    struct rfs_list in_lru;
    uint64_t unpinned_us;
};

/* What has become of a fetch's blocks, besides those that are valid now. */
struct rfs_fetch_outcome {
    uint32_t given_up;
    int result; /* why; -EAGAIN if a later source may still have them */
};

/* Someone who waits for blocks of a buffer, and pins it meanwhile. */
struct rfs_buffer_waiter {
    /* Some blocks have become valid or were given up, perhaps not the waiter's. The waiter is off
     * the buffer's list by now, and calls rfs_buffer_wait again if it needs to. */
    void (*wake)(struct rfs_buffer_waiter *waiter, const struct rfs_fetch_outcome *outcome);
    uint32_t blocks;
    struct rfs_wait *wait; /* NULL, or where the time is charged (fs/client/core/account.h) */
    struct rfs_list in_buffer;
};

struct rfs_buffers {
    struct rfs_client *client;
    struct rfs_observer observer;
    struct rfs_list lrus[RFS_LRU_COUNT];
    size_t lru_counts[RFS_LRU_COUNT];
    size_t made; /* slots that have been used so far */
    size_t pinned;
    size_t ahead; /* buffers that count against prefetch's share, pinned or not */
    uint64_t prefetched_bytes;
    uint64_t used_bytes;   /* prefetched, and then delivered */
    uint64_t wasted_bytes; /* prefetched, and discarded before that */
    uint64_t refused_us;   /* when a file that is not stalled last found no room */
    /* Set while reads wait for a buffer. The timer fires when one is unpinned. */
    struct rfs_timer *room_wanted;
};

void rfs_buffers_init(struct rfs_client *client);
/* Every file must have been destroyed. */
void rfs_buffers_finish(struct rfs_client *client);

/* How many buffers prefetch may fill; the rest are kept for demand. */
size_t rfs_buffers_prefetch_room(const struct rfs_buffers *buffers);

/* How many buffers the fetches of stalled files may keep from other files. */
size_t rfs_buffers_stalled_room(const struct rfs_buffers *buffers);

/* Pins the extent's buffer, giving it one if it has none. NULL if there is no room now. A prefetch
 * gets a new one only while no read waits, and only within its share. */
struct rfs_buffer *rfs_buffer_pin(struct rfs_extent *extent, bool for_prefetch);
/* Makes a buffer, pinned once, out of the caller's memory. `data` is where block 0 would be, and
 * only the blocks that are fetched need exist. A borrowed buffer is not the extent's buffer, uses
 * no slot and holds no node. Its blocks may come from the disk cache, for which `data` must be
 * page-aligned, but they are written to it only with `sums`. */
void rfs_buffer_borrow(struct rfs_buffer *buffer, struct rfs_extent *extent, char *data,
                       void (*returned)(struct rfs_buffer *buffer));
/* Adds a pin to a buffer that is pinned already. */
struct rfs_buffer *rfs_buffer_hold(struct rfs_buffer *buffer);
void rfs_buffer_unpin(struct rfs_buffer *buffer);
/* Restarts the time after which a prefetched buffer goes stale. */
void rfs_buffer_keep(struct rfs_buffer *buffer);

/* To stop waiting, take `in_buffer` off its list. */
void rfs_buffer_wait(struct rfs_buffer *buffer, struct rfs_buffer_waiter *waiter);
void rfs_buffer_wake_waiters(struct rfs_buffer *buffer, const struct rfs_fetch_outcome *outcome);

/* Makes coming blocks valid. */
void rfs_buffer_note_fetched(struct rfs_buffer *buffer, uint32_t blocks, bool prefetched);
/* A reader has had these blocks. It is not expected that anyone asks for `spent_bytes` again. */
void rfs_buffer_note_delivered(struct rfs_buffer *buffer, uint32_t blocks, uint32_t spent_bytes);

#endif
