#include "server/lease/lease.h"

#include <errno.h>
#include <stdlib.h>

#define SQUEEZE_EVERY_US (200 * RFS_MILLISECOND)

struct lease {
    struct rfs_holder *holder;
    struct rfs_table_entry entry;
    struct rfs_version *version; /* NULL once granted */
    uint64_t extent;
    struct rfs_slot *slot;   /* NULL while it waits for one */
    struct rfs_list in_turn; /* its holder's queue, then its slot's waiters, then the granted */
    uint64_t received_us;
    uint64_t disk_busy_us; /* the arena's, at that time */
    uint64_t expires_us;
};

static void end_lease(struct lease *lease)
{
    struct rfs_holder *holder = lease->holder;
    struct rfs_lessor *lessor = holder->lessor;

    rfs_table_remove(&holder->leases, &lease->entry);
    rfs_list_remove(&lease->in_turn);
    if (lease->version)
        rfs_version_put(lease->version);
    else
        lessor->granted_count--;
    if (lease->slot) {
        rfs_slot_unpin(lease->slot);
        holder->slots_held--;
    }
    if (holder->leases.count == 0) {
        rfs_list_remove(&holder->in_active);
        rfs_list_remove(&holder->in_hungry);
        lessor->active_count--;
    }
    if (!rfs_list_empty(&lessor->hungry))
        rfs_timer_soon(lessor->loop, &lessor->serve);
    free(lease);
}

static void refuse(struct lease *lease, const struct rfs_error *error)
{
    lease->holder->refuse(lease->holder, lease->entry.key, error);
    end_lease(lease);
}

static void grant(struct lease *lease)
{
    struct rfs_lessor *lessor = lease->holder->lessor;
    const struct rfs_slot *slot = lease->slot;
    struct rfs_grant terms = { .address = (uintptr_t)slot->data, .sums = slot->read.sums };
    struct rfs_grant_times times =
        rfs_usage_count_grant(&lessor->arena.usage, &lease->holder->traffic, slot->read.io.length,
                              lease->received_us, lease->disk_busy_us);
    uint8_t bytes[2 * sizeof(terms)];
    struct rfs_writer body = RFS_WRITER(bytes);

    rfs_listener_keys(lessor->listener, slot->data, &terms.keys);
    if (slot->read.trusted)
        rfs_version_learn(lease->version, lease->extent, &terms.sums.hash);
    rfs_version_put(lease->version);
    lease->version = NULL;
    lease->expires_us = rfs_now_us() + lessor->lease_time_us;
    rfs_list_append(&lessor->granted, &lease->in_turn);
    lessor->granted_count++;
    rfs_timer_advance(lessor->loop, &lessor->expire, lease->expires_us);
    terms.lasts_us = lease->expires_us - lease->received_us;
    rfs_put_grant(&body, &terms);
    rfs_put_grant_times(&body, &times);
    lease->holder->send(lease->holder, RFS_REPLY, lease->entry.key, &body);
}

static void filled(struct rfs_slot *slot, const struct rfs_error *error)
{
    struct rfs_lessor *lessor = RFS_OWNER(slot->arena, struct rfs_lessor, arena);
    struct lease *lease;

    while ((lease = RFS_LIST_POP(&slot->waiters, struct lease, in_turn))) {
        if (error)
            refuse(lease, error);
        else
            grant(lease);
    }
    if (!rfs_list_empty(&lessor->hungry))
        rfs_timer_soon(lessor->loop, &lessor->serve);
}

/* One share is kept back, so that a newcomer need not wait for a frozen client's leases. */
static bool has_its_share(const struct rfs_holder *holder)
{
    const struct rfs_lessor *lessor = holder->lessor;

    return holder->slots_held >=
           rfs_max(lessor->arena.memory->slot_count / (lessor->active_count + 1), 1);
}

/* Gives the request a slot, or refuses it for good. Returns false if it has to wait. */
static bool place(struct lease *lease, bool may_fill)
{
    struct rfs_arena *arena = &lease->holder->lessor->arena;
    struct rfs_error error;

    if (lease->version->verdict != RFS_UNCHANGED) {
        rfs_version_fail_stale(lease->version, &error);
        refuse(lease, &error);
        return true;
    }
    if (has_its_share(lease->holder))
        return false;
    lease->slot = rfs_arena_find(arena, lease->version, lease->extent);
    if (!lease->slot && may_fill)
        lease->slot = rfs_arena_fill(arena, lease->version, lease->extent);
    if (!lease->slot)
        return false;
    lease->holder->slots_held++;
    rfs_list_remove(&lease->in_turn);
    if (lease->slot->ready)
        grant(lease);
    else
        rfs_list_append(&lease->slot->waiters, &lease->in_turn);
    return true;
}

static struct lease *next_request(struct rfs_holder *holder)
{
    struct rfs_list *queue = &holder->queues[RFS_NEED_DEMAND];

    if (rfs_list_empty(queue))
        queue = &holder->queues[RFS_NEED_PREFETCH];
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a lease leaves its queue before it is freed. */
    return RFS_LIST_FIRST(queue, struct lease, in_turn);
}

/* Offers each hungry holder one slot; whoever gets one goes to the back. */
static bool serve_one_round(struct rfs_lessor *lessor)
{
    struct rfs_holder *holder;
    struct rfs_list round;
    struct rfs_list served;
    bool any = false;

    rfs_list_take_all(&round, &lessor->hungry);
    rfs_list_init(&served);
    while ((holder = RFS_LIST_POP(&round, struct rfs_holder, in_hungry))) {
        struct lease *lease = next_request(holder);
        bool placed = lease && place(lease, true);

        any |= placed;
        if (next_request(holder))
            rfs_list_append(placed ? &served : &lessor->hungry, &holder->in_hungry);
    }
    while ((holder = RFS_LIST_POP(&served, struct rfs_holder, in_hungry)))
        rfs_list_append(&lessor->hungry, &holder->in_hungry);
    return any;
}

static void squeeze(struct rfs_lessor *lessor)
{

    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&lessor->active, holder, struct rfs_holder, in_active) {
        if (holder->slots_held == 0 || now - holder->squeezed_us < SQUEEZE_EVERY_US ||
            !(lessor->crowded || next_request(holder)))
            continue;
        holder->squeezed_us = now;
        holder->send(holder, RFS_NOTICE_SQUEEZE, 0, NULL);
    }
    rfs_timer_advance(lessor->loop, &lessor->serve, now + SQUEEZE_EVERY_US);
}

static void serve(struct rfs_timer *timer)
{
    struct rfs_lessor *lessor = RFS_OWNER(timer, struct rfs_lessor, serve);

    while (serve_one_round(lessor))
        continue;
    lessor->crowded = false;
    RFS_LIST_EACH (&lessor->hungry, holder, struct rfs_holder, in_hungry)
        lessor->crowded |= !has_its_share(holder) &&
                           lessor->arena.slots_pinned == lessor->arena.memory->slot_count;
    if (!rfs_list_empty(&lessor->hungry))
        squeeze(lessor);
}

static void expire(struct rfs_timer *timer)
{
    struct rfs_lessor *lessor = RFS_OWNER(timer, struct rfs_lessor, expire);
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&lessor->granted, lease, struct lease, in_turn) {
        if (lease->expires_us > now) {
            rfs_timer_start(lessor->loop, timer, lease->expires_us);
            return;
        }
        end_lease(lease);
    }
}

void rfs_lessor_init(struct rfs_lessor *lessor, struct rfs_loop *loop,
                     const struct rfs_memory *memory, uint64_t lease_time_us)
{
    *lessor = (struct rfs_lessor){
        .loop = loop, .lease_time_us = lease_time_us, .expire.fire = expire, .serve.fire = serve
    };
    rfs_arena_init(&lessor->arena, memory, filled);
    rfs_list_init(&lessor->active);
    rfs_list_init(&lessor->hungry);
    rfs_list_init(&lessor->granted);
}

void rfs_holder_init(struct rfs_holder *holder, struct rfs_lessor *lessor)
{
    holder->lessor = lessor;
    for (size_t i = 0; i < RFS_COUNT_OF(holder->queues); i++)
        rfs_list_init(&holder->queues[i]);
}

static struct lease *add_lease(struct rfs_holder *holder, uint64_t id, struct rfs_version *version,
                               uint64_t extent)
{
    struct lease *lease =
        holder->leases.count < RFS_MOST_LEASES_EACH ? malloc(sizeof(*lease)) : NULL;

    if (!lease)
        return NULL;
    *lease = (struct lease){ .holder = holder,
                             .version = rfs_version_get(version),
                             .extent = extent,
                             .received_us = rfs_now_us(),
                             .disk_busy_us = rfs_usage_disk_busy_us(&holder->lessor->arena.usage) };
    rfs_table_insert(&holder->leases, &lease->entry, id);
    if (holder->leases.count == 1) {
        rfs_list_append(&holder->lessor->active, &holder->in_active);
        holder->lessor->active_count++;
    }
    return lease;
}

void rfs_holder_request(struct rfs_holder *holder, uint64_t id, struct rfs_version *version,
                        uint64_t extent, enum rfs_need need)
{
    struct rfs_lessor *lessor = holder->lessor;
    struct lease *lease = add_lease(holder, id, version, extent);
    struct rfs_error error;

    if (!lease) {
        rfs_fail(&error, RFS_CAPACITY, EAGAIN, "a session may have at most %d leases",
                 RFS_MOST_LEASES_EACH);
        holder->refuse(holder, id, &error);
    } else if (!rfs_list_linked(&holder->in_hungry) && place(lease, !lessor->crowded)) {
        return;
    } else if (need >= RFS_NEED_LOOK_AHEAD) {
        rfs_fail(&error, RFS_CAPACITY, EAGAIN, "the arena has no room for look-ahead");
        refuse(lease, &error);
    } else {
        rfs_list_append(&holder->queues[need], &lease->in_turn);
        if (!rfs_list_linked(&holder->in_hungry))
            rfs_list_append(&lessor->hungry, &holder->in_hungry);
        rfs_timer_soon(lessor->loop, &lessor->serve);
    }
}

void rfs_holder_release(struct rfs_holder *holder, uint64_t id)
{
    struct lease *lease = RFS_TABLE_FIND(&holder->leases, id, struct lease, entry);

    if (lease)
        end_lease(lease);
}

void rfs_holder_hurry(struct rfs_holder *holder, uint64_t id)
{
    struct lease *lease = RFS_TABLE_FIND(&holder->leases, id, struct lease, entry);

    if (!lease || lease->slot)
        return;
    rfs_list_remove(&lease->in_turn);
    rfs_list_append(&holder->queues[RFS_NEED_DEMAND], &lease->in_turn);
}

void rfs_holder_drop(struct rfs_holder *holder, bool granted_too)
{
    struct rfs_table_entry *entry = rfs_table_walk(&holder->leases, NULL);

    while (entry) {
        struct lease *lease = RFS_OWNER(entry, struct lease, entry);

        entry = rfs_table_walk(&holder->leases, entry);
        if (granted_too || lease->version)
            end_lease(lease);
    }
    if (granted_too)
        rfs_table_clear(&holder->leases, NULL);
}
