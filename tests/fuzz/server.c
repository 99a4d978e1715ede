/* A whole server, with the input as a script for two clients, their links and raw connections.
 *
 * No reply may describe a file outside the export, and after each script nothing may stay held.
 */
#include "server/server.h"
#include "common/process.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/world.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define OUTSIDE_SIZE 0x1f2e3d4c

enum { MAX_STEPS = 64 };
enum step { SEND, SEND_AND_WAIT, JOIN, DISCONNECT, GARBLE, RAW_CONNECTION, LINK, WAIT, STEP_COUNT };

struct client {
    struct rfs_channel channel;
    bool established;
    bool joining;
    uint64_t session;
    struct rfs_secret session_key;
    struct rfs_grant grant;
};

static struct rfs_server server;
static struct client clients[2];

static void make_file(const char *path, off_t size)
{
    fuzz_write_file(path, "bytes", strlen("bytes"));
    REQUIRE(truncate(path, size) == 0);
}

static void start_server(void)
{
    static char *arguments[] = { "rdmafs-server",        "--memory=4M",      "--state-dir=state",
                                 "--control=control",    "--max-sessions=2", "--lease-time=1s",
                                 "--session-timeout=2s", "m=top/export",     NULL };
    struct rfs_error error;

    REQUIRE(rfs_make_directories("top/export/d") == 0);
    make_file("top/o", OUTSIDE_SIZE);
    make_file("top/export/e", 0);
    make_file("top/export/f", 5);
    make_file("top/export/d/f", 70000);
    make_file("top/export/g", 2 * RFS_EXTENT_SIZE + 1);
    REQUIRE(symlink("d", "top/export/l") == 0 && symlink("..", "top/export/u") == 0);
    REQUIRE(symlink("s", "top/export/s") == 0 && mkfifo("top/export/p", 0600) == 0);
    server.loop = world_loop;
    server.config.arguments = arguments;
    server.config.argument_count = RFS_COUNT_OF(arguments) - 1;
    REQUIRE(rfs_workqueue_create(world_loop, "setup", 1, &server.setup_workqueue) == 0);
    REQUIRE(rfs_server_config_load(&server.config, &error) == 0 &&
            rfs_server_start(&server, &error) == 0);
}

static void established(struct rfs_channel *channel)
{
    container_of(channel, struct client, channel)->established = true;
}

static void set_session(struct client *client, uint64_t session)
{
    if (session != client->session)
        client->session_key = client->channel.shared;
    client->session = session;
}

static void received(struct rfs_channel *channel, enum rfs_message type, uint64_t id,
                     struct rfs_decoder *body)
{
    struct client *client = container_of(channel, struct client, channel);
    const uint64_t outside_size = htole64(OUTSIDE_SIZE);
    struct rfs_grant grant;

    (void)id;
    if (type != RFS_REPLY)
        return;
    REQUIRE(!memmem(body->data, body->left, &outside_size, sizeof(outside_size)));
    if (client->joining) {
        set_session(client, rfs_get_u64(body));
        return;
    }
    rfs_get_grant(body, &grant);
    if (!body->failed && grant.keys.count)
        client->grant = grant;
}

static void ended(struct rfs_channel *channel, const struct rfs_error *cause)
{
    (void)cause;
    container_of(channel, struct client, channel)->established = false;
}

static void disconnect(struct client *client)
{
    rfs_channel_close(&client->channel);
    client->established = false;
}

static void join(struct client *client, struct rfs_decoder *input)
{
    static const struct rfs_keyring no_key;
    struct rfs_decoder path = fuzz_take_piece(input);
    uint8_t bytes[512];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    struct rfs_secret proof;

    disconnect(client);
    client->channel =
        (struct rfs_channel){ .established = established, .received = received, .ended = ended };
    REQUIRE(rfs_channel_connect(&client->channel, world_loop, world_connect(), &no_key) == 0);
    world_settle();
    REQUIRE(client->established);
    if (path.left == 0)
        return;
    proof = rfs_secret_derive(&client->session_key, "resume", &client->channel.transcript);
    rfs_put_u16(&body, (uint16_t)path.left);
    rfs_put_bytes(&body, path.data, path.left);
    rfs_put_u64(&body, client->session);
    rfs_put_bytes(&body, proof.bytes, sizeof(proof.bytes));
    rfs_channel_send(&client->channel, RFS_JOIN, 0, &body);
    client->joining = true;
    world_settle();
    client->joining = false;
}

static void send_message(struct client *client, struct rfs_decoder *input)
{
    enum rfs_message type = rfs_get_u8(input);
    uint64_t id = rfs_get_u8(input);
    struct rfs_decoder given = fuzz_take_piece(input);
    const struct rfs_encoder body = { .data = (uint8_t *)given.data, .used = given.left };

    rfs_channel_send(&client->channel, type, id, &body);
}

/* Sends the bytes on a new connection, and takes the answers until the server ends it. */
static void converse(const uint8_t *bytes, size_t length)
{
    static uint8_t answer[64 * RFS_KIB];
    int fd = world_connect();
    ssize_t got;

    REQUIRE(send(fd, bytes, length, 0) == (ssize_t)length && shutdown(fd, SHUT_WR) == 0);
    world_settle();
    while ((got = recv(fd, answer, sizeof(answer), 0)) > 0 || (got < 0 && errno == EAGAIN)) {
        if (got < 0)
            world_wait_for_threads();
    }
    close(fd);
}

/* A genuine ticket for any claim, then READs that are given relative to the latest grant. */
static void use_link(const struct client *client, struct rfs_decoder *input)
{
    struct rfs_ticket_claim claim = { .session = client->session };
    uint8_t bytes[512];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);
    struct rfs_decoder reads;

    claim.slot = rfs_get_u8(input);
    claim.serial = rfs_get_u8(input);
    reads = fuzz_take_piece(input);
    rfs_put_bytes(&encoder, RFS_GREETING_LINK, RFS_GREETING_SIZE);
    rfs_put_bytes(&encoder, rfs_ticket_make(&client->session_key, &claim).bytes, RFS_TICKET_SIZE);
    while (reads.left && !reads.failed) {
        rfs_put_u64(&encoder, client->grant.address + rfs_get_u64(&reads));
        rfs_put_u32(&encoder, client->grant.keys.each[0].key + rfs_get_u32(&reads));
        rfs_put_u32(&encoder, rfs_get_u32(&reads));
    }
    converse(bytes, encoder.used);
}

static void run_step(struct client *client, enum step step, struct rfs_decoder *input)
{
    struct rfs_decoder piece = { 0 };

    if (step == GARBLE || step == RAW_CONNECTION)
        piece = fuzz_take_piece(input);
    if (step == SEND || step == SEND_AND_WAIT)
        send_message(client, input);
    if (step == JOIN)
        join(client, input);
    if (step == DISCONNECT)
        disconnect(client);
    if (step == GARBLE)
        rfs_stream_send(&client->channel.stream, piece.data, piece.left);
    if (step == RAW_CONNECTION)
        converse(piece.data, piece.left);
    if (step == LINK)
        use_link(client, input);
    if (step == WAIT)
        world_pass_time(600 * RFS_MILLISECOND);
    if (step != SEND)
        world_settle();
}

static void require_nothing_held(void)
{
    for (int i = 0; i < 100 && (server.sessions.by_id.count || server.versions.open.count); i++)
        world_pass_time(600 * RFS_MILLISECOND);
    REQUIRE(server.sessions.by_id.count == 0 && server.versions.open.count == 0);
    REQUIRE(server.sessions.link_count == 0 && server.lease_manager.arena.slots_pinned == 0);
}

int fuzz_server(const uint8_t *data, size_t size)
{
    struct rfs_decoder input = { .data = data, .left = size };

    world_start();
    if (!server.loop)
        start_server();
    memset(clients, 0, sizeof(clients));
    for (int i = 0; i < MAX_STEPS && input.left; i++) {
        unsigned step = rfs_get_u8(&input);

        run_step(&clients[step / STEP_COUNT % 2], step % STEP_COUNT, &input);
    }
    disconnect(&clients[0]);
    disconnect(&clients[1]);
    world_settle();
    require_nothing_held();
    return 0;
}
