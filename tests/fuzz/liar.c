#include "tests/fuzz/liar.h"

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/world.h"
#include "transport/proto/channel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define SMALL_SIZE 5000
#define LARGE_SIZE (RFS_EXTENT_SIZE + SMALL_SIZE)

enum { HANDLES = 64 };
/* What becomes of one answer. Most bytes of a script stand for the truth. */
enum lie { TRUTH, PATCH, CUT, REPLACE, FAIL, SILENCE, DISCONNECT, NOTICE, GARBLE, LIE_COUNT };

struct connection {
    struct rfs_list in_liar;
    struct rfs_watch greeting;
    struct rfs_channel channel;
    uint16_t port;
};

struct mock_link {
    struct rfs_link base;
    struct rfs_task connected;
    struct rfs_task closed;
};

static struct {
    struct rfs_decoder script;
    struct rfs_list connections;
    bool large[HANDLES];
    bool forged;
} liar;

static enum lie next_lie(void)
{
    unsigned byte = rfs_get_u8(&liar.script);

    return byte < LIE_COUNT ? byte : TRUTH;
}

static void put_attributes(struct rfs_encoder *reply, const char *path)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    struct rfs_attributes attributes = { .mode = S_IFREG,
                                         .size = *name == 'g' ? LARGE_SIZE : SMALL_SIZE,
                                         .version = { { 1, (uint8_t)*name } } };

    if (!*name || *name == 'd')
        attributes.mode = S_IFDIR;
    if (*name == 'l')
        attributes.mode = S_IFLNK;
    rfs_put_attributes(reply, &attributes, *name == 'l' ? "d/../f" : "");
}

static void put_welcome(struct rfs_encoder *reply, uint16_t port)
{
    struct rfs_offer offer = { .addresses[0].this_connection = true, .count = 1 };

    rfs_put_u64(reply, 1);
    rfs_put_hash(reply, &(struct rfs_hash){ { 1, (uint8_t)port } });
    rfs_put_u64(reply, 30 * RFS_SECOND);
    rfs_put_offer(reply, &offer);
}

static void put_page(struct rfs_encoder *reply, uint64_t cookie)
{
    static const char *const pages[2][2] = { { "d", "f" }, { "g", "l" } };

    for (size_t i = 0; i < 2; i++) {
        rfs_put_text(reply, pages[cookie != 0][i]);
        put_attributes(reply, pages[cookie != 0][i]);
    }
    rfs_put_text(reply, "");
    rfs_put_u8(reply, cookie == 0);
    rfs_put_u64(reply, 1);
}

static void put_opened(struct rfs_encoder *reply, struct rfs_decoder *request)
{
    uint64_t handle = rfs_get_u64(request);
    char path[PATH_MAX];

    fuzz_take(request, sizeof(struct rfs_hash) + sizeof(uint32_t));
    rfs_get_text(request, path, sizeof(path));
    liar.large[handle % HANDLES] = strchr(path, 'g');
    put_attributes(reply, path);
    rfs_put_hash(reply, &(struct rfs_hash){ 0 });
}

static const struct rfs_extent_sums *sums_of(bool whole_extent)
{
    static struct rfs_extent_sums sums[2];
    static uint8_t extent[RFS_EXTENT_SIZE];

    if (!extent[0]) {
        memset(extent, LIAR_BYTE, sizeof(extent));
        rfs_extent_sum(extent, SMALL_SIZE, &sums[false]);
        rfs_extent_sum(extent, RFS_EXTENT_SIZE, &sums[true]);
    }
    return &sums[whole_extent];
}

static struct rfs_grant grant_of(uint64_t handle, uint64_t extent)
{
    return (struct rfs_grant){ .lasts_us = RFS_SECOND,
                               .sums = *sums_of(extent == 0 && liar.large[handle % HANDLES]),
                               .keys.count = 1 };
}

static void put_grant(struct rfs_encoder *reply, struct rfs_decoder *request)
{
    uint64_t handle = rfs_get_u64(request);
    struct rfs_grant grant = grant_of(handle, rfs_get_u64(request));

    rfs_put_grant(reply, &grant);
}

static void put_grants(struct rfs_encoder *reply, uint64_t id, struct rfs_decoder *request)
{
    struct rfs_keys keys = { .count = 0 };
    struct rfs_lease_range range;

    for (rfs_get_lease_range(request, &range); range.extents.mask; id++) {
        struct rfs_granted granted = { .id = id,
                                       .grant =
                                           grant_of(range.handle, rfs_subset_pop(&range.extents)) };

        rfs_put_granted(reply, &granted, &keys);
    }
}

static void put_truth(struct rfs_encoder *reply, enum rfs_message type, struct rfs_decoder *request,
                      uint16_t port)
{
    char path[PATH_MAX];

    if (type == RFS_LOOKUP || type == RFS_LIST)
        rfs_get_text(request, path, sizeof(path));
    if (type == RFS_JOIN)
        put_welcome(reply, port);
    if (type == RFS_LOOKUP)
        put_attributes(reply, path);
    if (type == RFS_LIST)
        put_page(reply, rfs_get_u64(request));
    if (type == RFS_STATFS)
        rfs_put_space(reply, &(struct rfs_space){ 4, 3, 2, 1 });
    if (type == RFS_OPEN)
        put_opened(reply, request);
    if (type == RFS_LEASE)
        put_grant(reply, request);
}

static void overwrite(struct rfs_encoder *body, size_t offset)
{
    struct rfs_decoder piece = fuzz_take_piece(&liar.script);

    memcpy(body->data + offset, piece.data, piece.left);
    body->used = rfs_max(body->used, offset + piece.left);
}

static void send_notice(struct rfs_channel *channel)
{
    enum rfs_message type = rfs_get_u8(&liar.script);
    uint64_t id = rfs_get_u8(&liar.script);
    uint8_t bytes[UINT8_MAX];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    liar.forged |= type == RFS_REPLY || type == RFS_NOTICE_GRANTS;
    overwrite(&body, 0);
    rfs_channel_send(channel, type, id, &body);
}

static void answer(struct rfs_channel *channel, enum lie lie, enum rfs_message type, uint64_t id,
                   struct rfs_encoder *reply)
{
    struct rfs_decoder piece;

    if (lie == REPLACE || lie == FAIL)
        reply->used = 0;
    if (lie == PATCH || lie == REPLACE || lie == FAIL)
        overwrite(reply, lie == PATCH ? rfs_get_u8(&liar.script) : 0);
    if (lie == CUT)
        reply->used = rfs_min(reply->used, rfs_get_u8(&liar.script));
    if (lie == NOTICE)
        send_notice(channel);
    if (lie == GARBLE) {
        piece = fuzz_take_piece(&liar.script);
        rfs_stream_send(&channel->stream, piece.data, piece.left);
    }
    if (lie == DISCONNECT)
        rfs_stream_finish(&channel->stream);
    else if (lie != SILENCE)
        rfs_channel_send(channel, lie == FAIL ? RFS_FAILURE : type, id, reply);
}

static void received(struct rfs_channel *channel, enum rfs_message type, uint64_t id,
                     struct rfs_decoder *body)
{
    uint8_t bytes[1024] = { 0 };
    struct rfs_encoder reply = RFS_ENCODER(bytes);
    enum lie lie;

    if (type >= RFS_FIRST_UNANSWERED)
        return;
    lie = next_lie();
    liar.forged |=
        (type == RFS_LEASE || type == RFS_LEASE_RANGE) && (lie == PATCH || lie == REPLACE);
    put_truth(&reply, type, body, container_of(channel, struct connection, channel)->port);
    if (type == RFS_LEASE_RANGE)
        put_grants(&reply, id, body);
    answer(channel, lie, type == RFS_LEASE_RANGE ? RFS_NOTICE_GRANTS : RFS_REPLY, id, &reply);
}

static void established(struct rfs_channel *channel)
{
    (void)channel;
}

static void drop(struct connection *connection)
{
    if (connection->greeting.active) {
        rfs_watch_stop(world_loop, &connection->greeting);
        close(connection->greeting.fd);
    }
    rfs_channel_close(&connection->channel);
    rfs_list_remove(&connection->in_liar);
    free(connection);
}

static void ended(struct rfs_channel *channel, const struct rfs_error *cause)
{
    (void)cause;
    drop(container_of(channel, struct connection, channel));
}

static void classified(struct rfs_watch *watch, uint32_t events)
{
    static const struct rfs_keyring no_key;
    struct connection *connection = container_of(watch, struct connection, greeting);
    char greeting[RFS_GREETING_SIZE];

    (void)events;
    if (recv(watch->fd, greeting, sizeof(greeting), 0) != sizeof(greeting)) {
        drop(connection);
        return;
    }
    rfs_watch_stop(world_loop, watch);
    REQUIRE(rfs_channel_accept(&connection->channel, world_loop, watch->fd, &no_key) == 0);
}

/* Garble here comes before the real handshake, so the client takes it for that. */
static void connected_to(int fd, uint16_t port)
{
    struct connection *connection = malloc(sizeof(*connection));
    enum lie lie = next_lie();

    REQUIRE(connection);
    *connection = (struct connection){
        .greeting = { .fd = fd, .ready = classified },
        .channel = { .established = established, .received = received, .ended = ended },
        .port = port,
    };
    /* The servers on even ports are older ones. */
    connection->channel.abilities = port % 2 ? RFS_LEASES_RANGES : 0;
    rfs_list_append(&liar.connections, &connection->in_liar);
    REQUIRE(rfs_watch_start(world_loop, &connection->greeting, EPOLLIN) == 0);
    if (lie == GARBLE) {
        struct rfs_decoder piece = fuzz_take_piece(&liar.script);

        send(fd, piece.data, piece.left, MSG_NOSIGNAL);
    }
    if (lie == DISCONNECT)
        drop(connection);
}

void liar_start(struct rfs_decoder script)
{
    liar = (__typeof__(liar)){ .script = script };
    rfs_list_init(&liar.connections);
    world_accept = connected_to;
}

void liar_stop(void)
{
    RFS_LIST_EACH (&liar.connections, connection, struct connection, in_liar)
        drop(connection);
    world_accept = NULL;
}

bool liar_has_forged_sums(void)
{
    return liar.forged;
}

static void link_connected(struct rfs_task *task)
{
    struct rfs_link *link = &container_of(task, struct mock_link, connected)->base;

    if (!link->silent)
        link->events->connected(link->owner, 0);
}

static void link_closed(struct rfs_task *task)
{
    struct mock_link *link = container_of(task, struct mock_link, closed);

    rfs_link_report_closed(&link->base);
    free(link);
}

static int link_connect(struct rfs_provider *provider, const struct rfs_connect_params *params,
                        struct rfs_link **out, struct rfs_error *error)
{
    struct mock_link *link = malloc(sizeof(*link));

    if (!link)
        return rfs_fail_memory(error);
    *link = (struct mock_link){ .connected.run = link_connected, .closed.run = link_closed };
    rfs_link_init(&link->base, provider, params);
    rfs_loop_post(world_loop, &link->connected);
    *out = &link->base;
    return 0;
}

static void link_send(struct rfs_link *link, struct rfs_list *chain)
{
    struct rfs_wr *wr;

    (void)link;
    while ((wr = RFS_LIST_POP(chain, struct rfs_wr, in_queue))) {
        enum lie lie = next_lie();

        memset(wr->local, lie == PATCH ? 0 : LIAR_BYTE, wr->length);
        if (lie == FAIL)
            rfs_link_reap(wr, rfs_get_u8(&liar.script) % RFS_STATUS_COUNT);
        else if (lie != SILENCE)
            rfs_link_reap(wr, RFS_SUCCESS);
    }
}

static void link_disconnect(struct rfs_link *link)
{
    link->silent = true;
    rfs_loop_post(world_loop, &container_of(link, struct mock_link, base)->closed);
}

const struct rfs_provider_operations liar_link_operations = {
    .name = "tcp",
    .connect = link_connect,
    .post = rfs_link_enqueue,
    .send = link_send,
    .disconnect = link_disconnect,
};
