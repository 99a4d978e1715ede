#include "fs/client/file/source.h"

#include "common/log.h"
#include "common/units.h"
#include "fs/client/core/context.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define ASK_AGAIN_US RFS_SECOND
#define REST_WHEN_BUSY_US (20 * RFS_MILLISECOND)
/* Long enough for a replica to take over from a server whose disk fails. */
#define REST_AFTER_ERROR_US (400 * RFS_MILLISECOND)
#define REST_WHILE_COMPARING_US (5 * RFS_SECOND)
/* A home server is passed over while it is this much slower than the next. What was measured is
 * forgotten after a while, which gives it another try. */
#define SLOW_FACTOR 4
#define SLOW_MARGIN_US (10 * RFS_MILLISECOND)
#define LATENCY_MEMORY_US (500 * RFS_MILLISECOND)

bool rfs_source_on_origin(const struct rfs_source *source)
{
    return rfs_hash_equal(&source->server, &source->file->node->server);
}

static bool is_origin(const struct rfs_source *source)
{
    return rfs_source_on_origin(source) &&
           rfs_hash_equal(&source->attributes.version, &source->file->node->attributes.version);
}

bool rfs_source_proven(const struct rfs_source *source)
{
    const struct rfs_file *file = source->file;

    if (source->differs || source->state == RFS_SOURCE_REFUSED)
        return false;
    return is_origin(source) ||
           (rfs_hash_known(&file->digest) && rfs_hash_equal(&source->digest, &file->digest));
}

bool rfs_source_reachable(const struct rfs_source *source)
{
    const struct rfs_peer *peer = &source->replica->peer;

    if (source->state != RFS_SOURCE_OPEN || !peer->has_path ||
        source->connection != peer->session.up_since_us)
        return false;
    /* An origin whose disk fails rests for as long as another source is compared. */
    return !source->rest_until_us ||
           (rfs_now_us() >= source->rest_until_us &&
            !(source->disk_errors && source->file->comparison && rfs_source_on_origin(source)));
}

static struct rfs_question question_of(const struct rfs_source *source)
{
    struct rfs_node *node = source->file->node;

    return (struct rfs_question){ .type = source->state == RFS_SOURCE_ASKING ? RFS_OPEN : RFS_LEASE,
                                  .directory = node->parent,
                                  .name = node->name };
}

enum rfs_delay rfs_source_delay(const struct rfs_source *source)
{
    const struct rfs_question question = question_of(source);
    uint64_t since_us = source->state == RFS_SOURCE_ASKING ? source->heard_us : 0;

    if (source->checked_us > source->heard_us &&
        rfs_now_us() - source->checked_us < 4 * RFS_LEASE_POLL_US)
        since_us = source->silent_since_us;
    return rfs_stuck_delay(source->replica, &question, since_us);
}

static void suspect_if_late(struct rfs_source *source, uint64_t extent, uint64_t since_us)
{
    struct rfs_question question = question_of(source);

    if (source->suspected ||
        rfs_now_us() - since_us < rfs_stuck_patience_us(source->replica, question.type))
        return;
    source->suspected = true;
    question.extent = extent;
    rfs_stuck_suspect(source->replica, &question, since_us);
}

enum rfs_delay rfs_source_check_delay(struct rfs_source *source)
{
    if (source->state == RFS_SOURCE_ASKING)
        suspect_if_late(source, 0, source->heard_us);
    return rfs_source_delay(source);
}

static bool has_heard_from(const struct rfs_file *file, const struct rfs_hash *server)
{
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (rfs_hash_equal(&source->server, server) && rfs_hash_known(&source->attributes.version))
            return true;
    }
    return false;
}

size_t rfs_file_list_copies(const struct rfs_file *file, struct rfs_file_copy *copies)
{
    size_t count = 0;

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        bool may_be_proven = source->contemporary && source->state != RFS_SOURCE_REFUSED &&
                             !source->differs && !source->being_written && !source->by_name;

        if ((rfs_source_proven(source) || may_be_proven) && !is_origin(source) &&
            count < RFS_MOST_FILE_COPIES)
            copies[count++] = (struct rfs_file_copy){ source->server, source->attributes.version };
    }
    for (size_t i = 0; i < file->former_copy_count && count < RFS_MOST_FILE_COPIES; i++) {
        if (!has_heard_from(file, &file->former_copies[i].server))
            copies[count++] = file->former_copies[i];
    }
    return count;
}

/* Rendezvous hashing: every client ranks the servers of an extent the same way, whichever of a
 * server's identities it knows the server by. */
static uint64_t key_for_ranking(const struct rfs_session *session)
{
    return rfs_hash_key(rfs_hash_known(&session->own_identity) ? &session->own_identity
                                                               : &session->server_identity);
}

static bool is_much_slower(const struct rfs_replica *home, const struct rfs_replica *next)
{
    uint64_t limit_us =
        SLOW_FACTOR * rfs_max(next->fetch_latency_us, next->peer.session.least_round_trip_us) +
        SLOW_MARGIN_US;

    /* A fetch takes two round trips, so a distant server needs no try to show that it is slow. */
    if (home->peer.session.least_round_trip_us > limit_us)
        return true;
    return rfs_now_us() - home->progress_us <= LATENCY_MEMORY_US &&
           home->fetch_latency_us > limit_us;
}

static bool is_second_choice(const struct rfs_source *source)
{
    return source->replica->peer.pool.lagging || rfs_peer_is_suspect(&source->replica->peer);
}

struct candidate {
    struct rfs_source *source; /* NULL ranks last */
    enum rfs_delay delay;
    uint64_t affinity;
};

static bool ranks_before(const struct candidate *a, const struct candidate *b)
{
    return !b->source || a->delay < b->delay || (a->delay == b->delay && a->affinity > b->affinity);
}

/* Chooses among the sources with the quickest disks. `avoided` has the replicas to leave
 * out. Most sources cost only a hash: one is examined only if it could rank first or
 * second. */
static struct candidate choose(const struct rfs_file *file, uint64_t extent,
                               const struct rfs_replica_set *avoided, bool even_suspect)
{
    uint64_t extent_key = rfs_mix(rfs_hash_key(&file->digest) + extent);
    struct candidate home = { 0 };
    struct candidate next = { 0 };

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        struct candidate each = { source, RFS_PROMPT, rfs_mix(extent_key ^ source->ranking_key) };

        if (!ranks_before(&each, &next) || !rfs_source_proven(source) ||
            !rfs_source_reachable(source) || rfs_replica_set_has(avoided, source->replica) ||
            (!even_suspect && is_second_choice(source)))
            continue;
        each.delay = rfs_source_delay(source);
        if (ranks_before(&each, &home)) {
            next = home;
            home = each;
        } else if (ranks_before(&each, &next)) {
            next = each;
        }
    }
    if (next.source && next.delay == home.delay &&
        is_much_slower(home.source->replica, next.source->replica))
        return next;
    return home;
}

struct rfs_source *rfs_file_choose_source(const struct rfs_file *file, uint64_t extent)
{
    const struct rfs_extent *known =
        RFS_TABLE_FIND(&file->extents, extent, struct rfs_extent, entry);
    static const struct rfs_replica_set none;
    const struct rfs_replica_set *avoided = known ? &known->failed_disks : &none;
    struct candidate best = choose(file, extent, avoided, true);
    struct candidate sound = { 0 };

    /* A disk that has failed on the extent is asked again only if there is no other. */
    if (!best.source && !rfs_replica_set_is_empty(avoided)) {
        avoided = &none;
        best = choose(file, extent, avoided, true);
    }
    if (best.source && is_second_choice(best.source))
        sound = choose(file, extent, avoided, false);
    return sound.source && sound.delay == best.delay ? sound.source : best.source;
}

bool rfs_source_has_alternate(const struct rfs_source *source)
{
    RFS_LIST_EACH (&source->file->sources, other, struct rfs_source, in_file) {
        if (other != source && rfs_source_proven(other))
            return true;
    }
    return false;
}

/* The file itself remembers that its origin was overwritten. A new source, after a close or a
 * restart, would hear the same version from the origin and take it as proof. */
static void set_differs(struct rfs_source *source)
{
    struct rfs_file *file = source->file;

    source->differs = true;
    file->overwritten |= is_origin(source);
    RFS_RAISE(file->client, file_changed, file);
}

void rfs_source_mark_different(struct rfs_source *source)
{
    const struct rfs_node *node = source->file->node;
    const struct rfs_replica *origin =
        rfs_replica_with_identity(node->client->replicas, &node->server);
    struct rfs_replica *replica = source->replica;
    char path[PATH_MAX];
    struct rfs_error error;

    if (source->differs)
        return;
    set_differs(source);
    rfs_file_review(source->file);
    if (rfs_source_on_origin(source) || rfs_node_path(node, NULL, path))
        return;
    replica->differing_files++;
    free(replica->last_differing);
    replica->last_differing = strdup(path);
    rfs_fail(&error, RFS_IO, ESTALE,
             "server %s (%s) differs from %s in %s, so it does not serve that file; copy the file "
             "to it again",
             replica->peer.name, rfs_address_text(&replica->peer.session.first_address).text,
             origin ? origin->peer.name : "a former server", path);
    rfs_error_report(&error);
}

static bool contradicts(const struct rfs_source *source)
{
    const struct rfs_file *file = source->file;

    if (source->attributes.size != file->size)
        return true;
    return rfs_hash_known(&source->digest) && rfs_hash_known(&file->digest) &&
           !rfs_hash_equal(&source->digest, &file->digest);
}

void rfs_sources_compare(struct rfs_file *file)
{
    bool origin_has_it = false;

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        origin_has_it |= is_origin(source) && rfs_source_proven(source);
        if (is_origin(source) && !source->differs && !rfs_hash_known(&file->digest) &&
            rfs_hash_known(&source->digest)) {
            file->digest = source->digest;
            RFS_RAISE(file->client, digest_learned, file);
        }
    }
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (source->state == RFS_SOURCE_OPEN && contradicts(source))
            rfs_source_mark_different(source);
        source->contemporary |= origin_has_it && source->state == RFS_SOURCE_OPEN;
    }
    RFS_RAISE(file->client, file_changed, file);
    rfs_file_review(file);
}

static void digest_received(struct rfs_observer *observer, const struct rfs_replica *replica,
                            uint64_t handle, struct rfs_decoder *notice)
{
    struct rfs_sources *sources = container_of(observer, struct rfs_sources, observer);
    struct rfs_source *source =
        RFS_TABLE_FIND(&sources->by_handle, handle, struct rfs_source, by_handle);
    struct rfs_hash version = rfs_get_hash(notice);
    struct rfs_hash digest = rfs_get_hash(notice);

    if (!source || source->replica != replica || notice->failed ||
        !rfs_hash_equal(&version, &source->attributes.version))
        return;
    source->digest = digest;
    rfs_sources_compare(source->file);
}

/* A slow source keeps its leases until another can really take its place, since it may be the only
 * one. The review looks for one that can be proven. A server that is merely busy keeps granting
 * leases, so only its silence counts. */
static bool check_stall(struct rfs_remote_file *remote, const struct rfs_lease *lease)
{
    struct rfs_source *source = container_of(remote, struct rfs_source, remote);
    struct rfs_file *file = source->file;
    uint64_t now = rfs_now_us();
    const struct rfs_source *other;
    enum rfs_delay delay;

    /* The file has failed over meanwhile, and the source is not being compared. */
    if (!rfs_source_proven(source) && !source->invalidated)
        return true;
    /* The oldest lease comes first in each round. */
    if (now - source->checked_us >= RFS_LEASE_POLL_US / 2) {
        source->silent_since_us = rfs_max(lease->asked_us, source->heard_us);
        source->checked_us = now;
        suspect_if_late(source, lease->extent, source->silent_since_us);
    }
    delay = rfs_source_delay(source);
    if (delay < RFS_SLOW || !rfs_source_proven(source))
        return false;
    if (!rfs_file_is_held_up(file))
        rfs_file_review(file);
    file->held_up_us = now;
    other = rfs_file_choose_source(file, lease->extent);
    return other && other != source && rfs_delay_is_worth_leaving(delay, rfs_source_delay(other));
}

static void lease_granted(struct rfs_remote_file *remote, const struct rfs_lease *lease)
{
    struct rfs_source *source = container_of(remote, struct rfs_source, remote);

    source->heard_us = rfs_now_us();
    source->suspected = false;
    source->disk_errors = 0;
    rfs_stuck_note_answer(source->replica, RFS_LEASE, source->heard_us - lease->asked_us);
}

/* A few disk errors fail a read. So after the second, failing disks rest for long enough that a
 * sound replica can be compared, even if another has to be ruled out first. */
static void rest_failing_disks(struct rfs_file *file)
{
    unsigned errors = 0;
    bool has_untried = false;

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        errors += source->disk_errors;
        has_untried |= !source->disk_errors && !source->differs && !rfs_source_proven(source) &&
                       rfs_source_reachable(source);
    }
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (source->disk_errors && errors > 1 && has_untried)
            source->rest_until_us = rfs_now_us() + REST_WHILE_COMPARING_US;
    }
}

static void lease_refused(struct rfs_remote_file *remote, const struct rfs_error *error)
{
    struct rfs_source *source = container_of(remote, struct rfs_source, remote);
    bool was_resting = source->disk_errors && rfs_now_us() < source->rest_until_us;
    struct rfs_error report = *error;

    if (error->code == ECONNRESET)
        return;
    if ((error->code == EBADF || error->code == EREMCHG) && source->state == RFS_SOURCE_OPEN)
        source->state = RFS_SOURCE_UNASKED;
    source->rest_until_us =
        rfs_now_us() + (error->recoverable ? REST_WHEN_BUSY_US : REST_AFTER_ERROR_US);
    rfs_file_review(source->file);
    if (error->recoverable || source->differs)
        return;
    if (error->code == ESTALE)
        set_differs(source);
    else if (!was_resting)
        source->disk_errors++;
    rest_failing_disks(source->file);
    rfs_error_prefix(&report, "server %s", source->replica->peer.name);
    rfs_error_report(&report);
}

static void ask_in_turn(struct rfs_queued_open *open);

static struct rfs_open_queue *queue_of(const struct rfs_source *source)
{
    struct rfs_client *client = source->file->client;
    struct rfs_open_queue *queue = &client->sources->open_queues[source->replica->number];

    if (!queue->send)
        rfs_open_queue_init(queue, client->loop, ask_in_turn);
    return queue;
}

static void handle_refusal(struct rfs_source *source, const struct rfs_error *error)
{
    /* After a passing error, the source keeps the version that it was known to have. */
    bool passing = error->recoverable && error->code != ENFILE;

    source->state = passing ? RFS_SOURCE_UNASKED : RFS_SOURCE_REFUSED;
    source->refusal = error->code;
    if ((passing && error->code != ECONNRESET) || error->code == ENFILE)
        rfs_open_queue_pause(queue_of(source));
    source->rest_until_us = rfs_now_us() + (passing ? REST_WHEN_BUSY_US : ASK_AGAIN_US);
    if (error->code == ECONNRESET)
        source->rest_until_us = 0;
    else
        source->server = source->replica->peer.session.server_identity;
    if (!passing)
        source->attributes.version = (struct rfs_hash){ 0 };
    rfs_file_review(source->file);
}

/* The version that an earlier worker had open on the server, or NULL. */
static const struct rfs_hash *former_version(const struct rfs_file *file,
                                             const struct rfs_hash *server)
{
    for (size_t i = 0; i < file->former_copy_count && !has_heard_from(file, server); i++) {
        if (rfs_hash_equal(server, &file->former_copies[i].server))
            return &file->former_copies[i].version;
    }
    return NULL;
}

static void open_answered(struct rfs_call *call, struct rfs_decoder *reply,
                          const struct rfs_error *error)
{
    struct rfs_source *source = container_of(call, struct rfs_source, call);
    const struct rfs_hash *server = &source->replica->peer.session.server_identity;
    const struct rfs_hash *former = former_version(source->file, server);
    struct rfs_lookup_result seen;
    struct rfs_error malformed;
    struct rfs_hash digest;

    rfs_open_queue_remove(queue_of(source), &source->queued);
    if (error) {
        handle_refusal(source, error);
        return;
    }
    rfs_open_queue_note_success(queue_of(source));
    rfs_get_lookup_result(reply, &seen);
    digest = rfs_get_hash(reply);
    if (reply->failed) {
        rfs_fail_malformed(&malformed, "answer to an open");
        handle_refusal(source, &malformed);
        return;
    }
    if (!rfs_hash_equal(server, &source->server) ||
        !rfs_hash_equal(&seen.attributes.version, &source->attributes.version)) {
        if (source->invalidated)
            source->invalidated(source);
        source->differs = true; /* so that the fetches that lose their leases look elsewhere */
        rfs_remote_file_drop_leases(&source->remote);
        source->differs = false;
        source->digest = digest;
        source->contemporary = former && rfs_hash_equal(former, &seen.attributes.version);
        source->matched_extents = 0;
        source->read_whole = false;
    }
    if (rfs_hash_known(&digest))
        source->digest = digest;
    source->being_written = reply->left && rfs_get_u8(reply) & RFS_OPENED_BEING_WRITTEN;
    source->server = *server;
    source->ranking_key = key_for_ranking(&source->replica->peer.session);
    source->attributes = seen.attributes;
    source->differs |= source->file->overwritten && is_origin(source);
    source->state = RFS_SOURCE_OPEN;
    source->suspected = false;
    source->rest_until_us = 0;
    rfs_sources_compare(source->file);
}

/* The version that the server is to open even if its name has gone; zero if none is known. */
static const struct rfs_hash *version_wanted(const struct rfs_source *source)
{
    const struct rfs_file *file = source->file;
    const struct rfs_hash *server = &source->replica->peer.session.server_identity;
    const struct rfs_hash *former = former_version(file, server);
    static const struct rfs_hash whatever_is_there;

    if (source->by_name)
        return &whatever_is_there;
    if (rfs_hash_equal(server, &file->node->server))
        return &file->node->attributes.version;
    if (source->differs || (source->being_written && !rfs_source_proven(source)))
        return &whatever_is_there;
    return former ? former : &source->attributes.version;
}

static void ask(struct rfs_source *source)
{
    const struct rfs_node *node = source->file->node;
    const struct rfs_client *client = node->client;
    struct rfs_session *session = &source->replica->peer.session;
    uint32_t flags = client->replicas->count > 1 || client->caching ? RFS_OPEN_WANT_DIGEST : 0;
    char path[PATH_MAX];

    if (rfs_hash_known(&source->attributes.version))
        flags |= RFS_OPEN_AGAIN;
    rfs_node_path(node, NULL, path);
    assert(source->state != RFS_SOURCE_ASKING);
    source->state = RFS_SOURCE_ASKING;
    source->heard_us = rfs_now_us();
    source->suspected = false;
    source->connection = session->up_since_us;
    rfs_open_queue_note_sent(queue_of(source), &source->queued);
    rfs_remote_file_open(&source->remote, &source->call, version_wanted(source), flags, path);
}

struct rfs_source *rfs_file_source_on(const struct rfs_file *file,
                                      const struct rfs_replica *replica, bool by_name)
{
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (source->replica == replica && source->by_name == by_name)
            return source;
    }
    return NULL;
}

static struct rfs_source *get_source(struct rfs_file *file, struct rfs_replica *replica,
                                     bool by_name)
{
    static const struct rfs_remote_file_ops ops = { lease_granted, lease_refused, check_stall };
    struct rfs_sources *sources = file->client->sources;
    struct rfs_source *source = rfs_file_source_on(file, replica, by_name);

    if (source)
        return source;
    source = malloc(sizeof(*source));
    if (!source)
        return NULL;
    *source = (struct rfs_source){
        .file = file, .replica = replica, .call.done = open_answered, .by_name = by_name
    };
    rfs_remote_file_init(&source->remote, &replica->leases, ++sources->last_handle, &ops);
    rfs_table_insert(&sources->by_handle, &source->by_handle, source->remote.handle);
    rfs_list_append(&file->sources, &source->in_file);
    return source;
}

static bool needs_asking(const struct rfs_source *source)
{
    if (source->state == RFS_SOURCE_ASKING)
        return false;
    if (source->connection != source->replica->peer.session.up_since_us)
        return true;
    return source->state != RFS_SOURCE_OPEN && rfs_now_us() >= source->rest_until_us;
}

static void ask_in_turn(struct rfs_queued_open *open)
{
    struct rfs_source *source = container_of(open, struct rfs_source, queued);

    /* Otherwise the file is reviewed when the replica is back. */
    if (source->replica->peer.session.up)
        ask(source);
}

static void ask_or_queue(struct rfs_source *source)
{
    const struct rfs_file *file = source->file;
    bool is_awaited = !rfs_list_empty(&file->openings) || !rfs_list_empty(&file->parked_reads);

    if (needs_asking(source)) {
        if (is_awaited || rfs_open_queue_has_room(queue_of(source))) {
            ask(source);
            return;
        }
        /* What the server said on an earlier connection may no longer hold. */
        if (source->connection != source->replica->peer.session.up_since_us)
            source->state = RFS_SOURCE_UNASKED;
    }
    if (source->state == RFS_SOURCE_UNASKED ||
        (source->state == RFS_SOURCE_REFUSED && source->refusal == ENFILE))
        rfs_open_queue_add(queue_of(source), &source->queued);
}

void rfs_sources_ask(struct rfs_file *file)
{
    const struct rfs_replicas *replicas = file->client->replicas;

    for (size_t i = 0; i < replicas->count; i++) {
        struct rfs_source *source =
            replicas->each[i]->peer.session.up ? get_source(file, replicas->each[i], false) : NULL;

        if (source)
            ask_or_queue(source);
    }
}

static bool is_worth_asking_again(const struct rfs_source *source)
{
    return source->state == RFS_SOURCE_OPEN && source->replica->peer.session.up &&
           (source->differs || source->being_written) && !rfs_source_proven(source) &&
           rfs_now_us() - source->heard_us >= ASK_AGAIN_US;
}

void rfs_sources_ask_again(struct rfs_file *file)
{
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (is_worth_asking_again(source))
            ask(source);
    }
}

struct rfs_source *rfs_source_open_by_name(struct rfs_file *file, struct rfs_replica *replica)
{
    struct rfs_source *source = get_source(file, replica, true);

    if (source && needs_asking(source))
        ask(source);
    return source;
}

void rfs_source_destroy(struct rfs_source *source)
{
    rfs_list_remove(&source->in_file);
    if (source->invalidated)
        source->invalidated(source);
    rfs_remote_file_drop_leases(&source->remote);
    rfs_call_cancel(&source->call);
    rfs_open_queue_remove(queue_of(source), &source->queued);
    rfs_session_notify(&source->replica->peer.session, RFS_CLOSE, source->remote.handle);
    rfs_table_remove(&source->file->client->sources->by_handle, &source->by_handle);
    free(source);
}

struct rfs_source *rfs_lease_source(const struct rfs_lease *lease)
{
    return lease->file ? container_of(lease->file, struct rfs_source, remote) : NULL;
}

void rfs_sources_init(struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .digest_received = digest_received };

    rfs_observer_attach(&client->sources->observer, client, &ops);
}

void rfs_sources_finish(struct rfs_client *client)
{
    rfs_table_clear(&client->sources->by_handle, NULL);
}
