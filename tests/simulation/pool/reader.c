/* Readers, which know what became of each of their blocks. */
#include "tests/simulation/pool/world.h"

#define LONG_LEASE_US (60 * RFS_SECOND)

void reader_add(struct world *world, char *buffer)
{
    struct reader *reader = &world->readers[world->reader_count++];

    reader->world = world;
    reader->buffer = buffer;
}

void reader_start(struct reader *reader)
{
    struct world *world = reader->world;
    uint64_t start;
    uint32_t all;

    if (reader->wanted)
        return;
    reader->length = RFS_EXTENT_SIZE;
    if (world_one_in(world, 4))
        reader->length -= (uint32_t)world_below(world, RFS_EXTENT_SIZE);
    all = rfs_blocks_between(0, reader->length);
    start = world_below(world, reader->length);
    /* Every other block makes the most stripes, and so fills a link's queue. */
    const uint32_t shapes[] = { all, all & 0x55555555,
                                all & ((uint32_t)rfs_random(&world->random) | 1),
                                rfs_blocks_between(start, reader->length),
                                rfs_blocks_between(start, start + 1) };

    reader->wanted = shapes[world_below(world, RFS_COUNT_OF(shapes))];
    reader->due_us = world->now_us;
}

uint64_t reader_due_us(const struct reader *reader)
{
    const struct world *world = reader->world;
    bool awaits_path = reader->transfer.outcome == RFS_TRANSFER_NO_PATH && !world_has_path(world);

    if (!reader->wanted || reader->attempt.submitted || awaits_path || world->stopping)
        return RFS_NEVER;
    return reader->due_us;
}

void reader_excuse(struct reader *reader, enum rfs_outcome outcome)
{
    reader->attempt.excuses |= 1U << outcome;
}

static bool is_excused(const struct reader *reader, enum rfs_outcome outcome)
{
    return reader->attempt.excuses >> outcome & 1;
}

static void check_outcome(struct reader *reader)
{
    const struct rfs_transfer *transfer = &reader->transfer;
    const struct attempt *attempt = &reader->attempt;
    struct world *world = reader->world;

    if (world->now_us >= transfer->expires_us)
        reader_excuse(reader, RFS_TRANSFER_NEEDS_LEASE);
    REQUIRE(world, world->in_run && attempt->submitted);
    REQUIRE(world, attempt->posted == 0);
    REQUIRE(world, transfer->verified == attempt->delivered);
    REQUIRE(world,
            (transfer->outcome == RFS_TRANSFER_DONE) == (attempt->delivered == reader->wanted));
    REQUIRE(world, transfer->outcome == RFS_TRANSFER_DONE || is_excused(reader, transfer->outcome));
    REQUIRE(world,
            (transfer->outcome == RFS_TRANSFER_FATAL) == is_excused(reader, RFS_TRANSFER_FATAL));
}

static void done(struct rfs_transfer *transfer)
{
    struct reader *reader = container_of(transfer, struct reader, transfer);
    struct world *world = reader->world;

    check_outcome(reader);
    world->coverage->outcomes[transfer->outcome]++;
    reader->attempt.submitted = false;
    reader->wanted &= ~transfer->verified;
    reader->due_us = world->now_us + world_duration_us(world, 10 * RFS_MILLISECOND);
    if (reader_due_us(reader) != RFS_NEVER && world_one_in(world, 2))
        reader_submit(reader);
}

static uint64_t take_lease(struct reader *reader)
{
    struct world *world = reader->world;
    struct rfs_keys *keys = &reader->grant.keys;

    reader->grant.address = rfs_random(&world->random) >> 16;
    keys->count = 0;
    for (uint32_t domain = 0; domain < DOMAINS; domain++) {
        if (!world->calm && world_one_in(world, 16))
            reader_excuse(reader, RFS_TRANSFER_NEEDS_LEASE);
        else
            keys->each[keys->count++] =
                (struct rfs_key){ domain, (uint32_t)rfs_random(&world->random) };
    }
    if (!world->calm && world_one_in(world, 4))
        return world->now_us + world_duration_us(world, 2 * RFS_SECOND);
    return world->now_us + LONG_LEASE_US;
}

void reader_submit(struct reader *reader)
{
    struct world *world = reader->world;

    reader->attempt = (struct attempt){ .submitted = true };
    reader->transfer = (struct rfs_transfer){ .buffer = reader->buffer,
                                              .length = reader->length,
                                              .blocks = reader->wanted,
                                              .grant = &reader->grant,
                                              .urgent = world_one_in(world, 2),
                                              .movable = world_one_in(world, 4),
                                              .done = done };
    reader->transfer.expires_us = take_lease(reader);
    if (!world_has_path(world) || reader->transfer.movable)
        reader_excuse(reader, RFS_TRANSFER_NO_PATH);
    if (world_one_in(world, 4))
        rfs_pool_probe(&world->pool);
    world->last_grant = reader->grant;
    rfs_pool_submit(&world->pool, &reader->transfer, world->now_us);
    world_wake_pool(world);
}

/* Each lease has an address of its own, so the remote side names the reader, for a probe too. */
static struct reader *leaseholder(struct world *world, uint64_t remote)
{
    for (size_t i = 0; i < world->reader_count; i++) {
        struct reader *reader = &world->readers[i];

        if (reader->attempt.submitted && remote - reader->grant.address < reader->length)
            return reader;
    }
    world_fail(world, __FILE__, __LINE__, "a READ is within a lease");
}

static struct flight identify_leased(struct world *world, struct rfs_wr *wr, uint32_t domain)
{
    struct reader *reader = leaseholder(world, wr->remote);
    const struct rfs_key *key = rfs_keys_find(&reader->grant.keys, domain);
    uint64_t start = wr->remote - reader->grant.address;
    uint64_t end = start + wr->length;
    uint32_t blocks;

    REQUIRE(world, key && key->key == wr->key);
    REQUIRE(world, world->now_us < reader->transfer.expires_us);
    REQUIRE(world, wr->length > 0 && end <= reader->length);
    if (wr->local == world->pool.scratch) {
        REQUIRE(world, wr->length <= RFS_BLOCK_SIZE);
        return (struct flight){ .wr = wr };
    }
    blocks = rfs_blocks_between(start, end);
    REQUIRE(world, wr->local == reader->buffer + start);
    REQUIRE(world, wr->length == rfs_blocks_bytes(blocks, reader->length));
    REQUIRE(world, !(blocks & ~reader->wanted));
    REQUIRE(world, !(blocks & reader->attempt.posted));
    REQUIRE(world, !(blocks & reader->attempt.settled));
    return (struct flight){ .wr = wr, .reader = reader, .blocks = blocks };
}

/* A probe of an idle link may use the last lease even after it has ended. */
struct flight reader_identify(struct world *world, struct rfs_wr *wr, uint32_t domain)
{
    const struct rfs_key *key = rfs_keys_find(&world->last_grant.keys, domain);

    if (wr->local != world->pool.scratch || wr->remote != world->last_grant.address)
        return identify_leased(world, wr, domain);
    REQUIRE(world, key && key->key == wr->key);
    REQUIRE(world, wr->length > 0 && wr->length <= RFS_BLOCK_SIZE);
    return (struct flight){ .wr = wr };
}

void reader_note_completion(const struct flight *flight, uint32_t good)
{
    struct reader *reader = flight->reader;
    enum rfs_status status = flight->wr->status;

    reader->attempt.posted &= ~flight->blocks;
    if (rfs_status_is_path_fault(status))
        return;
    reader->attempt.settled |= flight->blocks;
    if (status != RFS_SUCCESS) {
        reader_excuse(reader, RFS_TRANSFER_FATAL);
    } else if (reader->world->now_us < reader->transfer.expires_us) {
        reader->attempt.delivered |= good;
        if (good != flight->blocks)
            reader_excuse(reader, RFS_TRANSFER_CORRUPT);
    }
}
