#include "fs/client/file/source.h"

#include "common/log.h"
#include "common/units.h"
#include "fs/client/core/context.h"
#include "fs/client/file/source_health.h"
#include "fs/client/names/inode.h"
#include "fs/client/names/model.h"
#include "transport/client/identity.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define ASK_AGAIN_US RFS_SECOND

/* A file has the same version on every relay. */
static bool relays_own_version(const struct rfs_source *source)
{
    return rfs_replica_is_relay(source->replica) &&
           rfs_hash_equal(&source->attributes.version, &source->file->node->attributes.version);
}

static bool relays_another_store(const struct rfs_source *source)
{
    const struct rfs_file *file = source->file;
    const struct rfs_attributes *own = &file->node->attributes;

    if (!rfs_replica_is_relay(source->replica) || !rfs_hash_known(&source->attributes.version) ||
        relays_own_version(source))
        return false;
    return rfs_hash_known(&file->provenance.server)
               ? !rfs_hash_equal(&source->provenance.server, &file->provenance.server)
               : rfs_inodes_differ_in_store(&source->attributes.inode, &own->inode);
}

bool rfs_source_on_origin(const struct rfs_source *source)
{
    return rfs_hash_equal(&source->server, &source->file->node->server) &&
           !relays_another_store(source);
}

static bool is_origin(const struct rfs_source *source)
{
    return rfs_source_on_origin(source) &&
           rfs_hash_equal(&source->attributes.version, &source->file->node->attributes.version);
}

bool rfs_source_has_provenance(const struct rfs_source *source)
{
    const struct rfs_file_copy *provenance = &source->file->provenance;

    return rfs_hash_known(&provenance->version) &&
           rfs_file_copy_equal(&source->provenance, provenance);
}

/* Whether its bytes come from the very file that the origin's come from. */
static bool stands_for_origin(const struct rfs_source *source)
{
    return is_origin(source) || (rfs_source_has_provenance(source) && !source->being_written);
}

bool rfs_source_proven(const struct rfs_source *source)
{
    const struct rfs_file *file = source->file;

    if (source->differs || source->state == RFS_SOURCE_REFUSED)
        return false;
    return stands_for_origin(source) ||
           (rfs_hash_known(&file->digest) && rfs_hash_equal(&source->digest, &file->digest));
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

        if ((rfs_source_proven(source) || may_be_proven) && !stands_for_origin(source) &&
            count < RFS_MOST_FILE_COPIES)
            copies[count++] = (struct rfs_file_copy){ source->server, source->attributes.version };
    }
    for (size_t i = 0; i < file->former_copy_count && count < RFS_MOST_FILE_COPIES; i++) {
        if (!has_heard_from(file, &file->former_copies[i].server))
            copies[count++] = file->former_copies[i];
    }
    return count;
}

bool rfs_source_has_alternate(const struct rfs_source *source)
{
    RFS_LIST_EACH (&source->file->sources, other, struct rfs_source, in_file) {
        if (other != source && rfs_source_proven(other))
            return true;
    }
    return false;
}

static bool is_overwritten(const struct rfs_source *source)
{
    return source->file->overwritten && (is_origin(source) || rfs_source_has_provenance(source));
}

/* The file itself remembers that its origin was overwritten. A new source, after a close or a
 * restart, would hear the same version or provenance and take it as proof. */
void rfs_source_mark_changed(struct rfs_source *source)
{
    struct rfs_file *file = source->file;

    source->differs = true;
    file->overwritten |= is_origin(source) || rfs_source_has_provenance(source);
    RFS_LIST_EACH (&file->sources, other, struct rfs_source, in_file)
        other->differs |= is_overwritten(other);
    RFS_RAISE(file->client, file_changed, file);
}

bool rfs_source_on_same_store(const struct rfs_source *source)
{
    return rfs_source_on_origin(source) ||
           rfs_hash_equal(&source->provenance.server, &source->file->provenance.server);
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
    rfs_source_mark_changed(source);
    rfs_file_review(source->file);
    if (rfs_source_on_same_store(source) || rfs_node_path(node, NULL, path))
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

/* A relay that has opened another version has not been asked for this one yet. */
static void take_provenance(struct rfs_file *file, const struct rfs_file_copy *provenance)
{
    file->provenance = *provenance;
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (rfs_replica_is_relay(source->replica) && source->state == RFS_SOURCE_OPEN &&
            !source->by_name && !rfs_source_has_provenance(source) && !rfs_source_proven(source))
            source->state = RFS_SOURCE_UNASKED;
    }
}

void rfs_sources_compare(struct rfs_file *file)
{
    bool origin_has_it = false;

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        origin_has_it |= stands_for_origin(source) && rfs_source_proven(source);
        if ((is_origin(source) || relays_own_version(source)) && !source->differs &&
            !rfs_hash_known(&file->provenance.version))
            take_provenance(file, &source->provenance);
        if (stands_for_origin(source) && !source->differs && !rfs_hash_known(&file->digest) &&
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
    source->rest_until_us = rfs_now_us() + (passing ? RFS_REST_WHEN_BUSY_US : ASK_AGAIN_US);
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

/* A store sends none. Relays know it by its own identity, whichever this client knows it by. */
static struct rfs_file_copy get_provenance(struct rfs_decoder *reply,
                                           const struct rfs_session *session,
                                           const struct rfs_hash *version)
{
    struct rfs_file_copy provenance = { *rfs_session_true_identity(session), *version };

    if (reply->left) {
        provenance.server = rfs_get_hash(reply);
        provenance.version = rfs_get_hash(reply);
    }
    return provenance;
}

static void open_answered(struct rfs_call *call, struct rfs_decoder *reply,
                          const struct rfs_error *error)
{
    struct rfs_source *source = container_of(call, struct rfs_source, call);
    const struct rfs_hash *server = &source->replica->peer.session.server_identity;
    const struct rfs_hash *former = former_version(source->file, server);
    struct rfs_file_copy provenance;
    struct rfs_lookup_result seen;
    struct rfs_error malformed;
    struct rfs_hash digest;
    uint8_t flags;

    rfs_open_queue_remove(queue_of(source), &source->queued);
    if (error) {
        handle_refusal(source, error);
        return;
    }
    rfs_open_queue_note_success(queue_of(source));
    rfs_get_lookup_result(reply, &seen);
    digest = rfs_get_hash(reply);
    flags = reply->left ? rfs_get_u8(reply) : 0;
    provenance = get_provenance(reply, &source->replica->peer.session, &seen.attributes.version);
    if (reply->failed) {
        rfs_fail_malformed(&malformed, "answer to an open");
        handle_refusal(source, &malformed);
        return;
    }
    if (!rfs_hash_equal(server, &source->server) ||
        !rfs_hash_equal(&seen.attributes.version, &source->attributes.version) ||
        !rfs_hash_equal(&provenance.version, &source->provenance.version)) {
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
    source->being_written = flags & RFS_OPENED_BEING_WRITTEN;
    source->server = *server;
    source->provenance = provenance;
    source->attributes = seen.attributes;
    source->differs |= is_overwritten(source);
    source->state = RFS_SOURCE_OPEN;
    source->refusal = 0;
    source->suspected = false;
    source->rest_until_us = 0;
    rfs_sources_compare(source->file);
    if (source->extent_ahead)
        rfs_source_lease_ahead(source, source->extent_ahead);
}

/* The provenance that a relay is to open even if its name has gone, or NULL. */
static const struct rfs_file_copy *provenance_wanted(const struct rfs_source *source)
{
    const struct rfs_file *file = source->file;

    if (source->by_name || file->overwritten || !rfs_hash_known(&file->provenance.version) ||
        !rfs_replica_is_relay(source->replica))
        return NULL;
    /* A copy that its digest has proven may be all that is left. */
    return rfs_source_proven(source) ? &source->provenance : &file->provenance;
}

static bool is_stranded(const struct rfs_file *file)
{
    const struct rfs_model *model = file->node->parent->directory->model;

    return model && model->stranded;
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
    if (rfs_hash_equal(server, &file->node->server) ||
        (!rfs_hash_known(&file->provenance.version) && rfs_replica_is_relay(source->replica) &&
         is_stranded(file)))
        return &file->node->attributes.version;
    if (source->differs ||
        ((source->being_written || provenance_wanted(source)) && !rfs_source_proven(source)))
        return &whatever_is_there;
    if (!rfs_hash_known(&source->attributes.version) &&
        rfs_hash_equal(rfs_session_true_identity(&source->replica->peer.session),
                       &file->provenance.server))
        return &file->provenance.version;
    return former ? former : &source->attributes.version;
}

static void ask(struct rfs_source *source)
{
    const struct rfs_node *node = source->file->node;
    const struct rfs_client *client = node->client;
    struct rfs_session *session = &source->replica->peer.session;
    uint32_t flags = client->replicas->count > 1 || client->caching ? RFS_OPEN_WANT_DIGEST : 0;
    const struct rfs_file_copy *provenance = provenance_wanted(source);
    uint8_t bytes[sizeof(*provenance)];
    struct rfs_encoder more = RFS_ENCODER(bytes);
    char path[PATH_MAX];

    if (provenance) {
        rfs_put_hash(&more, &provenance->server);
        rfs_put_hash(&more, &provenance->version);
    }
    if (rfs_hash_known(&source->attributes.version))
        flags |= RFS_OPEN_AGAIN;
    rfs_node_path(node, NULL, path);
    assert(source->state != RFS_SOURCE_ASKING);
    source->state = RFS_SOURCE_ASKING;
    source->heard_us = rfs_now_us();
    source->suspected = false;
    source->connection = session->up_since_us;
    rfs_open_queue_note_sent(queue_of(source), &source->queued);
    rfs_remote_file_open(&source->remote, &source->call, version_wanted(source), flags, path,
                         &more);
}

struct rfs_source *rfs_file_source_on(const struct rfs_file *file,
                                      const struct rfs_replica *replica, bool by_name)
{
    struct rfs_source *source =
        RFS_TABLE_FIND(&file->sources_by_replica, replica->number, struct rfs_source, by_replica);

    while (source && source->by_name != by_name)
        source = RFS_TABLE_FIND_NEXT(source, struct rfs_source, by_replica);
    return source;
}

static struct rfs_source *get_source(struct rfs_file *file, struct rfs_replica *replica,
                                     bool by_name)
{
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
    rfs_remote_file_init(&source->remote, &replica->leases, ++sources->last_handle,
                         &rfs_source_lease_ops);
    rfs_table_insert(&sources->by_handle, &source->by_handle, source->remote.handle);
    rfs_table_insert(&file->sources_by_replica, &source->by_replica, replica->number);
    rfs_list_append(&file->sources, &source->in_file);
    return source;
}

bool rfs_source_needs_asking(const struct rfs_source *source)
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

    if (rfs_source_needs_asking(source)) {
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

bool rfs_replica_opens_every_file(const struct rfs_replica *replica)
{
    return replica->client->replicas->count <= RFS_FEW_STORES && !rfs_replica_is_relay(replica);
}

static void add_source_on(struct rfs_file *file, const struct rfs_hash *server)
{
    struct rfs_replica *replica = rfs_replica_with_identity(file->client->replicas, server);

    if (replica && replica->peer.session.up)
        get_source(file, replica, false);
}

void rfs_sources_ask(struct rfs_file *file)
{
    const struct rfs_replicas *replicas = file->client->replicas;

    for (size_t i = 0; i < replicas->count && replicas->count <= RFS_FEW_STORES; i++) {
        if (replicas->each[i]->peer.session.up && rfs_replica_opens_every_file(replicas->each[i]))
            get_source(file, replicas->each[i], false);
    }
    if (!has_heard_from(file, &file->node->server))
        add_source_on(file, &file->node->server);
    for (size_t i = 0; i < file->former_copy_count; i++) {
        if (!has_heard_from(file, &file->former_copies[i].server))
            add_source_on(file, &file->former_copies[i].server);
    }
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (!source->by_name && source->replica->peer.session.up)
            ask_or_queue(source);
    }
}

struct rfs_source *rfs_source_open_soon(struct rfs_file *file, struct rfs_replica *replica)
{
    struct rfs_source *source = get_source(file, replica, false);

    if (source)
        ask_or_queue(source);
    return source;
}

/* A relay finds the file's own version again once its store is back. */
static bool is_worth_asking_again(const struct rfs_source *source)
{
    bool awaits_store = is_stranded(source->file) && relays_another_store(source);

    return source->state == RFS_SOURCE_OPEN && source->replica->peer.session.up &&
           (source->differs || source->being_written || awaits_store) &&
           !rfs_source_proven(source) && rfs_now_us() - source->heard_us >= ASK_AGAIN_US;
}

void rfs_sources_ask_again(struct rfs_file *file)
{
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (is_worth_asking_again(source))
            ask(source);
    }
}

struct rfs_source *rfs_source_open(struct rfs_file *file, struct rfs_replica *replica, bool by_name)
{
    struct rfs_source *source = get_source(file, replica, by_name);

    if (source && rfs_source_needs_asking(source))
        ask(source);
    return source;
}

void rfs_source_lease_ahead(struct rfs_source *source, struct rfs_extent *extent)
{
    if (source->state == RFS_SOURCE_ASKING) {
        if (!source->extent_ahead)
            source->extent_ahead = extent;
        return;
    }
    source->extent_ahead = NULL;
    if (rfs_source_proven(source) && rfs_source_reachable(source))
        rfs_lease_look_ahead(&source->remote, extent->entry.key, &extent->lease);
}

void rfs_source_destroy(struct rfs_source *source)
{
    rfs_list_remove(&source->in_file);
    rfs_table_remove(&source->file->sources_by_replica, &source->by_replica);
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
