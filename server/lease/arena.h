/* The registered memory that extents are read into, and READ from.
 *
 * A slot keeps its extent, even after the file is closed, until the room is needed and nobody
 * has it pinned. Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_LEASE_ARENA_H
#define RFS_SERVER_LEASE_ARENA_H

#include "server/backend/version.h"
#include "server/lease/usage.h"
#include "transport/provider/memory.h"

struct rfs_arena;

struct rfs_arena_slot {
    char *data;
    bool filling;
    bool ready;
    struct rfs_list waiters;     /* for the arena's owner to use while it fills */
    struct rfs_extent_read read; /* its sums hold while the slot is ready */

    struct rfs_arena *arena;
    struct rfs_hash version;
    struct rfs_table_entry entry;
    bool findable; /* it is in the arena's table */
    bool small;    /* it holds a tiny file, and so is among the first to be reused */
    unsigned pins;
    struct rfs_list in_arena;
};

struct rfs_arena {
    const struct rfs_memory *memory;
    /* A fill has ended: `error` is NULL if the slot is ready. */
    void (*filled)(struct rfs_arena_slot *slot, const struct rfs_error *error);
    /* A backend has let go of a slot after its fill. The owner sets this, if it has such backends.
     */
    void (*released)(struct rfs_arena *arena);

    struct rfs_table slots;
    struct rfs_list reuse_first; /* unpinned; reused before any new memory is touched */
    struct rfs_list idle;        /* unpinned, least recently used first */
    size_t slots_made;
    size_t slots_pinned;
    uint64_t fills;
    struct rfs_usage usage;
};

void rfs_arena_init(struct rfs_arena *arena, const struct rfs_memory *memory,
                    void (*filled)(struct rfs_arena_slot *slot, const struct rfs_error *error));

/* Pins the slot that holds, or is being filled with, the extent. NULL if there is none. */
struct rfs_arena_slot *rfs_arena_find(struct rfs_arena *arena, struct rfs_version *version,
                                      uint64_t extent);
/* Pins a slot and starts to fill it. NULL while every slot is pinned, or while the file or its
 * fill group has its share of fills under way: a disk that hangs must not take the whole arena. For
 * `need` and `patient`, see struct rfs_extent_read. */
struct rfs_arena_slot *rfs_arena_fill(struct rfs_arena *arena, struct rfs_version *version,
                                      uint64_t extent, enum rfs_need need, bool patient);
/* Someone else now waits for a slot that is being filled, perhaps more urgently. */
void rfs_arena_slot_hurry(struct rfs_arena_slot *slot, enum rfs_need need, bool patient);
/* If that leaves a fill that nobody waits for, its backend may give it up. */
void rfs_arena_slot_unpin(struct rfs_arena_slot *slot);

/* No later request finds the version's extents. */
void rfs_arena_forget(struct rfs_arena *arena, const struct rfs_version *version);

#endif
