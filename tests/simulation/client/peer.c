/* The client's transport: a connection that delays messages and can break, and READs that take a
 * while and can fail. It keeps the contracts of transport/client/peer.h and session.h. */
#include "common/text.h"
#include "tests/simulation/client/world.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_LATENCY_US (2 * RFS_MILLISECOND)
#define MAX_TRANSFER_US (60 * RFS_MILLISECOND)

/* More than this means that the client asks again as soon as it is answered. */
enum { MAX_MESSAGES_A_SECOND = 4000 };

struct message {
    struct server *server;
    struct rfs_list in_server;
    struct rfs_timer arrival;
    enum rfs_message type;
    uint64_t id;
    size_t length;
    uint8_t body[];
};

struct posted {
    struct server *server;
    struct rfs_list in_server;
    struct rfs_timer completion;
    struct rfs_transfer *transfer;
    const struct rfs_extent *extent; /* the one that its buffer held when it was submitted */
    bool path_lost;
};

static struct server *server_of(const struct rfs_peer *peer)
{
    struct server *server = world.servers;

    while (server->peer != peer)
        server++;
    return server;
}

static void deliver_answer(struct rfs_session *session, const struct message *message,
                           struct rfs_decoder *body)
{
    struct rfs_call *call = RFS_TABLE_FIND(&session->calls, message->id, struct rfs_call, entry);
    struct rfs_error error;

    if (!call)
        return;
    rfs_call_cancel(call);
    if (message->type == RFS_REPLY) {
        call->done(call, body, NULL);
        return;
    }
    rfs_get_error(body, &error);
    call->done(call, NULL, &error);
}

static void arrive(struct rfs_timer *timer)
{
    struct message *message = container_of(timer, struct message, arrival);
    struct rfs_decoder body = { .data = message->body, .left = message->length };
    struct rfs_peer *peer = message->server->peer;

    rfs_list_remove(&message->in_server);
    if (message->type == RFS_NOTICE_DRAIN)
        peer->session.draining = message->id != 0;
    if (message->type == RFS_REPLY || message->type == RFS_FAILURE)
        deliver_answer(&peer->session, message, &body);
    else if (message->type >= RFS_NOTICE_DIGEST)
        peer->events->notice(peer, message->type, message->id, &body);
    else
        server_receive(message->server, message->type, message->id, &body);
    free(message);
}

void peer_send(struct server *server, enum rfs_message type, uint64_t id,
               const struct rfs_encoder *body)
{
    size_t length = body ? body->used : 0;
    struct message *message;

    if (!server->peer->session.up)
        return;
    world.messages = world.second == world.now_us / RFS_SECOND ? world.messages + 1 : 1;
    world.second = world.now_us / RFS_SECOND;
    REQUIRE(world.messages <= MAX_MESSAGES_A_SECOND);
    message = world_allocate(sizeof(*message) + length);
    *message = (struct message){ .server = server, .type = type, .id = id, .length = length };
    if (body)
        memcpy(message->body, body->data, length);
    rfs_list_append(&server->messages, &message->in_server);
    server->last_arrival_us =
        rfs_max(server->last_arrival_us, world.now_us + world_duration_us(MAX_LATENCY_US));
    world_start_timer(&message->arrival, arrive, server->last_arrival_us - world.now_us);
}

uint64_t rfs_session_begin_call(struct rfs_session *session, struct rfs_call *call)
{
    uint64_t id = ++session->last_id;

    REQUIRE(session->up && !call->session);
    call->session = session;
    rfs_table_insert(&session->calls, &call->entry, id);
    rfs_list_append(&session->call_list, &call->in_session);
    return id;
}

uint64_t rfs_session_call(struct rfs_session *session, struct rfs_call *call, enum rfs_message type,
                          const struct rfs_encoder *body)
{
    uint64_t id = rfs_session_begin_call(session, call);

    rfs_session_send(session, type, id, body);
    return id;
}

void rfs_call_cancel(struct rfs_call *call)
{
    if (!call->session)
        return;
    rfs_table_remove(&call->session->calls, &call->entry);
    rfs_list_remove(&call->in_session);
    call->session = NULL;
}

void rfs_session_send(struct rfs_session *session, enum rfs_message type, uint64_t id,
                      const struct rfs_encoder *body)
{
    peer_send(server_of(container_of(session, struct rfs_peer, session)), type, id, body);
}

static void write_blocks(const struct rfs_transfer *transfer, uint32_t blocks, uint64_t stamp)
{
    for (; blocks; blocks &= blocks - 1) {
        uint64_t value = stamp + (unsigned)__builtin_ctz(blocks);

        memcpy(transfer->buffer + rfs_blocks_start(blocks), &value, sizeof(value));
    }
}

static void complete(struct rfs_timer *timer)
{
    struct posted *posted = container_of(timer, struct posted, completion);
    struct rfs_transfer *transfer = posted->transfer;
    const struct server *server = posted->server;

    REQUIRE(oracle_target_of(transfer)->extent == posted->extent);
    transfer->verified = 0;
    if (posted->path_lost) {
        transfer->outcome = RFS_TRANSFER_NO_PATH;
    } else if (world.now_us >= transfer->expires_us) {
        transfer->outcome = RFS_TRANSFER_NEEDS_LEASE;
    } else {
        transfer->verified = transfer->blocks;
        if (server->corrupts)
            transfer->verified &= (uint32_t)rfs_random(&world.random);
        transfer->outcome =
            transfer->verified == transfer->blocks ? RFS_TRANSFER_DONE : RFS_TRANSFER_CORRUPT;
        write_blocks(transfer, transfer->verified,
                     server_leased_stamp(server, transfer->grant->address));
    }
    rfs_list_remove(&posted->in_server);
    free(posted);
    transfer->done(transfer);
}

void rfs_peer_submit(struct rfs_peer *peer, struct rfs_transfer *transfer)
{
    struct posted *posted = world_allocate(sizeof(*posted));

    posted->server = server_of(peer);
    posted->transfer = transfer;
    posted->extent = oracle_target_of(transfer)->extent;
    posted->path_lost = !peer->has_path;
    /* Until they are verified, the blocks may hold anything. */
    write_blocks(transfer, transfer->blocks, 0);
    rfs_list_append(&posted->server->transfers, &posted->in_server);
    world_start_timer(&posted->completion, complete, world_duration_us(MAX_TRANSFER_US));
}

void rfs_peer_hurry(struct rfs_peer *peer, struct rfs_transfer *transfer)
{
    bool submitted = false;

    RFS_LIST_EACH (&server_of(peer)->transfers, posted, struct posted, in_server)
        submitted |= posted->transfer == transfer;
    REQUIRE(submitted);
    transfer->urgent = true;
}

void peer_set_path(struct server *server, bool has_path)
{
    struct rfs_peer *peer = server->peer;

    peer->has_path = has_path && peer->session.up;
    RFS_LIST_EACH (&server->transfers, posted, struct posted, in_server)
        posted->path_lost |= !peer->has_path;
    peer->events->changed(peer);
}

struct rfs_hash peer_identity_of(const struct server *server)
{
    int number = store_number_of(server);

    return (struct rfs_hash){ { (uint8_t)number, (uint8_t)(number >> 8) } };
}

void peer_connect(struct server *server, bool resume)
{
    struct rfs_peer *peer = server->peer;

    if (peer->session.up)
        return;
    if (peer->session.up_since_us)
        world.counts[resume ? SESSION_RESUMED : SESSION_REPLACED]++;
    server_join(server, resume);
    peer->session.server_abilities = server->released ? 0 : RFS_LEASES_RANGES;
    peer->session.up = true;
    peer->session.up_since_us = world.now_us;
    peer->session.server_identity = peer_identity_of(server);
    if (server->origin)
        peer->session.upstream = peer_identity_of(server->origin);
    peer->session.draining = server->drain_number != 0;
    peer->events->session_up(peer, resume);
    if (server->drain_number)
        server_drain(server, true);
    peer_set_path(server, true);
}

void peer_disconnect(struct server *server)
{
    struct rfs_session *session = &server->peer->session;
    struct rfs_call *call;
    struct rfs_error error;

    session->up = false;
    RFS_LIST_EACH (&server->messages, message, struct message, in_server) {
        rfs_timer_stop(&message->arrival);
        free(message);
    }
    rfs_list_init(&server->messages);
    peer_set_path(server, false);
    rfs_fail(&error, RFS_SESSION, ECONNRESET, "the control connection was lost");
    while ((call = RFS_LIST_FIRST(&session->call_list, struct rfs_call, in_session))) {
        rfs_call_cancel(call);
        call->done(call, NULL, &error);
    }
}

void rfs_peer_start(struct rfs_peer *peer, struct rfs_network *network, const char *name,
                    const union rfs_address *address, const struct rfs_peer_events *events)
{
    rfs_text_format(peer->name, sizeof(peer->name), "%s", name);
    peer->network = network;
    peer->events = events;
    peer->session.first_address = *address;
    rfs_list_init(&peer->session.call_list);
    server_of(NULL)->peer = peer;
}

void rfs_peer_stop(struct rfs_peer *peer)
{
    peer_disconnect(server_of(peer));
    server_end_session(server_of(peer));
}

bool rfs_peer_stopped(const struct rfs_peer *peer)
{
    return rfs_list_empty(&server_of(peer)->transfers);
}

void rfs_peer_finish(struct rfs_peer *peer)
{
    REQUIRE(peer->session.calls.count == 0);
    rfs_table_clear(&peer->session.calls, NULL);
}

bool rfs_peer_is_suspect(const struct rfs_peer *peer)
{
    return server_of(peer)->suspect;
}

/* These peers have no links, so there is nothing to probe or to count. */
bool rfs_peer_needs_probing(const struct rfs_peer *peer)
{
    (void)peer;
    return false;
}

void rfs_peers_compare(struct rfs_peer *const *peers, size_t count)
{
    (void)peers;
    (void)count;
}

void rfs_peer_count(const struct rfs_peer *peer, struct rfs_link_counters *totals)
{
    (void)peer;
    (void)totals;
}

/* All schedules share one mapping, so that its pages are faulted in only once. */
int rfs_network_start(struct rfs_network *network, uint64_t memory_bytes, struct rfs_error *error)
{
    (void)error;
    network->memory = *world.memory;
    network->memory.slot_count = memory_bytes / RFS_EXTENT_SIZE;
    return 0;
}

void rfs_network_drain(struct rfs_network *network)
{
    (void)network;
}

void rfs_network_stop(struct rfs_network *network)
{
    network->memory = (struct rfs_memory){ 0 };
}
