#include "tools/ctl/doctor/probe.h"

#include "common/units.h"

#include <errno.h>
#include <string.h>

/* It fits in one packet at any MTU. */
#define SMALL_READ 128

struct deadline {
    struct rfs_timer timer;
    bool passed;
};

struct question {
    struct rfs_call call;
    struct rfs_probe *probe;
    bool answered;
    size_t length;
    struct rfs_error error; /* its code is 0 for a reply */
};

struct trial_link {
    struct rfs_probe *probe;
    struct rfs_provider *provider;
    struct rfs_link *link;
    struct rfs_wr wr;
    uint32_t domain;
    bool has_events;
    bool closed;
    struct rfs_error error; /* its code is 0 while all is well */
};

static void deadline_passed(struct rfs_timer *timer)
{
    container_of(timer, struct deadline, timer)->passed = true;
}

static int await(struct rfs_probe *probe, const bool *done, struct rfs_error *error)
{
    struct rfs_loop *loop = probe->network.session.loop;
    struct deadline deadline = { .timer.fire = deadline_passed };

    rfs_timer_start(loop, &deadline.timer, rfs_now_us() + probe->timeout_us);
    while (!*done && !deadline.passed)
        rfs_loop_turn(loop);
    rfs_timer_stop(&deadline.timer);
    if (*done)
        return 0;
    return rfs_fail(error, RFS_NETWORK, ETIMEDOUT, "no answer in %s",
                    rfs_time_text(probe->timeout_us).text);
}

/* For both `up` and `down`. A packet that is lost is worth another attempt. */
static void session_changed(struct rfs_session *session, bool unused)
{
    (void)unused;
    container_of(session, struct rfs_probe, session)->settled =
        session->up || session->last_error.code != ETIMEDOUT;
}

static void ignore_notice(struct rfs_session *session, enum rfs_message type, uint64_t id,
                          struct rfs_decoder *body)
{
    (void)session;
    (void)type;
    (void)id;
    (void)body;
}

static bool never_fails(struct rfs_session *session)
{
    (void)session;
    return false;
}

static void ignore_ports(struct rfs_network *network)
{
    (void)network;
}

static int start_network(struct rfs_network *network, const struct rfs_probe_settings *settings,
                         struct rfs_error *error)
{
    int result = rfs_loop_create(&network->session.loop);

    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the event loop");
    network->session.export_path = settings->export_path;
    network->session.tos = (uint8_t)settings->tos;
    network->session.follows_symlinks = settings->follows_symlinks;
    /* Without verbs here, the rest can still be tried. */
    network->transport =
        settings->transport == RFS_TRANSPORT_VERBS ? RFS_TRANSPORT_AUTO : settings->transport;
    network->devices = settings->devices;
    network->rails = settings->rails;
    network->ack_timeout = RFS_DEFAULT_ACK_TIMEOUT;
    network->ports_changed = ignore_ports;
    if (rfs_auth_start(error) ||
        rfs_session_settings_load_key(&network->session, settings->key_file, error))
        return -error->code;
    return rfs_network_start(network, RFS_MIN_MEMORY, error);
}

int rfs_probe_start(struct rfs_probe *probe, const struct rfs_probe_settings *settings,
                    const union rfs_address *address, struct rfs_error *error)
{
    static const struct rfs_session_events events = { .up = session_changed,
                                                      .down = session_changed,
                                                      .notice = ignore_notice,
                                                      .receive_fails = never_fails };

    probe->timeout_us = settings->timeout_us;
    if (start_network(&probe->network, settings, error))
        return -error->code;
    rfs_session_start(&probe->session, &probe->network.session, &events, address);
    probe->started = true;
    if (await(probe, &probe->settled, error))
        return -error->code;
    if (probe->session.up)
        return 0;
    *error = probe->session.last_error;
    return -error->code;
}

void rfs_probe_stop(struct rfs_probe *probe)
{
    if (probe->started)
        rfs_session_stop(&probe->session);
    if (!probe->network.session.loop)
        return;
    rfs_network_stop(&probe->network);
    rfs_loop_destroy(probe->network.session.loop);
}

static void answered(struct rfs_call *call, struct rfs_decoder *reply,
                     const struct rfs_error *error)
{
    struct question *question = container_of(call, struct question, call);

    question->answered = true;
    if (error) {
        question->error = *error;
        return;
    }
    question->length = rfs_min(reply->left, sizeof(question->probe->reply));
    rfs_get_bytes(reply, question->probe->reply, question->length);
}

int rfs_probe_ask(struct rfs_probe *probe, enum rfs_message type, const struct rfs_encoder *body,
                  struct rfs_decoder *reply, struct rfs_error *error)
{
    struct question asked = { .call.done = answered, .probe = probe };

    if (!probe->session.up)
        return rfs_fail(error, RFS_SESSION, ENOTCONN, "the session was lost");
    rfs_session_call(&probe->session, &asked.call, type, body);
    await(probe, &asked.answered, &asked.error);
    rfs_call_cancel(&asked.call);
    *reply = (struct rfs_decoder){ .data = probe->reply, .left = asked.length };
    if (asked.error.code)
        *error = asked.error;
    return -asked.error.code;
}

static void ignore_search(struct rfs_rail_search *search)
{
    (void)search;
}

static bool uses_no_slot(struct rfs_rail_search *search, uint16_t slot)
{
    (void)search;
    (void)slot;
    return false;
}

void rfs_probe_find_rails(struct rfs_probe *probe)
{
    static const struct rfs_rail_search_events events = { ignore_search, uses_no_slot };
    struct rfs_network *network = &probe->network;

    rfs_rail_search_init(&probe->search, &probe->session, &events);
    rfs_rail_search_update(&probe->search, rfs_verbs_provider(network->verbs), &network->ports,
                           &network->rules);
    while (probe->search.searching)
        rfs_loop_turn(network->session.loop);
    rfs_rail_search_pause(&probe->search);
    while (!rfs_rail_search_idle(&probe->search))
        rfs_loop_turn(network->session.loop);
}

static void link_connected(void *owner, uint32_t domain)
{
    struct trial_link *link = owner;

    link->domain = domain;
    link->has_events = true;
}

static void link_broken(void *owner, const struct rfs_error *cause)
{
    struct trial_link *link = owner;

    if (!link->error.code)
        link->error = *cause;
    link->has_events = true;
}

static void link_completed(void *owner, struct rfs_wr *wr)
{
    struct trial_link *link = owner;

    if (wr->status != RFS_SUCCESS)
        rfs_fail(&link->error, RFS_RDMA, EIO, "%s", rfs_status_names[wr->status]);
    link->has_events = true;
}

static void link_closed(void *owner)
{
    ((struct trial_link *)owner)->closed = true;
}

static void ignore_landing(struct rfs_wr *wr)
{
    (void)wr;
}

/* On a thin link, a READ may outlast the timeout while its bytes arrive. */
static bool is_receiving(const struct trial_link *link)
{
    const struct rfs_provider_operations *operations = link->provider->operations;

    return link->wr.length && operations->heard_us &&
           rfs_now_us() - operations->heard_us(link->link) < link->probe->timeout_us / 2;
}

static int await_link(struct trial_link *link, struct rfs_error *error)
{
    while (await(link->probe, &link->has_events, error)) {
        if (!is_receiving(link))
            return -error->code;
    }
    link->has_events = false;
    if (link->error.code)
        *error = link->error;
    return -link->error.code;
}

/* The grant has a key for the link's domain. It ends with the session, if not before. */
static int lease(struct trial_link *link, struct rfs_grant *grant, struct rfs_error *error)
{
    uint8_t bytes[24];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    struct rfs_decoder reply;

    rfs_put_u64(&body, RFS_PROBE_HANDLE);
    rfs_put_u64(&body, 0);
    rfs_put_u8(&body, RFS_NEED_DEMAND);
    if (rfs_probe_ask(link->probe, RFS_LEASE, &body, &reply, error))
        return -error->code;
    rfs_get_grant(&reply, grant);
    if (reply.failed)
        return rfs_fail_malformed(error, "lease");
    if (!rfs_keys_find(&grant->keys, link->domain))
        return rfs_fail(error, RFS_RESOURCE, ENOMEM,
                        "the server cannot register memory with its device");
    return 0;
}

/* The end of a registration wakes the loop, and so does the session's keepalive. */
static int post_once_registered(struct trial_link *link, uint64_t *posted_us)
{
    for (;; rfs_loop_turn(link->provider->loop)) {
        int result;

        *posted_us = rfs_now_us();
        result = link->error.code ? 0 : link->provider->operations->post(link->link, &link->wr);
        if (result != -EINPROGRESS)
            return result;
    }
}

static int time_read(struct trial_link *link, const struct rfs_grant *grant, uint32_t length,
                     uint64_t *took_us, struct rfs_error *error)
{
    uint64_t started_us;
    int result;

    link->wr = (struct rfs_wr){ .local = rfs_memory_slot(&link->probe->network.memory, 0),
                                .remote = grant->address,
                                .key = rfs_keys_find(&grant->keys, link->domain)->key,
                                .length = length,
                                .landed = ignore_landing };
    /* Overwrites the buffer, so that an earlier rail's data cannot pass for this one's. */
    memset(link->wr.local, 0xa5, length);
    result = post_once_registered(link, &started_us);
    if (result)
        return rfs_fail_errno(error, RFS_RDMA, -result, "cannot post it");
    result = await_link(link, error);
    *took_us = rfs_now_us() - started_us;
    return result;
}

static int try_reads(struct trial_link *link, struct rfs_rail_trial *trial, struct rfs_error *error)
{
    uint32_t length = link->probe->extent_length;
    uint32_t blocks = rfs_blocks_between(0, length);
    struct rfs_grant grant;

    trial->step = RFS_TRIAL_LEASE;
    if (lease(link, &grant, error))
        return -error->code;
    trial->step = RFS_TRIAL_SMALL_READ;
    if (time_read(link, &grant, (uint32_t)rfs_min(SMALL_READ, length), &trial->small_us, error))
        return -error->code;
    trial->step = RFS_TRIAL_LARGE_READ;
    if (time_read(link, &grant, length, &trial->large_us, error))
        return -error->code;
    trial->step = RFS_TRIAL_CHECKSUM;
    if (rfs_extent_verify(link->wr.local, length, blocks, &grant.sums) != blocks)
        return rfs_fail(error, RFS_HARDWARE, EBADMSG, "its checksums do not match");
    trial->step = RFS_TRIAL_PASSED;
    return 0;
}

int rfs_probe_try_rail(struct rfs_probe *probe, struct rfs_provider *provider,
                       const struct rfs_rail *rail, struct rfs_rail_trial *trial,
                       struct rfs_error *error)
{
    static const struct rfs_link_events events = { link_connected, link_broken, link_completed,
                                                   link_closed };
    struct trial_link link = { .probe = probe, .provider = provider };
    struct rfs_connect_params params = { .rail = *rail, .events = &events, .owner = &link };
    int result;

    *trial = (struct rfs_rail_trial){ .step = RFS_TRIAL_CONNECT };
    params.ticket = rfs_session_ticket(&probe->session, probe->next_slot++ % RFS_MAX_LINKS);
    if (provider->operations->connect(provider, &params, &link.link, error))
        return -error->code;
    result = await_link(&link, error);
    if (result == 0 && probe->extent_length)
        result = try_reads(&link, trial, error);
    provider->operations->disconnect(link.link);
    while (!link.closed)
        rfs_loop_turn(probe->network.session.loop);
    return result;
}
