#include "server/relay/files.h"

#include "fs/client/file/source.h"
#include "fs/client/io/fetch.h"
#include "fs/client/io/read.h"

#include <errno.h>
#include <stdlib.h>

#define REOPEN_EVERY_US (500 * RFS_MILLISECOND)

struct relayed_file {
    struct rfs_version version;
    struct rfs_file *file;
    struct rfs_table_entry by_file;
    bool being_written;
    uint64_t reopened_us; /* when the origin was last asked whether it still is */
    bool wants_digest;
    uint64_t digest_asked_on; /* the connection on which the origin was told so */
};

/* A read that is under way, or whose buffer the client still uses. */
struct fill {
    struct rfs_extent_read *read;
    struct rfs_read inner;
    struct rfs_buffer target;
    /* The client calls back where no file may be closed, so the rest happens from this timer. */
    struct rfs_timer step;
    enum { READING, ENDED, REPORTED } state;
    int result;
};

static struct relayed_file *relayed_of(const struct rfs_version *version)
{
    return container_of(version, struct relayed_file, version);
}

/* A server that has the file open now, or NULL. */
static struct rfs_source *open_source(const struct rfs_file *file)
{
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        const struct rfs_session *session = &source->replica->peer.session;

        if (source->state == RFS_SOURCE_OPEN && session->up &&
            source->connection == session->up_since_us && rfs_source_proven(source))
            return source;
    }
    return NULL;
}

/* A server sends a digest to every handle of the version, so this one can be closed at once. */
static void ask_for_digest(struct relayed_file *relayed)
{
    struct rfs_version *version = &relayed->version;
    struct rfs_source *source = open_source(relayed->file);
    struct rfs_call call = { 0 };
    char path[PATH_MAX];
    uint64_t handle;

    if (!source || !relayed->wants_digest || rfs_hash_known(&version->digest) ||
        relayed->digest_asked_on == source->connection)
        return;
    relayed->digest_asked_on = source->connection;
    rfs_node_path(relayed->file->node, NULL, path);
    handle = rfs_origin_open(rfs_relay_of(version->export), source->replica, &call,
                             &version->attributes.version, RFS_OPEN_WANT_DIGEST, path);
    rfs_call_cancel(&call);
    rfs_session_notify(&source->replica->peer.session, RFS_CLOSE, handle);
}

void rfs_relay_file_want_digest(struct rfs_version *version)
{
    relayed_of(version)->wants_digest = true;
    ask_for_digest(relayed_of(version));
}

static void follow_file(struct relayed_file *relayed)
{
    struct rfs_version *version = &relayed->version;
    const struct rfs_file *file = relayed->file;
    const struct rfs_source *source = open_source(file);
    const struct rfs_hash present = rfs_origin_version(rfs_relay_of(version->export), file->node);

    if (file->overwritten)
        rfs_version_judge(version, RFS_CHANGED);
    if (!rfs_hash_known(&version->digest) &&
        !rfs_hash_equal(&present, &version->attributes.version))
        rfs_version_judge(version, RFS_UNSURE);
    if (version->verdict != RFS_UNCHANGED)
        return;
    if (source)
        relayed->being_written = source->being_written;
    if (!rfs_hash_known(&version->digest) && rfs_hash_known(&file->digest)) {
        version->digest = file->digest;
        version->versions->digest_settled(version);
    }
    ask_for_digest(relayed);
}

static void file_changed(struct rfs_observer *observer, const struct rfs_file *file)
{
    struct rfs_relay *relay = container_of(observer, struct rfs_relay, file_observer);

    for (struct relayed_file *relayed =
             RFS_TABLE_FIND(&relay->files, (uintptr_t)file, struct relayed_file, by_file);
         relayed; relayed = RFS_TABLE_FIND_NEXT(relayed, struct relayed_file, by_file))
        follow_file(relayed);
}

int rfs_relay_file_share(struct rfs_relay *relay, struct rfs_file *file, struct rfs_version **out,
                         struct rfs_error *error)
{
    const struct rfs_hash id = rfs_origin_version(relay, file->node);
    bool is_offline = !rfs_client_has_session(relay->client) && !rfs_relay_is_mute(relay);
    struct relayed_file *relayed;
    char path[PATH_MAX];

    *out = rfs_version_find(relay->relays->versions, &id);
    if (*out)
        return 0;
    rfs_node_path(file->node, NULL, path);
    if (!(open_source(file) || is_offline) || !rfs_hash_known(&file->provenance.version))
        return rfs_fail(error, RFS_IO, ENOMEDIUM, "no server of the origin can open %s now", path);
    relayed = malloc(sizeof(*relayed));
    if (!relayed)
        return rfs_fail_memory(error);
    *relayed = (struct relayed_file){
        .version = { .backend = relay->export.backend,
                     .export = &relay->export,
                     .group = &relay->fill_group,
                     .attributes = rfs_origin_show(relay, file->node),
                     .provenance = { file->provenance.server, file->provenance.version } },
        .file = file,
        .reopened_us = rfs_now_us(),
    };
    relayed->version.attributes.version = id;
    if (asprintf(&relayed->version.name, "%s/%s", relay->export.name, path) < 0) {
        free(relayed);
        return rfs_fail_memory(error);
    }
    rfs_file_hold(file);
    rfs_export_get(&relay->export);
    rfs_table_insert(&relay->files, &relayed->by_file, (uintptr_t)file);
    rfs_version_add(relay->relays->versions, &relayed->version);
    follow_file(relayed);
    *out = &relayed->version;
    return 0;
}

void rfs_relay_file_close(struct rfs_version *version)
{
    struct relayed_file *relayed = relayed_of(version);

    rfs_table_remove(&rfs_relay_of(version->export)->files, &relayed->by_file);
    rfs_file_close(relayed->file);
    rfs_export_put(version->export);
    free(version->name);
    free(relayed);
}

/* Only an open tells that the writer has gone, and until then the file proves nothing. Clients that
 * need proof keep asking, and get the new answer the next time. */
bool rfs_relay_file_is_being_written(struct rfs_version *version)
{
    struct relayed_file *relayed = relayed_of(version);
    struct rfs_source *source = relayed->being_written ? open_source(relayed->file) : NULL;

    if (source && rfs_now_us() - relayed->reopened_us >= REOPEN_EVERY_US) {
        relayed->reopened_us = rfs_now_us();
        source->state = RFS_SOURCE_UNASKED;
        rfs_file_review(relayed->file);
    }
    return relayed->being_written;
}

/* Reads are parked while the file has no source. They may soon have one if a server is opening the
 * file or is being compared. */
bool rfs_relay_file_hangs(const struct rfs_version *version)
{
    const struct rfs_file *file = relayed_of(version)->file;

    if (!rfs_origin_answers(rfs_relay_of(version->export)))
        return true;
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (source->state == RFS_SOURCE_ASKING)
            return false;
    }
    return !rfs_list_empty(&file->parked_reads) && !file->comparison;
}

/* The extent gets its hash, so that a failover compares it like one that was fetched. */
bool rfs_relay_file_reuse(struct rfs_version *version, const struct rfs_extent_read *earlier)
{
    struct relayed_file *relayed = relayed_of(version);
    struct rfs_extent *extent = rfs_file_extent(relayed->file, earlier->extent);

    return extent &&
           (rfs_hash_known(&extent->hash) || earlier->trusted || relayed->being_written) &&
           rfs_extent_accept(extent, &earlier->sums.hash);
}

static void step_soon(struct fill *fill)
{
    rfs_timer_soon(fill->read->version->export->loop, &fill->step);
}

static void target_returned(struct rfs_buffer *target)
{
    step_soon(container_of(target, struct fill, target));
}

static void end_reading(struct rfs_read *inner, int result)
{
    struct fill *fill = container_of(inner, struct fill, inner);

    rfs_read_release(inner);
    fill->state = ENDED;
    fill->result = result;
    step_soon(fill);
}

static int explain(const struct fill *fill, struct rfs_error *error)
{
    struct rfs_version *version = fill->read->version;

    if (version->verdict != RFS_UNCHANGED)
        return rfs_version_fail_stale(version, error);
    if (fill->result == -ESTALE)
        return rfs_fail(error, RFS_IO, ESTALE, "the origin no longer has that version of %s",
                        version->name);
    if (fill->result)
        return rfs_fail_errno(error, fill->result == -EIO ? RFS_IO : RFS_RESOURCE, -fill->result,
                              "cannot read %s from the origin %s", version->name,
                              version->export->origin);
    return 0;
}

static void report(struct fill *fill)
{
    struct rfs_extent_read *read = fill->read;
    struct rfs_error error;

    fill->state = REPORTED;
    if (fill->result)
        rfs_fetches_cancel(&fill->target);
    read->trusted = !relayed_of(read->version)->being_written;
    read->took_us = rfs_now_us() - fill->inner.started_us;
    read->done(read, explain(fill, &error) ? &error : NULL);
    rfs_buffer_unpin(&fill->target);
}

static void step(struct rfs_timer *timer)
{
    struct fill *fill = container_of(timer, struct fill, step);
    struct rfs_version *version = fill->read->version;

    if (fill->state == ENDED) {
        report(fill);
        return;
    }
    fill->read->released(fill->read);
    free(fill);
    rfs_version_put(version);
}

int rfs_relay_file_read(struct rfs_extent_read *read)
{
    struct rfs_file *file = relayed_of(read->version)->file;
    struct rfs_extent *extent = rfs_file_extent(file, read->extent);
    struct fill *fill = extent ? malloc(sizeof(*fill)) : NULL;

    if (!fill)
        return -ENOMEM;
    *fill = (struct fill){ .read = read,
                           .inner = { .file = file,
                                      .offset = read->extent * RFS_EXTENT_SIZE,
                                      .length = rfs_extent_size(extent),
                                      .reader = RFS_READER_DIRECT,
                                      .done = end_reading,
                                      .into = &fill->target,
                                      .background = read->need != RFS_NEED_DEMAND },
                           .step.fire = step };
    rfs_buffer_borrow(&fill->target, extent, read->buffer, target_returned);
    fill->target.sums = &read->sums;
    read->state = fill;
    read->lingers = true;
    rfs_version_get(read->version);
    rfs_read_start(&fill->inner);
    return 0;
}

void rfs_relay_file_hurry(struct rfs_extent_read *read)
{
    struct fill *fill = read->state;

    if (fill->state == READING && read->need == RFS_NEED_DEMAND)
        rfs_read_hurry(&fill->inner);
}

/* Bytes that are on their way are kept, since another mount will probably want them. */
bool rfs_relay_file_withdraw(struct rfs_extent_read *read)
{
    struct fill *fill = read->state;
    const struct rfs_replica *replica;

    if (fill->state != READING ||
        rfs_fetches_obstacle(&fill->target, UINT32_MAX, &replica) == RFS_CAUSE_NETWORK)
        return false;
    end_reading(&fill->inner, -ECANCELED);
    return true;
}

void rfs_relay_files_start(struct rfs_relay *relay)
{
    static const struct rfs_observer_ops ops = { .file_changed = file_changed };

    rfs_observer_attach(&relay->file_observer, relay->client, &ops);
}

void rfs_relay_files_stop(struct rfs_relay *relay)
{
    rfs_observer_detach(&relay->file_observer);
    rfs_table_clear(&relay->files, NULL);
}
