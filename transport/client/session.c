#include "transport/client/session.h"

#include "common/log.h"
#include "common/text.h"
#include "common/units.h"
#include "transport/client/identity.h"
#include "transport/provider/tcp/tcp.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define FIRST_KEY_TIMEOUT_US (5 * RFS_SECOND)
#define BUSY_PING_US (200 * RFS_MILLISECOND)
/* In a rollout each node is busy with hundreds of relays, and each relay with hundreds of nodes. */
#define RELAY_PINGS_APART_US RFS_SECOND
#define MAX_IDLE_PING_US (5 * RFS_SECOND)
/* For a server that is on demand. */
#define MAX_RARE_PING_US (60 * RFS_SECOND)
#define MIN_DEADLINE_US RFS_SECOND
#define MAX_DEADLINE_US (30 * RFS_SECOND)
#define DEADLINE_ROUND_TRIPS 8
/* A connection that ends sooner than this counts as a failed attempt, so the backoff keeps
 * growing. */
#define STEADY_US (200 * RFS_MILLISECOND)
/* A server's first answer takes two round trips, which may last a second each. */
#define FIRST_ANSWER_US (3 * RFS_SECOND)
/* How long a silent server counts as connecting: if its round trip is unknown, and otherwise beside
 * the handshake's round trips. */
#define FIRST_ATTEMPT_US (2 * RFS_SECOND)
#define KNOWN_ATTEMPT_US (400 * RFS_MILLISECOND)
#define HANDSHAKE_ROUND_TRIPS 5

static struct rfs_session *session_of(struct rfs_channel *channel)
{
    return container_of(container_of(channel, struct rfs_dial, channel)->dialer, struct rfs_session,
                        dialer);
}

static void wake(struct rfs_session *session);
static void plan_check(struct rfs_session *session);

static bool is_being_woken(const struct rfs_session *session)
{
    return session->woken_by_us != 0;
}

/* A message that cannot be recorded or queued ends the connection, so that its call fails. */
void rfs_session_send(struct rfs_session *session, enum rfs_message type, uint64_t id,
                      const struct rfs_encoder *body)
{
    int result = rfs_dormancy_note(&session->dormancy, type, id, body);

    if (type == RFS_CLOSE) {
        session->needed_until_us =
            rfs_max(session->needed_until_us, rfs_now_us() + RFS_IDLE_SESSION_US);
        plan_check(session);
    }
    if (!session->up || (type >= RFS_FIRST_UNANSWERED && session->settings->handed_over))
        return;
    if (result == 0 && !session->dormant)
        rfs_channel_send(&session->connection->channel, type, id, body);
    else if (result == 0 && is_being_woken(session))
        result = rfs_dormancy_queue(&session->dormancy, type, id, body);
    if (result) {
        session->lacked_memory = true;
        rfs_timer_soon(session->settings->loop, &session->timer);
    }
}

uint64_t rfs_session_begin_call(struct rfs_session *session, struct rfs_call *call)
{
    uint64_t id = ++session->last_id;

    assert(rfs_loop_is_current(session->settings->loop));
    assert(!call->session && (session->connection || session->dormant));
    if (session->dormant && !is_being_woken(session))
        wake(session);
    call->session = session;
    rfs_table_insert(&session->calls, &call->entry, id);
    rfs_list_append(&session->call_list, &call->in_session);
    if (call != &session->own_call)
        rfs_session_watch_closely(session);
    return id;
}

uint64_t rfs_session_call(struct rfs_session *session, struct rfs_call *call, enum rfs_message type,
                          const struct rfs_encoder *body)
{
    uint64_t id = rfs_session_begin_call(session, call);

    if (call == &session->own_call)
        rfs_channel_send(&session->connection->channel, type, id, body);
    else
        rfs_session_send(session, type, id, body);
    return id;
}

void rfs_call_cancel(struct rfs_call *call)
{
    if (!call->session)
        return;
    assert(rfs_loop_is_current(call->session->settings->loop));
    rfs_table_remove(&call->session->calls, &call->entry);
    rfs_list_remove(&call->in_session);
    call->session = NULL;
}

struct rfs_ticket rfs_session_ticket(struct rfs_session *session, uint16_t slot)
{
    const struct rfs_ticket_claim claim = { .session = session->id,
                                            .serial = ++session->last_id,
                                            .slot = slot,
                                            .tos = session->settings->tos };

    return rfs_ticket_make(&session->key, &claim);
}

static void fail_calls(struct rfs_session *session)
{
    struct rfs_call *call;
    struct rfs_error error;

    rfs_fail(&error, RFS_SESSION, ECONNRESET, "the control connection was lost");
    while ((call = RFS_LIST_FIRST(&session->call_list, struct rfs_call, in_session))) {
        rfs_call_cancel(call);
        call->done(call, NULL, &error);
    }
}

static void add_address(struct rfs_dialer *dialer, const union rfs_address *address)
{
    for (size_t i = 0; i < dialer->address_count; i++) {
        if (rfs_address_equal(&dialer->addresses[i], address))
            return;
    }
    dialer->addresses[dialer->address_count++] = *address;
}

/* Dials the configured address and those that the server offered, beginning after the one that was
 * in use, which so comes last. A dormant session begins with that one, and waits for no pacer. */
static void start_dialing(struct rfs_session *session)
{
    struct rfs_dialer *dialer = &session->dialer;
    union rfs_address known[RFS_COUNT_OF(dialer->addresses)];
    size_t first = 0;

    dialer->address_count = 0;
    add_address(dialer, &session->first_address);
    for (size_t i = 0; i < session->offer.count; i++)
        add_address(dialer, &session->offer.addresses[i].address);
    for (size_t i = 0; i < dialer->address_count; i++) {
        known[i] = dialer->addresses[i];
        if (rfs_address_equal(&known[i], &session->connected_to))
            first = i + !session->dormant;
    }
    for (size_t i = 0; i < dialer->address_count; i++)
        dialer->addresses[i] = known[(first + i) % dialer->address_count];
    dialer->overdue_after_us = session->least_round_trip_us
                                   ? rfs_max(4 * session->least_round_trip_us, MIN_DEADLINE_US)
                                   : FIRST_ANSWER_US;
    dialer->pacer = session->dormant ? NULL : session->settings->pacer;
    rfs_dialer_start(dialer);
}

/* The relay has as long to answer as one has that falls silent in the middle of a call. */
static void wake(struct rfs_session *session)
{
    session->woken = true;
    session->asked_us = rfs_now_us();
    session->woken_by_us = session->asked_us + BUSY_PING_US + RFS_RELAY_DEADLINE_US +
                           HANDSHAKE_ROUND_TRIPS * session->least_round_trip_us;
    session->dialer.rounds = 0;
    start_dialing(session);
    rfs_timer_start(session->settings->loop, &session->timer, session->woken_by_us);
}

static void begin_attempt(struct rfs_session *session)
{
    uint64_t round_trip_us = session->least_round_trip_us;

    session->connecting_until_us =
        rfs_now_us() + (round_trip_us ? KNOWN_ATTEMPT_US + HANDSHAKE_ROUND_TRIPS * round_trip_us
                                      : FIRST_ATTEMPT_US);
}

static void close_connection(struct rfs_session *session)
{
    if (session->connection)
        rfs_channel_close(&session->connection->channel);
    free(session->connection);
    session->connection = NULL;
    session->up = false;
    session->dormant = false;
    session->woken_by_us = 0;
    session->lacked_memory = false;
    rfs_dormancy_flush(&session->dormancy, NULL);
    rfs_dialer_stop(&session->dialer);
    rfs_key_reader_cancel(&session->key_reader);
    rfs_timer_stop(&session->timer);
    rfs_call_cancel(&session->own_call);
}

static void lose_connection(struct rfs_session *session, const struct rfs_error *cause)
{
    bool was_up = session->up && !session->dormant;
    bool was_steady = session->up && rfs_now_us() - session->up_since_us >= STEADY_US;

    session->last_error = *cause;
    close_connection(session);
    rfs_pacer_note_refusal(&session->dialer.place);
    session->dialer.rounds = was_steady ? 0 : session->dialer.rounds + 1;
    session->connecting_until_us = 0;
    if (was_steady)
        begin_attempt(session);
    start_dialing(session);
    session->events->down(session, was_up);
    session->woken = false;
    fail_calls(session);
}

static uint64_t dormant_at_us(const struct rfs_session *session)
{
    const struct rfs_session_settings *settings = session->settings;

    /* Nothing would wake a session with a draining relay, to learn that it is back. */
    if (!settings->pacer || settings->handed_over || !rfs_hash_known(&session->upstream) ||
        session->draining || session->calls.count || session->dormancy.handles.count)
        return RFS_NEVER;
    return session->needed_until_us;
}

/* Returns whether it did. */
static bool go_dormant_if_idle(struct rfs_session *session)
{
    if (rfs_now_us() < dormant_at_us(session))
        return false;
    if (!session->events->go_dormant(session)) {
        session->needed_until_us = rfs_now_us() + RFS_IDLE_SESSION_US;
        return false;
    }
    rfs_session_notify(session, RFS_LEAVE, 0);
    close_connection(session);
    session->id = 0;
    session->up = true;
    session->dormant = true;
    return true;
}

static uint64_t latency_us(const struct rfs_session *session)
{
    return rfs_max(session->round_trip_us, session->traffic_latency_us);
}

static uint64_t silent_since_us(const struct rfs_session *session)
{
    return rfs_max(session->asked_us, rfs_max(session->heard_us, session->traffic_us));
}

bool rfs_session_is_silent(const struct rfs_session *session, uint64_t min_us)
{
    return (session->own_call.session || is_being_woken(session)) &&
           rfs_now_us() - silent_since_us(session) > rfs_max(min_us, 2 * latency_us(session));
}

/* When the next ping is due, or when the one that is out has gone unanswered for too long. */
static uint64_t next_check_us(const struct rfs_session *session)
{
    bool busy = session->calls.count > 0 || session->busy_until_us > session->heard_us;
    uint64_t least_us = rfs_session_has_relay(session) ? RFS_RELAY_DEADLINE_US : MIN_DEADLINE_US;
    uint64_t deadline =
        rfs_clamp(DEADLINE_ROUND_TRIPS * latency_us(session), least_us, MAX_DEADLINE_US);
    uint64_t busy_ping_us = session->heard_us + BUSY_PING_US;

    if (session->own_call.session)
        return silent_since_us(session) + deadline;
    /* A slow answer is soon confirmed or disproved by another. */
    if (DEADLINE_ROUND_TRIPS * rfs_max(session->round_trip_us, session->last_round_trip_us) >
        MIN_DEADLINE_US)
        busy_ping_us = session->asked_us + BUSY_PING_US;
    if (rfs_session_has_relay(session))
        busy_ping_us = rfs_max(busy_ping_us, session->asked_us + RELAY_PINGS_APART_US);
    /* The server hears nothing of one-sided READs or of its own notices, so pings never stop. */
    return rfs_min(session->asked_us + session->idle_ping_us, busy ? busy_ping_us : RFS_NEVER);
}

static void plan_check(struct rfs_session *session)
{
    if (session->up && !session->dormant)
        rfs_timer_advance(session->settings->loop, &session->timer,
                          rfs_min(next_check_us(session), dormant_at_us(session)));
}

void rfs_session_watch_closely(struct rfs_session *session)
{
    uint64_t now = rfs_now_us();

    session->busy_until_us = now + BUSY_PING_US;
    session->needed_until_us = rfs_max(session->needed_until_us, now + RFS_IDLE_SESSION_US);
    plan_check(session);
}

void rfs_session_note_traffic(struct rfs_session *session, uint64_t latency_us)
{
    session->traffic_us = rfs_now_us();
    session->traffic_latency_us = latency_us;
}

/* It takes two slow answers in a row to raise the estimate. A single one comes from a server that
 * has paused, and must not stretch the deadlines. */
static void update_round_trip(struct rfs_session *session)
{
    uint64_t sample = rfs_max(rfs_now_us() - session->asked_us, 1);
    uint64_t confirmed = rfs_min(sample, session->last_round_trip_us);

    session->last_round_trip_us = sample;
    session->least_round_trip_us = rfs_min(session->least_round_trip_us, confirmed);
    session->round_trip_us = rfs_max(confirmed, (session->round_trip_us + confirmed) / 2);
}

static void ping_answered(struct rfs_call *call, struct rfs_decoder *reply,
                          const struct rfs_error *error)
{
    struct rfs_session *session = container_of(call, struct rfs_session, own_call);

    (void)reply;
    (void)error;
    update_round_trip(session);
    plan_check(session);
}

static void keep_alive(struct rfs_session *session)
{
    uint64_t now = rfs_now_us();
    struct rfs_error cause;

    /* On a thin link, the ping's answer may be behind a long reply that is still arriving. */
    if (now >= next_check_us(session) && session->own_call.session)
        session->heard_us = rfs_max(session->heard_us,
                                    rfs_tcp_heard_us(session->connection->channel.stream.watch.fd));
    if (now >= next_check_us(session) && session->own_call.session) {
        rfs_fail(&cause, RFS_SESSION, ETIMEDOUT, "it has not answered for %s",
                 rfs_time_text(now - session->asked_us).text);
        lose_connection(session, &cause);
        return;
    }
    if (now >= next_check_us(session)) {
        session->asked_us = now;
        session->own_call.done = ping_answered;
        rfs_session_call(session, &session->own_call, RFS_PING, NULL);
    }
    plan_check(session);
}

static bool decode_offer(struct rfs_session *session, struct rfs_decoder *body)
{
    struct rfs_offer offer;
    struct rfs_error error;

    rfs_get_offer(body, &offer);
    if (body->failed) {
        rfs_fail_malformed(&error, "list of addresses");
        rfs_channel_end(&session->connection->channel, &error);
        return false;
    }
    /* Behind address translation the server does not know the address that reaches it. */
    for (size_t i = 0; i < offer.count; i++) {
        if (offer.addresses[i].this_connection)
            offer.addresses[i].address = session->connected_to;
    }
    session->offer = offer;
    return true;
}

/* Calls that wait for a dormant session were meant for the server that it knew. */
static bool is_another_server(const struct rfs_session *session, const struct rfs_hash *own,
                              const struct rfs_hash *upstream)
{
    return !rfs_hash_equal(own, &session->own_identity) ||
           !rfs_hash_equal(upstream, &session->upstream);
}

static void come_up(struct rfs_session *session)
{
    struct rfs_pacer *pacer = session->settings->pacer;

    if (pacer)
        pacer->answer_us = session->heard_us - session->connection->started_us;
    rfs_pacer_leave(&session->dialer.place);
    if (!session->dormant) {
        session->up_since_us = session->heard_us;
        session->least_round_trip_us = UINT64_MAX;
    }
    session->up = true;
    session->dormant = false;
    session->woken_by_us = 0;
    session->round_trip_us = 0;
    session->traffic_latency_us = 0;
    update_round_trip(session);
    rfs_dormancy_flush(&session->dormancy, &session->connection->channel);
    rfs_timer_stop(&session->timer);
    plan_check(session);
}

static void joined(struct rfs_call *call, struct rfs_decoder *reply, const struct rfs_error *error)
{
    struct rfs_session *session = container_of(call, struct rfs_session, own_call);
    struct rfs_hash shared;
    struct rfs_hash own = { 0 };
    struct rfs_hash upstream = { 0 };
    struct rfs_error replaced;
    uint64_t timeout_us;
    uint64_t id;
    bool resumed;

    assert(!session->up || session->dormant);
    if (error) {
        rfs_channel_end(&session->connection->channel, error);
        return;
    }
    id = rfs_get_u64(reply);
    shared = rfs_get_hash(reply);
    timeout_us = rfs_get_u64(reply);
    if (!decode_offer(session, reply))
        return;
    if (reply->left >= sizeof(own))
        own = rfs_get_hash(reply);
    if (reply->left >= sizeof(upstream))
        upstream = rfs_get_hash(reply);
    if (session->dormant && is_another_server(session, &own, &upstream)) {
        rfs_fail(&replaced, RFS_NETWORK, ECONNRESET, "another server has taken its place");
        rfs_channel_send(&session->connection->channel, RFS_LEAVE, 0, NULL);
        rfs_channel_end(&session->connection->channel, &replaced);
        return;
    }
    session->upstream = upstream;
    session->idle_ping_us = rfs_session_is_on_demand(session)
                                ? rfs_clamp(timeout_us / 3, BUSY_PING_US, MAX_RARE_PING_US)
                                : rfs_clamp(timeout_us / 4, BUSY_PING_US, MAX_IDLE_PING_US);
    session->draining = reply->left && rfs_get_u8(reply) & RFS_JOINED_DRAINING;
    /* The server keeps the former process's files open, for this one to open again. */
    if (session->inherited && id == session->id)
        session->needed_until_us = session->heard_us + rfs_min(timeout_us, MAX_RARE_PING_US);
    resumed = id == session->id && !session->inherited;
    session->inherited = false;
    if (id != session->id)
        session->key = session->connection->channel.shared;
    session->id = id;
    rfs_session_identify(session, &shared, &own);
    session->server_abilities = session->connection->channel.peer_abilities;
    come_up(session);
    session->events->up(session, resumed);
}

void rfs_session_settings_name_key_file(struct rfs_session_settings *settings, const char *key_file)
{
    char directory[PATH_MAX];
    bool relative = key_file[0] != '/' && getcwd(directory, sizeof(directory));

    /* Symlinks stay unresolved, because Kubernetes updates a Secret by repointing a symlink. */
    rfs_text_format(settings->key_file, sizeof(settings->key_file), "%s%s%s",
                    relative ? directory : "", relative ? "/" : "", key_file);
}

int rfs_session_settings_load_key(struct rfs_session_settings *settings, const char *key_file,
                                  struct rfs_error *error)
{
    settings->keyring.count = key_file != NULL;
    if (!key_file)
        return 0;
    rfs_session_settings_name_key_file(settings, key_file);
    return rfs_key_load_within(key_file, FIRST_KEY_TIMEOUT_US, false, &settings->keyring.keys[0],
                               error);
}

/* Tells the server which key the next connection would prove. */
static void report_key(struct rfs_session *session)
{
    const struct rfs_secret proof = rfs_secret_derive(&session->keyring.keys[0], "key report",
                                                      &session->connection->channel.transcript);
    uint8_t bytes[sizeof(proof.bytes)];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    rfs_put_bytes(&body, proof.bytes, sizeof(proof.bytes));
    rfs_session_send(session, RFS_KEY_REPORT, 0, &body);
}

static void key_file_read(struct rfs_key_reader *reader, const struct rfs_error *error)
{
    struct rfs_session *session = container_of(reader, struct rfs_session, key_reader);
    struct rfs_kept_key *kept = session->settings->kept_key;

    if (error && !session->key_file_failed)
        rfs_log("keeping the key that was read before: %s", error->message);
    session->key_file_failed = error != NULL;
    /* Another session may have read a later key before the file began to hang. */
    if (kept && reader->read_us > kept->read_us)
        *kept = (struct rfs_kept_key){ .present = true,
                                       .key = *reader->key,
                                       .read_us = reader->read_us };
    else if (kept && kept->present)
        *reader->key = kept->key;
    if (session->up && !session->dormant) {
        report_key(session);
        return;
    }
    session->asked_us = rfs_now_us();
    rfs_channel_prove(&session->connection->channel);
}

/* The key file is read only once a server answers, so that retries during a network outage never
 * wait for the disk. */
static void read_key_again(struct rfs_session *session)
{
    const struct rfs_session_settings *settings = session->settings;

    if (!settings->key_file[0])
        return;
    session->connection->channel.proves_later = true;
    rfs_key_reader_start(&session->key_reader, settings->loop, settings->key_file);
}

static void handle_notice(struct rfs_session *session, enum rfs_message type, uint64_t id,
                          struct rfs_decoder *body)
{
    const struct rfs_session_settings *settings = session->settings;

    if (type == RFS_NOTICE_WHICH_KEY && settings->key_file[0])
        rfs_key_reader_start(&session->key_reader, settings->loop, settings->key_file);
    else if (type == RFS_NOTICE_WHICH_KEY)
        report_key(session);
    else if (type != RFS_NOTICE_OFFER || decode_offer(session, body))
        session->events->notice(session, type, id, body);
}

/* The next step of a handshake takes as many round trips as the last, which took `step_us`. */
static void allow_for_step(struct rfs_session *session, uint64_t step_us)
{
    uint64_t least_us = session->dormant ? RFS_RELAY_DEADLINE_US : MIN_DEADLINE_US;
    uint64_t due_us = session->asked_us + rfs_clamp(4 * step_us, least_us, RFS_LONGEST_DIAL_US);

    if (session->asked_us < session->connecting_until_us)
        session->connecting_until_us = due_us;
    if (session->dormant)
        session->woken_by_us = due_us;
    rfs_timer_start(session->settings->loop, &session->timer, due_us);
}

static void established(struct rfs_channel *channel)
{
    struct rfs_session *session = session_of(channel);
    struct rfs_secret proof = rfs_secret_derive(&session->key, "resume", &channel->transcript);
    uint8_t bytes[RFS_LONGEST_REQUEST];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    rfs_put_text(&body, session->settings->export_path);
    rfs_put_u64(&body, session->id);
    rfs_put_bytes(&body, proof.bytes, sizeof(proof.bytes));
    rfs_put_u8(&body, RFS_JOIN_KNOWS_DRAINS | (session->inherited ? RFS_JOIN_AS_NEW_OWNER : 0));
    session->last_round_trip_us = rfs_max(rfs_now_us() - session->asked_us, 1);
    session->asked_us = rfs_now_us();
    /* Where hundreds of handshakes compete, each step of one has its own deadline. */
    if (session->settings->pacer)
        allow_for_step(session, session->last_round_trip_us);
    session->own_call.done = joined;
    rfs_session_call(session, &session->own_call, RFS_JOIN, &body);
}

static void handle_answer(struct rfs_session *session, enum rfs_message type, uint64_t id,
                          struct rfs_decoder *body)
{
    struct rfs_call *call = RFS_TABLE_FIND(&session->calls, id, struct rfs_call, entry);
    struct rfs_error error;

    if (!call)
        return;
    rfs_call_cancel(call);
    if (type == RFS_REPLY) {
        call->done(call, body, NULL);
        return;
    }
    rfs_get_error(body, &error);
    call->done(call, NULL, &error);
}

static void received(struct rfs_channel *channel, enum rfs_message type, uint64_t id,
                     struct rfs_decoder *body)
{
    struct rfs_session *session = session_of(channel);

    if (session->events->receive_fails(session)) {
        rfs_stream_fail(&channel->stream, EIO);
        return;
    }
    session->heard_us = rfs_now_us();
    if (type == RFS_NOTICE_DRAIN)
        session->draining = id != 0;
    if (type == RFS_REPLY || type == RFS_FAILURE)
        handle_answer(session, type, id, body);
    else if (session->up && !session->dormant)
        handle_notice(session, type, id, body);
}

static void ended(struct rfs_channel *channel, const struct rfs_error *cause)
{
    lose_connection(session_of(channel), cause);
}

static void dial_answered(struct rfs_dial *dial)
{
    struct rfs_session *session = session_of(&dial->channel);

    assert(!session->connection);
    session->connection = dial;
    session->connected_to = dial->address;
    dial->channel.established = established;
    dial->channel.received = received;
    dial->channel.ended = ended;
    read_key_again(session);
    session->asked_us = rfs_now_us();
    allow_for_step(session, session->asked_us - dial->started_us);
}

static void dial_failed(struct rfs_dialer *dialer, const struct rfs_error *cause)
{
    struct rfs_session *session = container_of(dialer, struct rfs_session, dialer);

    session->last_error = *cause;
    if (session->dormant)
        rfs_timer_soon(session->settings->loop, &session->timer);
    else
        session->events->down(session, false);
}

static void dial_admitted(struct rfs_dialer *dialer)
{
    begin_attempt(container_of(dialer, struct rfs_session, dialer));
}

static void timer_fired(struct rfs_timer *timer)
{
    struct rfs_session *session = container_of(timer, struct rfs_session, timer);
    struct rfs_error cause;

    if (session->lacked_memory) {
        rfs_fail_memory(&cause);
        lose_connection(session, &cause);
    } else if (session->up && !session->dormant) {
        if (!go_dormant_if_idle(session))
            keep_alive(session);
    } else if (session->dormant && !session->connection &&
               rfs_dialer_has_failed(&session->dialer)) {
        cause = session->last_error;
        lose_connection(session, &cause);
    } else if (rfs_now_us() < session->woken_by_us) {
        rfs_timer_start(session->settings->loop, timer, session->woken_by_us);
    } else if (session->connection || session->dormant) {
        rfs_fail(&cause, RFS_NETWORK, ETIMEDOUT, "control connection: no answer");
        lose_connection(session, &cause);
    } else {
        begin_attempt(session);
        start_dialing(session);
    }
}

void rfs_session_start(struct rfs_session *session, const struct rfs_session_settings *settings,
                       const struct rfs_session_events *events, const union rfs_address *address)
{
    *session = (struct rfs_session){
        .first_address = *address,
        .settings = settings,
        .events = events,
        .dialer = { .answered = dial_answered,
                    .failed = dial_failed,
                    .admitted = dial_admitted,
                    .loop = settings->loop,
                    .keyring = &session->keyring,
                    .abilities = RFS_AWAITS_REMOVED_EXPORT |
                                 (settings->follows_symlinks ? RFS_FOLLOWS_SYMLINKS : 0),
                    .tos = settings->tos },
        .keyring = settings->keyring,
        .key_reader = { .key = &session->keyring.keys[0], .done = key_file_read },
        .timer.fire = timer_fired,
    };
    rfs_list_init(&session->call_list);
    rfs_dormancy_init(&session->dormancy);
    rfs_dialer_init(&session->dialer);
    begin_attempt(session);
    /* Dialing waits for the loop, since the session may yet inherit addresses. */
    rfs_timer_soon(settings->loop, &session->timer);
}

void rfs_session_inherit(struct rfs_session *session, uint64_t id, const struct rfs_secret *key,
                         const struct rfs_hash *server_identity, const struct rfs_offer *offer,
                         uint64_t round_trip_us)
{
    session->least_round_trip_us = round_trip_us;
    session->offer = *offer;
    session->id = id;
    session->key = *key;
    session->server_identity = *server_identity;
    session->inherited = true;
}

void rfs_session_stop(struct rfs_session *session)
{
    rfs_session_notify(session, RFS_LEAVE, 0);
    close_connection(session);
    rfs_pacer_leave(&session->dialer.place);
    fail_calls(session);
    rfs_dormancy_finish(&session->dormancy);
    rfs_table_clear(&session->calls, NULL);
    rfs_key_reader_stop(&session->key_reader);
}
