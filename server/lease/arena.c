#include "server/lease/arena.h"

#include <assert.h>
#include <stdlib.h>

/* A tiny file takes a whole slot, so thousands of them must not take the whole arena. */
#define SMALL_EXTENT (RFS_EXTENT_SIZE / 8)

void rfs_arena_init(struct rfs_arena *arena, const struct rfs_memory *memory,
                    void (*filled)(struct rfs_arena_slot *slot, const struct rfs_error *error))
{
    *arena = (struct rfs_arena){ .memory = memory, .filled = filled };
    rfs_list_init(&arena->reuse_first);
    rfs_list_init(&arena->idle);
}

static uint64_t key_of(const struct rfs_hash *version, uint64_t extent)
{
    return rfs_hash_key(version) + extent;
}

static struct rfs_arena_slot *pin(struct rfs_arena_slot *slot)
{
    rfs_list_remove(&slot->in_arena);
    slot->arena->slots_pinned += slot->pins++ == 0;
    return slot;
}

static void unindex(struct rfs_arena_slot *slot)
{
    if (slot->findable)
        rfs_table_remove(&slot->arena->slots, &slot->entry);
    slot->findable = false;
}

void rfs_arena_slot_unpin(struct rfs_arena_slot *slot)
{
    struct rfs_arena *arena = slot->arena;

    assert(slot->pins > 0 && arena->slots_pinned > 0);
    if (--slot->pins == 1 && slot->filling && slot->read.version->backend->withdraw(&slot->read))
        unindex(slot);
    if (slot->pins)
        return;
    arena->slots_pinned--;
    rfs_list_append(slot->findable && !slot->small ? &arena->idle : &arena->reuse_first,
                    &slot->in_arena);
}

static struct rfs_arena_slot *look_up(struct rfs_arena *arena, const struct rfs_hash *version,
                                      uint64_t extent)
{
    struct rfs_arena_slot *slot =
        RFS_TABLE_FIND(&arena->slots, key_of(version, extent), struct rfs_arena_slot, entry);

    while (slot && (slot->read.extent != extent || !rfs_hash_equal(&slot->version, version)))
        slot = RFS_TABLE_FIND_NEXT(slot, struct rfs_arena_slot, entry);
    return slot;
}

struct rfs_arena_slot *rfs_arena_find(struct rfs_arena *arena, struct rfs_version *version,
                                      uint64_t extent)
{
    struct rfs_arena_slot *slot = look_up(arena, &version->attributes.version, extent);

    if (slot && slot->ready && !version->backend->reuse(version, &slot->read)) {
        unindex(slot);
        return NULL;
    }
    return slot ? pin(slot) : NULL;
}

static struct rfs_arena_slot *make_slot(struct rfs_arena *arena)
{
    struct rfs_arena_slot *slot =
        arena->slots_made < arena->memory->slot_count ? calloc(1, sizeof(*slot)) : NULL;

    if (!slot)
        return NULL;
    slot->arena = arena;
    slot->data = rfs_memory_slot(arena->memory, arena->slots_made++);
    rfs_list_init(&slot->waiters);
    return slot;
}

static void fill_released(struct rfs_extent_read *read)
{
    struct rfs_arena_slot *slot = container_of(read, struct rfs_arena_slot, read);

    rfs_arena_slot_unpin(slot);
    slot->arena->released(slot->arena);
}

static void fill_done(struct rfs_extent_read *read, const struct rfs_error *error)
{
    struct rfs_arena_slot *slot = container_of(read, struct rfs_arena_slot, read);

    assert(read->version->fills > 0 && read->version->group->fills > 0);
    read->version->fills--;
    read->version->group->fills--;
    rfs_usage_end_fill(&slot->arena->usage, read->took_us);
    slot->filling = false;
    slot->ready = !error;
    if (error)
        unindex(slot);
    slot->arena->filled(slot, error);
    if (!read->lingers)
        rfs_arena_slot_unpin(slot);
}

static struct rfs_arena_slot *find_room(struct rfs_arena *arena)
{
    struct rfs_arena_slot *slot =
        RFS_LIST_FIRST(&arena->reuse_first, struct rfs_arena_slot, in_arena);

    if (!slot)
        slot = make_slot(arena);
    return slot ? slot : RFS_LIST_FIRST(&arena->idle, struct rfs_arena_slot, in_arena);
}

/* A group's share is of what the others leave, so that even several that hang leave some. */
static bool may_fill(const struct rfs_arena *arena, const struct rfs_version *version)
{
    size_t slot_count = arena->memory->slot_count;
    size_t fills = version->group->fills;
    size_t left = slot_count - (arena->usage.fills - fills);

    return version->fills < slot_count / 2 && fills < rfs_max(left * 3 / 4, 1);
}

struct rfs_arena_slot *rfs_arena_fill(struct rfs_arena *arena, struct rfs_version *version,
                                      uint64_t extent, enum rfs_need need, bool patient)
{
    struct rfs_arena_slot *slot = may_fill(arena, version) ? find_room(arena) : NULL;

    if (!slot)
        return NULL;
    assert(slot->pins == 0 && rfs_list_empty(&slot->waiters));
    unindex(slot);
    slot->ready = false;
    slot->read = (struct rfs_extent_read){ .version = version,
                                           .extent = extent,
                                           .buffer = slot->data,
                                           .need = need,
                                           .patient = patient,
                                           .done = fill_done,
                                           .released = fill_released };
    if (version->backend->read(&pin(slot)->read)) {
        rfs_arena_slot_unpin(slot);
        return NULL;
    }
    version->fills++;
    version->group->fills++;
    arena->fills++;
    rfs_usage_begin_fill(&arena->usage);
    slot->filling = true;
    slot->version = version->attributes.version;
    slot->small = version->attributes.size < SMALL_EXTENT;
    slot->findable = true;
    rfs_table_insert(&arena->slots, &slot->entry, key_of(&slot->version, extent));
    return pin(slot);
}

void rfs_arena_slot_hurry(struct rfs_arena_slot *slot, enum rfs_need need, bool patient)
{
    struct rfs_extent_read *read = &slot->read;

    if (!slot->filling || patient || (!read->patient && need >= read->need))
        return;
    read->need = need < read->need ? need : read->need;
    read->patient = false;
    read->version->backend->hurry(read);
}

void rfs_arena_forget(struct rfs_arena *arena, const struct rfs_version *version)
{
    uint64_t extent_count = rfs_extent_count(version->attributes.size);

    /* Looks at the file's extents or at the arena's slots, whichever are fewer. */
    if (extent_count < arena->slots.count) {
        for (uint64_t extent = 0; extent < extent_count; extent++) {
            struct rfs_arena_slot *slot = look_up(arena, &version->attributes.version, extent);

            if (slot)
                unindex(slot);
        }
        return;
    }
    for (struct rfs_table_entry *entry = rfs_table_walk(&arena->slots, NULL); entry;) {
        struct rfs_arena_slot *slot = container_of(entry, struct rfs_arena_slot, entry);

        entry = rfs_table_walk(&arena->slots, entry);
        if (rfs_hash_equal(&slot->version, &version->attributes.version))
            unindex(slot);
    }
}
