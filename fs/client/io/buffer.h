/* The client's buffers. A buffer is one registered slot, holding some blocks of one extent.
 *
 * A pinned buffer stays with its extent, and holds the file's node. The others wait on one of three
 * shelves until their room is needed. Valid blocks never change.
 */
#ifndef RFS_FS_CLIENT_IO_BUFFER_H
#define RFS_FS_CLIENT_IO_BUFFER_H

#include "common/event/loop.h"

/* Prefetch may push out earlier prefetch that has gone unread for this long. */
#define RFS_AHEAD_GOES_STALE_US (2 * RFS_SECOND)

struct rfs_client;
struct rfs_extent;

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
    uint32_t coming; /* blocks that fetches are under way for */
    struct rfs_list fetches;
    struct rfs_list waiters; /* parts of reads */
    uint32_t undelivered;    /* bytes */
    bool ahead;
    uint32_t unused_ahead; /* valid blocks that were prefetched, and that no reader has had */
    /* Set in a borrowed buffer. Runs at its last unpin, when nothing can write to `data` any more.
     */
    void (*returned)(struct rfs_buffer *buffer);

    struct rfs_buffers *buffers;
    unsigned pins;
    enum rfs_buffer_lru lru;
    struct rfs_list in_lru;
    uint64_t unpinned_us;
};

struct rfs_buffers {
    struct rfs_client *client;
    struct rfs_list lrus[RFS_LRU_COUNT];
    size_t lru_counts[RFS_LRU_COUNT];
    size_t made;
    size_t pinned;
    size_t ahead; /* pinned or not */
    uint64_t prefetched_bytes;
    uint64_t wasted_bytes;
    /* Set while reads wait for room; fires when a buffer is unpinned. */
    struct rfs_timer *room_wanted;
};

void rfs_buffers_init(struct rfs_buffers *buffers, struct rfs_client *client);
/* No buffer may have an extent. */
void rfs_buffers_finish(struct rfs_buffers *buffers);

/* How many buffers prefetch may fill; the rest are kept for demand. */
size_t rfs_buffers_prefetch_room(const struct rfs_buffers *buffers);

/* Pins the extent's buffer, giving it one if it has none. NULL if there is no room now. A prefetch
 * gets a new one only while no read waits, and only within its share. */
struct rfs_buffer *rfs_buffer_pin(struct rfs_extent *extent, bool for_prefetch);
/* Makes a buffer, pinned once, of memory that is not a slot: `data` is where block 0 would be, and
 * only the blocks that are fetched need exist. It is not the extent's buffer, takes up no room and
 * holds no node. Its blocks may come from the disk cache, for which `data` must be page-aligned,
 * but they are not written to it. */
void rfs_buffer_borrow(struct rfs_buffer *buffer, struct rfs_extent *extent, char *data,
                       void (*returned)(struct rfs_buffer *buffer));
/* One more pin on a buffer that is pinned already. */
struct rfs_buffer *rfs_buffer_hold(struct rfs_buffer *buffer);
void rfs_buffer_unpin(struct rfs_buffer *buffer);
/* Parts an unpinned buffer from its extent. */
void rfs_buffer_discard(struct rfs_buffer *buffer);

void rfs_buffer_note_fetched(struct rfs_buffer *buffer, uint32_t blocks, bool prefetched);
void rfs_buffer_note_delivered(struct rfs_buffer *buffer, uint32_t bytes);

#endif
