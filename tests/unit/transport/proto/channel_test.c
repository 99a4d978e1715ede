/* A client and a server, with the test carrying the bytes between them. */
#include "tests/unit/assertions.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"
#include "transport/proto/channel.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct packet {
    uint8_t bytes[1024];
    size_t length;
};

static struct side {
    struct rfs_channel channel;
    struct rfs_keyring keyring;
    uint64_t abilities;
    int wire; /* the test's end of its socket */
    bool established;
    unsigned messages;
    uint64_t last_id;
    uint32_t last_word;
    struct rfs_error cause;
} client, server;

static struct side *side_of(struct rfs_channel *channel)
{
    return container_of(channel, struct side, channel);
}

static void established(struct rfs_channel *channel)
{
    side_of(channel)->established = true;
}

static void received(struct rfs_channel *channel, enum rfs_message type, uint64_t id,
                     struct rfs_decoder *body)
{
    ck_assert_int_eq(type, RFS_PING);
    side_of(channel)->messages++;
    side_of(channel)->last_id = id;
    side_of(channel)->last_word = rfs_get_u32(body);
}

static void ended(struct rfs_channel *channel, const struct rfs_error *cause)
{
    side_of(channel)->cause = *cause;
}

static void open_side(struct side *side)
{
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    *side = (struct side){
        .channel = { .established = established,
                     .received = received,
                     .ended = ended,
                     .abilities = side->abilities },
        .keyring = side->keyring,
        .wire = ends[0],
    };
    ck_assert_int_eq((side == &server ? rfs_channel_accept : rfs_channel_connect)(
                         &side->channel, test_loop, ends[1], &side->keyring),
                     0);
}

static void close_side(struct side *side)
{
    rfs_channel_close(&side->channel);
    close(side->wire);
}

static void set_up(void)
{
    struct rfs_error error;

    scratch_set_up();
    ck_assert_int_eq(rfs_auth_start(&error), 0);
    client.keyring = (struct rfs_keyring){ .keys = { rfs_secret_random() }, .count = 1 };
    server.keyring = client.keyring;
    client.abilities = 0;
}

static void tear_down(void)
{
    close_side(&client);
    close_side(&server);
    scratch_tear_down();
}

/* What the side has sent, which may be nothing. */
static struct packet take(const struct side *side)
{
    struct packet packet = { .length = 0 };
    ssize_t length;

    scratch_settle();
    length = recv(side->wire, packet.bytes, sizeof(packet.bytes), 0);
    packet.length = length > 0 ? (size_t)length : 0;
    return packet;
}

/* A byte at a time, so that every message also arrives in pieces. */
static void give(const struct side *side, struct packet packet)
{
    for (size_t i = 0; i < packet.length; i++) {
        send(side->wire, &packet.bytes[i], 1, MSG_NOSIGNAL);
        scratch_settle();
    }
}

static struct packet open_both(void)
{
    char greeting[RFS_GREETING_SIZE];

    open_side(&client);
    open_side(&server);
    scratch_settle();
    ck_assert_int_eq(recv(client.wire, greeting, sizeof(greeting), 0), sizeof(greeting));
    ck_assert_mem_eq(greeting, RFS_GREETING_CONTROL, sizeof(greeting));
    return take(&client);
}

static struct handshake {
    struct packet hello, challenge, proof, accept;
} heard;

static void shake_hands(void)
{
    give(&server, heard.hello = open_both());
    give(&client, heard.challenge = take(&server));
    give(&server, heard.proof = take(&client));
    give(&client, heard.accept = take(&server));
}

static struct packet seal(struct side *side, uint64_t id, uint32_t word)
{
    uint8_t bytes[sizeof(word)];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    rfs_put_u32(&body, word);
    rfs_channel_send(&side->channel, RFS_PING, id, &body);
    return take(side);
}

static void assert_connects(void)
{
    shake_hands();
    ck_assert(client.established && server.established);
    ck_assert(rfs_secret_equal(&client.channel.shared, &server.channel.shared));
    for (uint32_t i = 1; i <= 2; i++) {
        give(&server, seal(&client, i, 10 + i));
        give(&client, seal(&server, 20 + i, 30 + i));
        ck_assert(server.last_id == i && server.last_word == 10 + i);
        ck_assert(client.last_id == 20 + i && client.last_word == 30 + i);
    }
}

static void assert_both_refuse(const char *message)
{
    shake_hands();
    ck_assert(!client.established && !server.established);
    assert_contains(server.cause.message, message);
    assert_contains(client.cause.message, message);
    ck_assert(client.cause.category == RFS_SECURITY && !client.cause.recoverable);
}

START_TEST(sides_with_one_key_connect)
{
    assert_connects();
}

START_TEST(sides_without_keys_connect)
{
    client.keyring.count = 0;
    server.keyring.count = 0;
    assert_connects();
}

START_TEST(a_server_takes_its_second_key)
{
    server.keyring = (struct rfs_keyring){ { rfs_secret_random(), client.keyring.keys[0] }, 2 };
    assert_connects();
}

START_TEST(a_wrong_key_is_refused)
{
    client.keyring.keys[0].bytes[0] ^= 1;
    assert_both_refuse("key is not the server's");
}

START_TEST(a_client_without_a_key_is_refused)
{
    client.keyring.count = 0;
    assert_both_refuse("key_file=");
}

START_TEST(a_server_without_a_key_is_refused)
{
    server.keyring.count = 0;
    assert_both_refuse("--key-file");
}

START_TEST(a_server_that_cannot_follow_symlinks_is_named)
{
    client.abilities = RFS_FOLLOWS_SYMLINKS;
    shake_hands();
    ck_assert(!client.established && !client.cause.recoverable);
    assert_contains(client.cause.message, "too old for follow_symlinks");
}

START_TEST(a_recorded_handshake_convinces_neither_side)
{
    shake_hands();
    close_side(&client);
    close_side(&server);
    open_both();
    give(&server, heard.hello);
    give(&server, heard.proof);
    give(&client, heard.challenge);
    give(&client, heard.accept);
    ck_assert(!client.established && !server.established);
    ck_assert(client.cause.code == EACCES && server.cause.code == EACCES);
}

START_TEST(a_changed_message_ends_the_channel)
{
    /* In the type, the id, the body and the tag. */
    static const size_t places[] = { 4, 8, 16, 35 };
    struct packet message;

    shake_hands();
    message = seal(&client, 1, 2);
    message.bytes[places[_i]] ^= 1;
    give(&server, message);
    ck_assert_uint_eq(server.messages, 0);
    ck_assert_int_eq(server.cause.code, EBADMSG);
}

START_TEST(a_message_counts_once_and_in_one_direction)
{
    struct packet message;

    shake_hands();
    message = seal(&client, 1, 2);
    give(&server, message);
    give(&server, message);
    give(&client, message);
    ck_assert(server.messages == 1 && client.messages == 0);
    ck_assert(server.cause.code == EBADMSG && client.cause.code == EBADMSG);
}

START_TEST(another_protocol_is_named)
{
    struct packet hello = open_both();

    hello.bytes[16] = RFS_PROTOCOL_VERSION + 1;
    hello.bytes[18] = RFS_PROTOCOL_VERSION + 1;
    give(&server, hello);
    give(&client, take(&server));
    assert_contains(client.cause.message, "upgrade the older");
}

START_TEST(another_kind_of_server_is_named)
{
    open_both();
    give(&client, (struct packet){ "HTTP/1.1 400 Bad Request", 24 });
    assert_contains(client.cause.message, "does not speak rdmafs");
}

RFS_TESTS(channel)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, sides_with_one_key_connect);
    tcase_add_test(tests, sides_without_keys_connect);
    tcase_add_test(tests, a_server_takes_its_second_key);
    tcase_add_test(tests, a_wrong_key_is_refused);
    tcase_add_test(tests, a_client_without_a_key_is_refused);
    tcase_add_test(tests, a_server_without_a_key_is_refused);
    tcase_add_test(tests, a_server_that_cannot_follow_symlinks_is_named);
    tcase_add_test(tests, a_recorded_handshake_convinces_neither_side);
    tcase_add_loop_test(tests, a_changed_message_ends_the_channel, 0, 4);
    tcase_add_test(tests, a_message_counts_once_and_in_one_direction);
    tcase_add_test(tests, another_protocol_is_named);
    tcase_add_test(tests, another_kind_of_server_is_named);
}
