/* The client's buffers. A chunk is one registered slot, holding some blocks of one extent.
 *
 * A pinned chunk stays with its extent, and holds the file's node. The others wait on one of three
 * shelves until their room is needed. Valid blocks never change.
 */
#ifndef RFS_FS_CLIENT_IO_BUFFER_H
#define RFS_FS_CLIENT_IO_BUFFER_H

#include "common/event/loop.h"

/* Prefetch may push out earlier prefetch that has gone unread for this long. */
#define RFS_AHEAD_GOES_STALE_US (2 * RFS_SECOND)

struct rfs_client;
struct rfs_extent;

enum rfs_shelf {
    RFS_SHELF_SPENT,    /* all of it was delivered: reused first, while still in the CPU's cache */
    RFS_SHELF_LEFTOVER, /* fetched on demand, and partly delivered */
    RFS_SHELF_AHEAD,    /* prefetched, and not yet all delivered */
    RFS_SHELF_COUNT
};

struct rfs_chunk {
    char *data;
    struct rfs_extent *extent;
    uint32_t valid;
    uint32_t coming; /* blocks that fetches are under way for */
    struct rfs_list fetches;
    struct rfs_list waiters; /* parts of reads */
    uint32_t undelivered;    /* bytes */
    bool ahead;
    uint32_t unused_ahead; /* valid blocks that were prefetched, and that no reader has had */
    /* Set in a borrowed chunk. Runs at its last unpin, when nothing can write to `data` any more.
     */
    void (*returned)(struct rfs_chunk *chunk);

    struct rfs_chunks *chunks;
    unsigned pins;
    enum rfs_shelf shelf;
    struct rfs_list on_shelf;
    uint64_t shelved_us;
};

struct rfs_chunks {
    struct rfs_client *client;
    struct rfs_list shelves[RFS_SHELF_COUNT];
    size_t shelved[RFS_SHELF_COUNT];
    size_t made;
    size_t pinned;
    size_t ahead; /* pinned or not */
    uint64_t prefetched_bytes;
    uint64_t wasted_bytes;
    /* Set while reads wait for room; fires when a chunk is unpinned. */
    struct rfs_timer *room_wanted;
};

void rfs_chunks_init(struct rfs_chunks *chunks, struct rfs_client *client);
/* No chunk may have an extent. */
void rfs_chunks_finish(struct rfs_chunks *chunks);

/* How many chunks prefetch may fill; the rest are kept for demand. */
size_t rfs_chunks_prefetch_room(const struct rfs_chunks *chunks);

/* Pins the extent's chunk, giving it one if it has none. NULL if there is no room now. A prefetch
 * gets a new one only while no read waits, and only within its share. */
struct rfs_chunk *rfs_chunk_pin(struct rfs_extent *extent, bool for_prefetch);
/* Makes a chunk, pinned once, of memory that is not a slot: `data` is where block 0 would be, and
 * only the blocks that are fetched need exist. It is not the extent's chunk, takes up no room and
 * holds no node. Its blocks may come from the disk cache, for which `data` must be page-aligned,
 * but they are not written to it. */
void rfs_chunk_borrow(struct rfs_chunk *chunk, struct rfs_extent *extent, char *data,
                      void (*returned)(struct rfs_chunk *chunk));
/* One more pin on a chunk that is pinned already. */
struct rfs_chunk *rfs_chunk_hold(struct rfs_chunk *chunk);
void rfs_chunk_unpin(struct rfs_chunk *chunk);
/* Parts an unpinned chunk from its extent. */
void rfs_chunk_discard(struct rfs_chunk *chunk);

void rfs_chunk_note_fetched(struct rfs_chunk *chunk, uint32_t blocks, bool prefetched);
void rfs_chunk_note_delivered(struct rfs_chunk *chunk, uint32_t bytes);
/* What is undelivered no longer counts as prefetch. */
void rfs_chunk_note_passed(struct rfs_chunk *chunk);

#endif
