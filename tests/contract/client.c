#include "tests/contract/client.h"

#include "transport/provider/tcp/tcp.h"
#include "transport/provider/verbs/registration.h"

#include <errno.h>
#include <string.h>

struct client client;

static void assert_event_allowed(const void *owner)
{
    ck_assert_ptr_eq(owner, &client);
    ck_assert_msg(!client.in_call, "an event ran inside a call");
    ck_assert_msg(!client.seen.closed, "an event followed `closed`");
}

static void connected(void *owner, uint32_t domain)
{
    assert_event_allowed(owner);
    ck_assert(!client.seen.connected && !client.seen.broken && !client.seen.disconnected);
    client.seen.connected = true;
    client.seen.domain = domain;
}

static void broken(void *owner, const struct rfs_error *cause)
{
    assert_event_allowed(owner);
    ck_assert(!client.seen.broken && !client.seen.disconnected);
    ck_assert_int_gt(cause->code, 0);
    ck_assert_str_ne(cause->message, "");
    client.seen.broken = true;
    client.seen.cause = *cause;
}

static void completed(void *owner, struct rfs_wr *wr)
{
    struct test_read *ours;

    assert_event_allowed(owner);
    if (wr->status != RFS_SUCCESS && client.seen.failed++ == 0)
        client.seen.first_failure = wr->status;
    if (wr->length == 0) {
        client.seen.synthesized++;
        return;
    }
    ours = container_of(wr, struct test_read, wr);
    ck_assert_msg(ours->posted, "a READ completed twice");
    ours->posted = false;
    client.seen.in_flight--;
}

static void closed(void *owner)
{
    assert_event_allowed(owner);
    ck_assert(client.seen.disconnected);
    ck_assert_uint_eq(client.seen.in_flight, 0);
    client.seen.closed = true;
}

static const struct rfs_link_events events = { connected, broken, completed, closed };

static void landed(struct rfs_wr *wr)
{
    struct test_read *ours = container_of(wr, struct test_read, wr);

    ours->right_on_landing = matches_served(wr->local, ours->offset, wr->length);
    ours->landings++;
}

void client_set_up(void)
{
    const struct rfs_verbs_settings settings = { .ack_timeout = RFS_DEFAULT_ACK_TIMEOUT };
    struct rfs_error error;

    memset(&client, 0, sizeof(client));
    ck_assert_int_eq(rfs_auth_start(&error), 0);
    server_start(&client.server);
    client.ticket =
        rfs_ticket_make(&client.server.session_key, &(struct rfs_ticket_claim){ .session = 1 });
    ck_assert_int_eq(rfs_loop_create(&client.loop), 0);
    ck_assert_int_eq(rfs_memory_create(&client.memory, SERVED_SLOTS * RFS_EXTENT_SIZE, &error), 0);
    rfs_tcp_client_init(&client.tcp, client.loop, &client.memory, 0);
    client.provider = &client.tcp.provider;
    if (ucx_address() && rfs_ucx_create(client.loop, &client.memory, NULL, 0, &client.ucx, &error))
        ck_abort_msg("%s", error.message);
    if (client.ucx)
        client.provider = rfs_ucx_provider(client.ucx);
    if (!verbs_address())
        return;
    if (rfs_verbs_create(client.loop, &client.memory, &settings, &client.verbs, &error))
        ck_abort_msg("%s", error.message);
    client.provider = rfs_verbs_provider(client.verbs);
}

void client_set_up_filtered(void)
{
    client_set_up();
    client.filtered = true;
    rfs_faulty_init(&client.faulty, client.provider, &events, &client);
}

void client_tear_down(void)
{
    if (client.open)
        client_disconnect();
    client_settle();
    if (client.verbs)
        rfs_verbs_destroy(client.verbs);
    if (client.ucx)
        rfs_ucx_destroy(client.ucx);
    rfs_memory_destroy(&client.memory);
    rfs_loop_destroy(client.loop);
    server_stop(&client.server);
}

void client_start_connect(void)
{
    struct rfs_connect_params params = { .rail = { client.server.address, client.server.address,
                                                   "test" },
                                         .ticket = client.ticket,
                                         .events = &events,
                                         .owner = &client };
    struct rfs_error error;
    int result;

    rfs_address_set_port(&params.rail.local, 0);
    client.seen = (struct link_history){ 0 };
    client.in_call = true;
    result =
        client.filtered
            ? rfs_faulty_connect(&client.faulty, &params.rail, &params.ticket, &error)
            : client.provider->operations->connect(client.provider, &params, &client.link, &error);
    client.in_call = false;
    if (result)
        ck_abort_msg("%s", error.message);
    client.open = true;
}

static bool is_registered(size_t slot)
{
    struct rfs_error error;

    return !client.verbs || rfs_verbs_register(client.verbs, rfs_memory_slot(&client.memory, slot),
                                               &error) != -EINPROGRESS;
}

void client_connect(void)
{
    client_start_connect();
    AWAIT(client.seen.connected || client.seen.broken);
    ck_assert_msg(!client.seen.broken, "%s", client.seen.cause.message);
    for (size_t slot = 0; slot < SERVED_SLOTS; slot++)
        AWAIT(is_registered(slot));
    client.grant = server_ask(&client.server);
}

void client_disrupt(void)
{
    client.in_call = true;
    client.provider->operations->disrupt(client.link);
    client.in_call = false;
}

void client_disconnect(void)
{
    client.seen.disconnected = true;
    client.in_call = true;
    if (client.filtered)
        rfs_faulty_disconnect(&client.faulty);
    else
        client.provider->operations->disconnect(client.link);
    client.in_call = false;
    AWAIT(client.seen.closed);
    client.open = false;
}

static void do_nothing(struct rfs_task *task)
{
    (void)task;
}

void client_settle(void)
{
    struct rfs_task wake = { .run = do_nothing };

    rfs_loop_post(client.loop, &wake);
    rfs_loop_turn(client.loop);
}

struct test_read *client_prepare(size_t index, uint64_t offset, uint32_t length)
{
    struct test_read *wr = &client.reads[index];
    const struct rfs_key *key =
        rfs_keys_find(&client.grant.keys[offset / RFS_EXTENT_SIZE], client.seen.domain);

    ck_assert_ptr_nonnull(key);
    *wr = (struct test_read){ .offset = offset,
                              .wr = { .local = client.memory.base + offset,
                                      .remote = client.grant.base + offset,
                                      .key = key->key,
                                      .length = length,
                                      .landed = landed } };
    memset(wr->wr.local, 0, length);
    return wr;
}

int client_post(struct test_read *wr)
{
    int result;

    client.in_call = true;
    result = client.filtered ? rfs_faulty_post(&client.faulty, &wr->wr)
                             : client.provider->operations->post(client.link, &wr->wr);
    client.in_call = false;
    wr->posted = result == 0;
    client.seen.in_flight += wr->posted;
    return result;
}

struct test_read *client_post_block(size_t index)
{
    struct test_read *wr = client_prepare(index, index * RFS_BLOCK_SIZE, RFS_BLOCK_SIZE);

    ck_assert_int_eq(client_post(wr), 0);
    return wr;
}

void client_fill_queue(void)
{
    for (size_t i = 0; i < RFS_LINK_DEPTH; i++)
        client_post_block(i);
}

void assert_delivered(const struct test_read *wr)
{
    ck_assert(!wr->posted);
    ck_assert_str_eq(rfs_status_names[wr->wr.status], "SUCCESS");
    ck_assert_uint_eq(wr->landings, 1);
    ck_assert(wr->right_on_landing);
}

void assert_untouched(const struct test_read *wr)
{
    const uint8_t *bytes = wr->wr.local;

    ck_assert_uint_eq(wr->landings, 0);
    ck_assert(bytes[0] == 0 && memcmp(bytes, bytes + 1, wr->wr.length - 1) == 0);
}

void assert_arrives(const struct test_read *wr)
{
    AWAIT(!wr->posted || client.seen.broken);
    assert_delivered(wr);
}

void assert_new_link_works(void)
{
    if (client.open)
        client_disconnect();
    client_connect();
    assert_arrives(client_post_block(0));
}
