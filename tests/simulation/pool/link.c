/* Links that behave as transport/provider/link.h allows, and go wrong in every way that it allows.
 */
#include "tests/simulation/pool/world.h"

#include <errno.h>
#include <limits.h>

static struct link *from_pooled(struct rfs_pool_link *pooled)
{
    return container_of(pooled, struct link, pooled);
}

static uint64_t soon_us(struct world *world)
{
    return world->now_us + world_duration_us(world, 20 * RFS_MILLISECOND);
}

static int start_connect(struct rfs_pool_link *pooled, struct rfs_error *error)
{
    struct link *link = from_pooled(pooled);
    struct world *world = link->world;

    REQUIRE(world, link->connection.state == GONE && !world->stopping);
    link->connection = (struct connection){ .suspect = true };
    if (world->suspended || link->ailments.connect == CONNECT_FAILS_AT_ONCE)
        return rfs_fail(error, RFS_NETWORK, ENETUNREACH, "simulated");
    link->connection = (struct connection){
        .state = CONNECTING,
        .due_us = link->ailments.connect == CONNECT_UNANSWERED ? RFS_NEVER : soon_us(world),
        .doomed = link->ailments.connect == CONNECT_REFUSED,
        .suspect = link->ailments.connect != CONNECT_WORKS,
    };
    return 0;
}

static bool spend(unsigned *count)
{
    if (*count == 0)
        return false;
    --*count;
    return true;
}

static bool preferred_link_is_up(const struct world *world)
{
    for (size_t i = 0; i < world->link_count; i++) {
        const struct link *link = &world->links[i];

        if (link->connection.state == UP && !link->pooled.fallback && !link->pooled.on_probation)
            return true;
    }
    return false;
}

static uint64_t arrival_us(struct link *link)
{
    struct world *world = link->world;

    link->connection.suspect |=
        link->ailments.stalled || link->ailments.extra_latency_us > 50 * RFS_MILLISECOND;
    if (link->ailments.stalled)
        return RFS_NEVER;
    return world->now_us + link->latency_us + world_below(world, link->latency_us) +
           link->ailments.extra_latency_us;
}

static int post(struct rfs_pool_link *pooled, struct rfs_wr *wr)
{
    struct link *link = from_pooled(pooled);
    struct connection *connection = &link->connection;
    struct world *world = link->world;
    struct flight flight = reader_identify(world, wr, link->domain);

    REQUIRE(world, connection->state == UP && !world->suspended && !world->stopping);
    REQUIRE(world, connection->flight_count < RFS_LINK_DEPTH);
    REQUIRE(world, !flight.reader || !(pooled->fallback || pooled->on_probation) ||
                       !preferred_link_is_up(world));
    for (size_t i = 0; i < connection->flight_count; i++)
        REQUIRE(world, link->flights[i].wr != wr);
    if (spend(&link->ailments.refusals)) {
        /* A few refusals with EAGAIN are no reason to end a link. */
        connection->suspect |= link->ailments.post_errno != EAGAIN || link->ailments.refusals > 8;
        return -link->ailments.post_errno;
    }
    if (flight.reader)
        flight.reader->attempt.posted |= flight.blocks;
    flight.due_us = arrival_us(link);
    link->flights[connection->flight_count++] = flight;
    world->coverage->probes += !flight.reader;
    world->coverage->fallback_reads += pooled->fallback;
    world->coverage->full_queues += connection->flight_count == RFS_LINK_DEPTH;
    return 0;
}

static void disconnect(struct rfs_pool_link *pooled)
{
    struct link *link = from_pooled(pooled);
    struct world *world = link->world;
    bool spare = (pooled->fallback || world->pool.on_demand) && link->connection.flight_count == 0;

    REQUIRE(world, link->connection.state == CONNECTING || link->connection.state == UP);
    REQUIRE(world, link->connection.suspect || spare || world->stopping || world->renewing_session);
    link->connection.state = HUNG_UP;
    link->connection.due_us = soon_us(world);
    if (world_has_path(world))
        return;
    for (size_t i = 0; i < world->reader_count; i++)
        reader_excuse(&world->readers[i], RFS_TRANSFER_NO_PATH);
}

static void notify(struct rfs_pool_link *pooled, enum rfs_pool_event event,
                   const struct rfs_error *cause)
{
    struct link *link = from_pooled(pooled);
    struct connection *connection = &link->connection;
    struct world *world = link->world;

    world->coverage->event[event]++;
    world_wake_pool(world);
    for (size_t i = 0; i < world->reader_count && !world_has_path(world); i++)
        reader_excuse(&world->readers[i], RFS_TRANSFER_NO_PATH);
    REQUIRE(world, !cause == (event == RFS_LINK_CAME_UP || event == RFS_LINK_RECOVERED));
    if (event != RFS_LINK_BROKE && event != RFS_LINK_CONNECT_FAILED)
        return;
    REQUIRE(world, connection->suspect && connection->failures_told == 0);
    REQUIRE(world, connection->was_up == (event == RFS_LINK_BROKE));
    connection->failures_told++;
    link->breaks_told += connection->was_up;
    REQUIRE(world, pooled->counters.failures == link->breaks_told);
}

static uint64_t heard_us(struct rfs_pool_link *pooled)
{
    struct link *link = from_pooled(pooled);

    REQUIRE(link->world, link->connection.state == UP && link->connection.flight_count);
    return 0;
}

const struct rfs_pool_actions link_actions = { start_connect, post, disconnect, notify, heard_us };

void link_add(struct world *world)
{
    struct link *link = &world->links[world->link_count++];

    link->world = world;
    link->domain = (uint32_t)world_below(world, DOMAINS);
    link->latency_us = 20 * world_duration_us(world, RFS_MILLISECOND);
    link->pooled.rail = (unsigned)world_below(world, 2);
    link->pooled.fallback = world_one_in(world, 3);
    rfs_pool_add(&world->pool, &link->pooled, 1 + (unsigned)world_below(world, 10),
                 rfs_random(&world->random));
}

static void doom(struct link *link)
{
    struct connection *connection = &link->connection;

    if (connection->state == GONE || connection->state == HUNG_UP || connection->doomed)
        return;
    connection->doomed = true;
    connection->suspect = true;
    connection->due_us = soon_us(link->world);
}

static enum rfs_status any_failure(struct world *world)
{
    static const enum rfs_status path_faults[] = { RFS_WR_FLUSH_ERR, RFS_RETRY_EXC_ERR,
                                                   RFS_PORT_DOWN };

    if (world_one_in(world, 2))
        return path_faults[world_below(world, RFS_COUNT_OF(path_faults))];
    return (enum rfs_status)(1 + world_below(world, RFS_STATUS_COUNT - 1));
}

/* A failure that the pool has heard of must have been told, and its link hung up. */
static void require_told(const struct link *link, bool was_hung_up)
{
    REQUIRE(link->world, link->connection.state == HUNG_UP);
    REQUIRE(link->world, was_hung_up || link->connection.failures_told == 1);
}

static void report_completion(struct link *link, struct rfs_wr *wr)
{
    struct world *world = link->world;
    bool was_hung_up = link->connection.state == HUNG_UP;
    enum rfs_status status = wr->status;

    world->coverage->statuses[status]++;
    link->connection.suspect |= status != RFS_SUCCESS;
    link->connection.had_fatal_error |= status != RFS_SUCCESS && !rfs_status_is_path_fault(status);
    rfs_pool_completed(&world->pool, &link->pooled, wr, world->now_us);
    world_wake_pool(world);
    if (status != RFS_SUCCESS)
        require_told(link, was_hung_up);
}

static void stall(struct link *link)
{
    link->ailments.stalled = true;
    link->connection.suspect = true;
    for (size_t i = 0; i < link->connection.flight_count; i++)
        link->flights[i].due_us = RFS_NEVER;
}

void link_afflict(struct link *link)
{
    enum { BREAK, STALL, SLOW, BAD_CONNECT, REFUSE, BAD_STATUS, SYNTHESIZE, CORRUPT, KINDS };
    struct world *world = link->world;
    struct ailments *ailments = &link->ailments;
    unsigned count = world_one_in(world, 3) ? UINT_MAX : 1 + (unsigned)world_below(world, 4);

    switch (world_below(world, KINDS)) {
    case STALL:
        stall(link);
        break;
    case SLOW:
        ailments->extra_latency_us = 100 * world_duration_us(world, 30 * RFS_MILLISECOND);
        break;
    case BAD_CONNECT:
        ailments->connect = CONNECT_FAILS_AT_ONCE + (unsigned)world_below(world, 3);
        doom(link);
        break;
    case REFUSE:
        ailments->post_errno = world_one_in(world, 3) ? ENOMEM : EAGAIN;
        ailments->refusals = count;
        break;
    case BAD_STATUS:
        ailments->status = any_failure(world);
        ailments->bad_statuses = count;
        break;
    case SYNTHESIZE:
        if (link->connection.state == UP && link->connection.flight_count == 0)
            report_completion(link, &(struct rfs_wr){ .status = any_failure(world) });
        break;
    case CORRUPT:
        ailments->corruptions = count;
        break;
    default:
        doom(link);
    }
}

void link_heal(struct link *link)
{
    link->ailments = (struct ailments){ 0 };
}

/* The index of the flight that lands first, or flight_count if the connection's event is sooner. */
static size_t next_event(const struct link *link, uint64_t *due_us)
{
    size_t first = link->connection.flight_count;

    *due_us = link->connection.state == GONE ? RFS_NEVER : link->connection.due_us;
    for (size_t i = 0; i < link->connection.flight_count; i++) {
        if (link->flights[i].due_us < *due_us) {
            *due_us = link->flights[i].due_us;
            first = i;
        }
    }
    return first;
}

uint64_t link_due_us(const struct link *link)
{
    uint64_t due_us;

    next_event(link, &due_us);
    return due_us;
}

static void complete(struct link *link, size_t index, bool flushed)
{
    struct flight flight = link->flights[index];
    struct rfs_wr *wr = flight.wr;
    uint32_t good = flight.blocks;

    link->flights[index] = link->flights[--link->connection.flight_count];
    if (flushed)
        wr->status = RFS_WR_FLUSH_ERR;
    else
        wr->status = spend(&link->ailments.bad_statuses) ? link->ailments.status : RFS_SUCCESS;
    if (wr->status == RFS_SUCCESS && spend(&link->ailments.corruptions)) {
        good &= good - 1;
        link->connection.suspect = true;
    }
    if (flight.reader && wr->status == RFS_SUCCESS)
        container_of(wr, struct rfs_stripe, wr)->good = good;
    if (flight.reader)
        reader_note_completion(&flight, good);
    if (flight.reader && link->connection.had_fatal_error && wr->status != RFS_SUCCESS) {
        flight.reader->attempt.settled |= flight.blocks;
        reader_excuse(flight.reader, RFS_TRANSFER_NEEDS_LEASE);
    }
    report_completion(link, wr);
}

static void advance_connection(struct link *link)
{
    struct connection *connection = &link->connection;
    struct world *world = link->world;
    struct rfs_error cause;

    connection->due_us = RFS_NEVER;
    if (connection->state == HUNG_UP) {
        connection->state = GONE;
        rfs_pool_closed(&link->pooled, world->now_us);
        world_wake_pool(world);
    } else if (connection->doomed) {
        rfs_fail(&cause, RFS_NETWORK, ECONNRESET, "simulated");
        rfs_pool_broken(&world->pool, &link->pooled, &cause, world->now_us);
        require_told(link, false);
    } else {
        connection->state = UP;
        connection->was_up = true;
        rfs_pool_connected(&world->pool, &link->pooled, link->domain, world->now_us);
    }
}

void link_act(struct link *link)
{
    uint64_t due_us;
    size_t index = next_event(link, &due_us);

    if (index < link->connection.flight_count)
        complete(link, index, link->connection.doomed);
    else if (link->connection.state == HUNG_UP && link->connection.flight_count)
        complete(link, 0, true);
    else
        advance_connection(link);
}
