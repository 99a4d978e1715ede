#include "fs/client/names/query.h"

#include "common/text.h"
#include "common/units.h"
#include "fs/client/core/context.h"
#include "fs/client/replica/replica.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define RETRY_EVERY_US (50 * RFS_MILLISECOND)
/* After this long without an answer, the next replica is asked. */
#define SERVER_TIMEOUT_US (2 * RFS_SECOND)

struct rfs_query_kind {
    enum rfs_message message;
    /* Returns 0 when the query is answered, 1 to ask the same server for more, or -errno. */
    int (*decode_reply)(struct rfs_query *query, struct rfs_decoder *reply,
                        struct rfs_error *error);
    /* Answers from memory, if it can, when the servers have not. */
    bool (*fall_back)(struct rfs_query *query);
};

static void ask(struct rfs_query *query);

static void drop_listing(struct rfs_query *query)
{
    if (query->listing)
        rfs_listing_put(query->listing);
    query->listing = NULL;
    query->cookie = 0;
}

void rfs_query_cancel(struct rfs_query *query)
{
    rfs_call_cancel(&query->call);
    rfs_list_remove(&query->in_waiting);
    rfs_timer_stop(&query->timeout);
    drop_listing(query);
    rfs_node_put(query->subject, 1);
}

static void finish(struct rfs_query *query, int result)
{
    struct rfs_node *subject = query->subject;

    rfs_list_remove(&query->in_waiting);
    query->done(query, result);
    rfs_node_put(subject, 1);
}

static bool means_absent(int code)
{
    return code == ENOENT || code == ENOTDIR;
}

/* Whether what `server` said earlier may still be used: only if it has not answered this query. */
static bool may_remember(const struct rfs_query *query, const struct rfs_hash *server)
{
    const struct rfs_replica *replica =
        rfs_replica_with_identity(query->subject->client->replicas, server);

    return !query->answered_by || (replica && !(query->answered_by >> replica->number & 1));
}

static int decode_lookup_result(struct rfs_query *query, struct rfs_decoder *reply,
                                struct rfs_lookup_result *seen, struct rfs_error *error)
{
    rfs_get_lookup_result(reply, seen);
    memcpy(seen->name, query->name, sizeof(seen->name));
    seen->server = query->server;
    seen->asked_us = query->asked_us;
    return reply->failed ? rfs_fail_malformed(error, "answer to a look-up") : 0;
}

static int decode_child(struct rfs_query *query, struct rfs_decoder *reply, struct rfs_error *error)
{
    struct rfs_lookup_result seen;

    if (decode_lookup_result(query, reply, &seen, error))
        return -error->code;
    query->node = rfs_node_adopt(query->subject, &seen);
    return query->node ? 0 : rfs_fail_memory(error);
}

static bool remember_child(struct rfs_query *query)
{
    struct rfs_node *known = rfs_node_child(query->subject, query->name);
    const struct rfs_listing *listing = query->subject->listing;
    struct rfs_lookup_result seen;

    if (known && may_remember(query, &known->server))
        query->node = rfs_node_get(known);
    else if (known)
        rfs_node_disown(known);
    else if (listing && may_remember(query, &listing->server) &&
             rfs_listing_find(listing, query->name, &seen))
        query->node = rfs_node_adopt(query->subject, &seen);
    return query->node != NULL;
}

static int decode_own_attributes(struct rfs_query *query, struct rfs_decoder *reply,
                                 struct rfs_error *error)
{
    struct rfs_lookup_result seen;

    if (decode_lookup_result(query, reply, &seen, error))
        return -error->code;
    if (!S_ISDIR(seen.attributes.mode))
        return rfs_fail(error, RFS_IO, ENOTDIR, "it is not a directory");
    rfs_node_refresh(query->subject, &seen);
    return 0;
}

static bool remember_own_attributes(struct rfs_query *query)
{
    return query->subject->checked_us != 0;
}

static int decode_page(struct rfs_query *query, struct rfs_decoder *reply, struct rfs_error *error)
{
    int result;

    if (!query->listing)
        query->listing = rfs_listing_create(&query->server);
    if (!query->listing)
        return rfs_fail_memory(error);
    query->listing->asked_us = rfs_min(query->listing->asked_us, query->asked_us);
    result = rfs_listing_add_page(query->listing, reply, &query->cookie, error);
    if (result == 0)
        rfs_node_keep_listing(query->subject, query->listing);
    return result;
}

static bool remember_listing(struct rfs_query *query)
{
    struct rfs_listing *listing = query->subject->listing;

    if (listing && may_remember(query, &listing->server))
        query->listing = rfs_listing_get(listing);
    return query->listing != NULL;
}

static int decode_space(struct rfs_query *query, struct rfs_decoder *reply, struct rfs_error *error)
{
    rfs_get_space(reply, &query->space);
    if (reply->failed)
        return rfs_fail_malformed(error, "answer about space");
    query->subject->client->queries->last_space = query->space;
    return 0;
}

static bool remember_space(struct rfs_query *query)
{
    query->space = query->subject->client->queries->last_space;
    return true;
}

static bool has_time_left(struct rfs_query *query, uint64_t waiting_since_us)
{
    if (!query->waiting_since_us)
        query->waiting_since_us = waiting_since_us;
    return rfs_now_us() - query->waiting_since_us < query->subject->client->settings->timeout_us;
}

static void time_out(struct rfs_query *query)
{
    if (query->kind->fall_back(query)) {
        finish(query, 0);
        return;
    }
    rfs_fail(&query->error, RFS_NETWORK, EIO, "no server has answered about '%s' for %s",
             query->name[0] ? query->name : query->subject->name,
             rfs_time_text(query->subject->client->settings->timeout_us).text);
    rfs_error_report(&query->error);
    finish(query, -EIO);
}

static void wait_for_a_server(struct rfs_query *query)
{
    struct rfs_client *client = query->subject->client;
    uint64_t now = rfs_now_us();

    if (!has_time_left(query, now)) {
        time_out(query);
        return;
    }
    rfs_list_append(&client->queries->waiting, &query->in_waiting);
    rfs_timer_advance(client->loop, &client->queries->retry, now + RETRY_EVERY_US);
}

static struct rfs_replica *first_replica(const struct rfs_query *query, uint64_t left_out)
{
    const struct rfs_replicas *replicas = query->subject->client->replicas;

    for (size_t i = 0; i < replicas->count; i++) {
        if (replicas->each[i]->peer.session.up &&
            !((query->answered_by | left_out) >> replicas->each[i]->number & 1))
            return replicas->each[i];
    }
    return NULL;
}

/* Returns whether there is another replica to turn to. */
static bool pass_over(struct rfs_query *query)
{
    query->passed_over |= (uint64_t)1 << query->asking;
    return first_replica(query, query->passed_over) != NULL;
}

/* The server still answers pings, or the call would have failed, so its disk must be stuck. */
static void timed_out(struct rfs_timer *timer)
{
    struct rfs_query *query = container_of(timer, struct rfs_query, timeout);
    bool time_left = has_time_left(query, query->asked_us);
    bool elsewhere = pass_over(query);

    if (time_left && !elsewhere) {
        rfs_timer_start(query->subject->client->loop, timer, rfs_now_us() + SERVER_TIMEOUT_US);
        return;
    }
    rfs_call_cancel(&query->call);
    drop_listing(query);
    if (elsewhere)
        ask(query);
    else
        time_out(query);
}

static void send_request(struct rfs_query *query, struct rfs_session *session)
{
    uint8_t bytes[PATH_MAX + 16];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    char path[PATH_MAX];

    if (rfs_node_path(query->subject, query->name[0] ? query->name : NULL, path)) {
        finish(query, rfs_fail(&query->error, RFS_REQUEST, ENAMETOOLONG, "the path is too long"));
        return;
    }
    rfs_put_text(&body, path);
    if (query->kind->message == RFS_LIST)
        rfs_put_u64(&body, query->cookie);
    query->server = session->server_identity;
    query->asked_us = rfs_now_us();
    rfs_session_call(session, &query->call, query->kind->message, &body);
    query->timeout.fire = timed_out;
    rfs_timer_start(query->subject->client->loop, &query->timeout,
                    query->asked_us + SERVER_TIMEOUT_US);
}

static void handle_failure(struct rfs_query *query, const struct rfs_error *error)
{
    drop_listing(query);
    if (error->recoverable && error->category != RFS_SESSION && !pass_over(query)) {
        wait_for_a_server(query);
        return;
    }
    if (!error->recoverable) {
        /* An error outweighs ENOENT from another server: the name may exist on the first. */
        if (!query->answered_by || !means_absent(error->code))
            query->error = *error;
        query->answered_by |= (uint64_t)1 << query->asking;
    }
    ask(query);
}

static void report_bad_answer(const struct rfs_query *query, const struct rfs_error *cause)
{
    struct rfs_error error = *cause;

    rfs_error_prefix(&error, "server %s, asked about '%s'",
                     container_of(query->session, struct rfs_peer, session)->name,
                     query->name[0] ? query->name : query->subject->name);
    rfs_error_report(&error);
}

static void answered(struct rfs_call *call, struct rfs_decoder *reply,
                     const struct rfs_error *error)
{
    struct rfs_query *query = container_of(call, struct rfs_query, call);
    struct rfs_error own_error;
    int result = error ? -error->code : query->kind->decode_reply(query, reply, &own_error);

    rfs_timer_stop(&query->timeout);
    if (result < 0 && !error && !means_absent(-result))
        report_bad_answer(query, &own_error);
    if (result > 0)
        query->waiting_since_us = 0;
    if (result < 0)
        handle_failure(query, error ? error : &own_error);
    else if (result > 0)
        send_request(query, query->session);
    else
        finish(query, 0);
}

/* Only an errno that a local filesystem could give reaches the reader. */
static int readers_errno(const struct rfs_error *error)
{
    bool passes = means_absent(error->code) || error->code == EACCES ||
                  error->code == ENAMETOOLONG || error->code == ELOOP;

    return passes ? -error->code : -EIO;
}

static void ask(struct rfs_query *query)
{
    struct rfs_replica *replica = first_replica(query, query->passed_over);

    if (!replica)
        replica = first_replica(query, 0);

    if (replica) {
        query->asking = replica->number;
        query->session = &replica->peer.session;
        query->call.done = answered;
        send_request(query, query->session);
    } else if (query->kind->fall_back(query)) {
        finish(query, 0);
    } else if (query->answered_by) {
        finish(query, readers_errno(&query->error));
    } else {
        wait_for_a_server(query);
    }
}

static void start(struct rfs_query *query, const struct rfs_query_kind *kind,
                  struct rfs_node *subject, bool fresh)
{
    query->kind = kind;
    query->subject = rfs_node_get(subject);
    if (fresh && kind->fall_back(query))
        finish(query, 0);
    else
        ask(query);
}

void rfs_query_look_up(struct rfs_query *query, struct rfs_node *parent, const char *name)
{
    static const struct rfs_query_kind kind = { RFS_LOOKUP, decode_child, remember_child };
    const struct rfs_node *known = rfs_node_child(parent, name);

    if (!rfs_text_format(query->name, sizeof(query->name), "%s", name))
        query->done(query,
                    rfs_fail(&query->error, RFS_REQUEST, ENAMETOOLONG, "the name is too long"));
    else if (!rfs_name_valid(name))
        query->done(query,
                    rfs_fail(&query->error, RFS_REQUEST, ENOENT, "'%s' is not a name", name));
    else
        start(query, &kind, parent, known && rfs_node_fresh_for_us(known));
}

void rfs_query_refresh(struct rfs_query *query, struct rfs_node *directory)
{
    static const struct rfs_query_kind kind = { RFS_LOOKUP, decode_own_attributes,
                                                remember_own_attributes };

    start(query, &kind, directory, rfs_node_fresh_for_us(directory));
}

void rfs_query_list(struct rfs_query *query, struct rfs_node *directory)
{
    static const struct rfs_query_kind kind = { RFS_LIST, decode_page, remember_listing };

    start(query, &kind, directory, rfs_node_has_fresh_listing(directory));
}

void rfs_query_space(struct rfs_query *query, struct rfs_node *any)
{
    static const struct rfs_query_kind kind = { RFS_STATFS, decode_space, remember_space };

    start(query, &kind, any->client->nodes->root, false);
}

static void retry_waiting(struct rfs_timer *timer)
{
    struct rfs_queries *queries = container_of(timer, struct rfs_queries, retry);
    struct rfs_query *query;
    struct rfs_list waiting;

    rfs_list_take_all(&waiting, &queries->waiting);
    while ((query = RFS_LIST_POP(&waiting, struct rfs_query, in_waiting)))
        ask(query);
}

static void replica_changed(struct rfs_observer *observer, const struct rfs_replica *replica)
{
    rfs_timer_soon(replica->client->loop,
                   &container_of(observer, struct rfs_queries, observer)->retry);
}

void rfs_queries_init(struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .replica_changed = replica_changed };
    struct rfs_queries *queries = client->queries;

    rfs_list_init(&queries->waiting);
    queries->retry.fire = retry_waiting;
    rfs_observer_attach(&queries->observer, client, &ops);
}

void rfs_queries_finish(struct rfs_client *client)
{
    rfs_timer_stop(&client->queries->retry);
}
