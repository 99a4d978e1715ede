#include "fs/mount/recovery/state_log.h"

#include "common/log.h"
#include "fs/client/replica/replica.h"
#include "fs/client/state.h"

#include <assert.h>
#include <string.h>

#define HEADER_SIZE 5
/* Enough for any record but a listing's or a directory's. */
#define RECORD_ROOM (2 * (size_t)PATH_MAX)
#define SLACK RFS_MIB
/* The wait for memory, or for more streams and inodes to end, so that one rewrite serves them all.
 */
#define REWRITE_DELAY_US RFS_SECOND
/* A smaller listing is always recorded whole, which every release can read. */
#define LARGE_LISTING RFS_MIB
#define RANGE_SIZE 16
/* About what the records of a node take beside its name, and those of an extent. */
#define NODE_SIZE 150
#define EXTENT_SIZE 37

static bool is_half_dead(const struct rfs_state_log *log, size_t live_bytes)
{
    return !log->buffer.rewriting && log->buffer.used > 2 * live_bytes + SLACK;
}

static void plan_rewrite(struct rfs_state_log *log)
{
    if (!log->buffer.lost && is_half_dead(log, log->peak_live_bytes))
        rfs_timer_soon(log->loop, &log->rewrite);
    else if (log->buffer.lost || is_half_dead(log, log->live_bytes))
        rfs_timer_advance(log->loop, &log->rewrite, rfs_now_us() + REWRITE_DELAY_US);
}

/* Call before the records are written, so that they start no rewrite. */
static void count_as_live(struct rfs_state_log *log, size_t bytes)
{
    log->live_bytes += bytes;
    log->peak_live_bytes = rfs_max(log->peak_live_bytes, log->live_bytes);
}

static void count_as_dead(struct rfs_state_log *log, size_t bytes)
{
    log->live_bytes -= rfs_min(bytes, log->live_bytes);
    plan_rewrite(log);
}

static size_t size_of_node(const struct rfs_node *node)
{
    return NODE_SIZE + strlen(node->name) +
           (node->file ? node->file->fixed_extents * EXTENT_SIZE : 0);
}

static struct rfs_encoder begin(struct rfs_state_log *log, enum rfs_record_kind kind, size_t extra)
{
    struct rfs_encoder record = rfs_log_buffer_reserve(&log->buffer, RECORD_ROOM + extra);

    assert(log->active && rfs_loop_is_current(log->loop));
    rfs_put_u8(&record, (uint8_t)kind);
    rfs_put_u32(&record, 0);
    return record;
}

static void end(struct rfs_state_log *log, struct rfs_encoder *record)
{
    if (!record->failed) {
        struct rfs_encoder length = { .data = record->data + 1, .size = sizeof(uint32_t) };

        rfs_put_u32(&length, (uint32_t)(record->used - HEADER_SIZE));
    }
    rfs_log_buffer_commit(&log->buffer, record);
    plan_rewrite(log);
}

static bool is_recorded(const struct rfs_state_log *log, uint64_t mark)
{
    return mark > log->stale_mark;
}

static void write_lookups(struct rfs_state_log *log, const struct rfs_node *node)
{
    struct rfs_encoder record = begin(log, RFS_RECORD_LOOKUPS, 0);

    rfs_put_u64(&record, node->id);
    rfs_put_u64(&record, node->lookups);
    rfs_put_u8(&record, node->current);
    end(log, &record);
}

static void write_file(struct rfs_state_log *log, const struct rfs_file *file)
{
    struct rfs_encoder record = begin(log, RFS_RECORD_FILE, 0);

    rfs_file_export(file, &record);
    end(log, &record);
}

static void write_extent(struct rfs_state_log *log, const struct rfs_extent *extent)
{
    struct rfs_encoder record = begin(log, RFS_RECORD_EXTENT, 0);

    rfs_extent_export(extent, &record);
    end(log, &record);
}

static void write_contents(struct rfs_state_log *log, const struct rfs_file *file)
{
    write_file(log, file);
    for (struct rfs_table_entry *entry = NULL; (entry = rfs_table_walk(&file->extents, entry));) {
        const struct rfs_extent *extent = container_of(entry, struct rfs_extent, entry);

        if (rfs_hash_known(&extent->hash))
            write_extent(log, extent);
    }
}

static void write_directory(struct rfs_state_log *log, const struct rfs_node *directory)
{
    struct rfs_encoder record =
        begin(log, RFS_RECORD_DIRECTORY, rfs_directory_export_size(directory));

    rfs_directory_export(directory, &record);
    end(log, &record);
}

static void write_node(struct rfs_state_log *log, struct rfs_node *node)
{
    struct rfs_encoder record = begin(log, RFS_RECORD_NODE, 0);

    node->mark = ++log->last_mark;
    count_as_live(log, size_of_node(node));
    log->shared->last_node_id = rfs_max(log->shared->last_node_id, node->id);
    rfs_node_export(node, &record);
    end(log, &record);
    if (node->file)
        write_contents(log, node->file);
    if (node->directory)
        write_directory(log, node);
    write_lookups(log, node);
}

/* Records a node that is not yet in the buffer, after any such ancestors. */
static void include_node(struct rfs_state_log *log, struct rfs_node *node)
{
    while (!is_recorded(log, node->mark)) {
        struct rfs_node *top = node;

        while (top->parent && !is_recorded(log, top->parent->mark))
            top = top->parent;
        write_node(log, top);
    }
}

static bool needs_writing(const struct rfs_state_log *log, const struct rfs_listing *listing,
                          const struct rfs_listing_block *block)
{
    return listing->byte_count < LARGE_LISTING || !is_recorded(log, block->mark);
}

/* Records the blocks that the buffer lacks as a listing. Returns how many entries they have. */
static size_t write_new_blocks(struct rfs_state_log *log, struct rfs_listing *listing)
{
    struct rfs_encoder record;
    size_t size = 0;
    size_t count = 0;

    for (size_t i = 0; i < listing->part_count; i++) {
        const struct rfs_listing_block *block = listing->parts[i].block;

        size += needs_writing(log, listing, block) ? block->byte_count : 0;
    }
    listing->mark = ++log->last_mark;
    listing->marked_bytes = size;
    count_as_live(log, size);
    record = begin(log, RFS_RECORD_LISTING, size);
    rfs_put_u64(&record, listing->mark);
    for (size_t i = 0; i < listing->part_count; i++) {
        struct rfs_listing_block *block = listing->parts[i].block;

        if (!needs_writing(log, listing, block))
            continue;
        block->mark = listing->mark;
        block->marked_index = count;
        count += block->count;
        rfs_put_bytes(&record, block->bytes, block->byte_count);
    }
    rfs_listing_export_end(listing, &record);
    end(log, &record);
    return count;
}

static void write_ranges(struct rfs_state_log *log, struct rfs_listing *listing)
{
    struct rfs_encoder record = begin(log, RFS_RECORD_RANGES, listing->part_count * RANGE_SIZE);

    listing->mark = ++log->last_mark;
    listing->marked_bytes += listing->part_count * RANGE_SIZE;
    count_as_live(log, listing->part_count * RANGE_SIZE);
    rfs_put_u64(&record, listing->mark);
    rfs_put_u8(&record, listing->partial);
    for (size_t i = 0; i < listing->part_count; i++) {
        const struct rfs_listing_block *block = listing->parts[i].block;

        rfs_put_u64(&record, block->mark);
        rfs_put_u32(&record, (uint32_t)block->marked_index);
        rfs_put_u32(&record, (uint32_t)block->count);
    }
    rfs_put_u64(&record, 0);
    end(log, &record);
}

static void include_listing(struct rfs_state_log *log, struct rfs_listing *listing)
{
    if (is_recorded(log, listing->mark)) {
        if (listing->marked_users++ == 0)
            count_as_live(log, listing->marked_bytes);
        return;
    }
    listing->marked_users = 1;
    if (write_new_blocks(log, listing) < listing->count)
        write_ranges(log, listing);
}

/* Other listings may still need its blocks. The rewrite then finds them to be live after all. */
void rfs_state_log_drop_listing(struct rfs_state_log *log, struct rfs_listing *listing)
{
    if (!log->active || !is_recorded(log, listing->mark))
        return;
    assert(listing->marked_users > 0);
    if (--listing->marked_users == 0)
        count_as_dead(log, listing->marked_bytes);
}

static void write_session(struct rfs_state_log *log, const struct rfs_session *session)
{
    struct rfs_encoder record = begin(log, RFS_RECORD_SESSION, 0);

    rfs_session_export(session, &record);
    end(log, &record);
}

void rfs_state_log_note_node(void *context, struct rfs_node *node)
{
    struct rfs_state_log *log = context;

    if (log->active)
        include_node(log, node);
}

bool rfs_state_log_note_handle(struct rfs_state_log *log, const struct rfs_handle_record *handle)
{
    struct rfs_encoder record;

    assert(!handle->node || handle->node->file);
    if (!log->active)
        return false;
    if (handle->node)
        include_node(log, handle->node);
    if (handle->node && handle->backing_id)
        write_file(log, handle->node->file);
    if (handle->listing)
        include_listing(log, handle->listing);
    record = begin(log, RFS_RECORD_HANDLE, 0);
    rfs_put_u64(&record, handle->number);
    rfs_put_u64(&record, handle->node ? handle->node->id : 0);
    rfs_put_u64(&record, handle->listing ? handle->listing->mark : 0);
    rfs_put_u32(&record, (uint32_t)handle->backing_id);
    rfs_put_u8(&record, handle->is_resident);
    end(log, &record);
    return true;
}

void rfs_state_log_drop_handle(struct rfs_state_log *log, uint64_t number)
{
    struct rfs_encoder record;

    if (!log->active)
        return;
    record = begin(log, RFS_RECORD_RELEASE, 0);
    rfs_put_u64(&record, number);
    end(log, &record);
}

static void note_lookups(struct rfs_state_log *log, struct rfs_node *node)
{
    if (!log->active)
        return;
    if (is_recorded(log, node->mark))
        write_lookups(log, node);
    else
        include_node(log, node);
}

void rfs_state_log_look_up(struct rfs_state_log *log, struct rfs_node *node)
{
    node->lookups++;
    note_lookups(log, node);
}

void rfs_state_log_forget(struct rfs_state_log *log, struct rfs_node *node, uint64_t count)
{
    count = rfs_min(count, node->lookups);
    node->lookups -= count;
    note_lookups(log, node);
    rfs_node_put(node, count);
}

static struct rfs_state_log *log_of(struct rfs_observer *observer)
{
    return container_of(observer, struct rfs_state_log, observer);
}

static void node_disowned(struct rfs_observer *observer, const struct rfs_node *node)
{
    if (is_recorded(log_of(observer), node->mark))
        write_lookups(log_of(observer), node);
}

/* Otherwise a replay would bring the node back beside the next one of its name. */
static void node_destroyed(struct rfs_observer *observer, struct rfs_node *node)
{
    node_disowned(observer, node);
    if (is_recorded(log_of(observer), node->mark))
        count_as_dead(log_of(observer), size_of_node(node));
}

/* This event comes before the log hears of the node's end, when the node no longer has the file. */
static void file_destroyed(struct rfs_observer *observer, struct rfs_file *file)
{
    if (is_recorded(log_of(observer), file->node->mark))
        count_as_dead(log_of(observer), file->fixed_extents * EXTENT_SIZE);
}

static void directory_changed(struct rfs_observer *observer, const struct rfs_node *directory)
{
    if (is_recorded(log_of(observer), directory->mark))
        write_directory(log_of(observer), directory);
}

static void file_changed(struct rfs_observer *observer, const struct rfs_file *file)
{
    if (is_recorded(log_of(observer), file->node->mark))
        write_file(log_of(observer), file);
}

static void extent_fixed(struct rfs_observer *observer, const struct rfs_extent *extent)
{
    if (!is_recorded(log_of(observer), extent->file->node->mark))
        return;
    count_as_live(log_of(observer), EXTENT_SIZE);
    write_extent(log_of(observer), extent);
}

static void session_joined(struct rfs_observer *observer, const struct rfs_session *session)
{
    write_session(log_of(observer), session);
}

static void drain_changed(struct rfs_observer *observer, const struct rfs_replica *replica)
{
    write_session(log_of(observer), &replica->peer.session);
}

static void server_disk_changed(struct rfs_observer *observer, const struct rfs_session *session)
{
    struct rfs_encoder record = begin(log_of(observer), RFS_RECORD_SERVER_DISK, 0);

    rfs_server_disk_export(session, &record);
    end(log_of(observer), &record);
}

static void saved_name_corrected(struct rfs_observer *observer, uint64_t key, uint8_t flags)
{
    struct rfs_encoder record = begin(log_of(observer), RFS_RECORD_CORRECTION, 0);

    rfs_correction_export(key, flags, &record);
    end(log_of(observer), &record);
}

static void write_everything(struct rfs_state_log *log)
{
    struct rfs_client *client = log->client;

    include_node(log, rfs_client_root(client));
    for (struct rfs_node *node = NULL; (node = rfs_client_next_node(client, node));) {
        if (node->lookups || rfs_node_is_retained(node))
            include_node(log, node);
    }
    log->ops->rewriting(log);
    rfs_client_repeat_corrections(client, &log->observer);
    for (size_t i = 0; rfs_client_session_at(client, i); i++) {
        write_session(log, rfs_client_session_at(client, i));
        server_disk_changed(&log->observer, rfs_client_session_at(client, i));
    }
}

static void rewrite(struct rfs_timer *timer)
{
    struct rfs_state_log *log = container_of(timer, struct rfs_state_log, rewrite);

    log->stale_mark = log->last_mark;
    rfs_log_buffer_begin_rewrite(&log->buffer);
    write_everything(log);
    if (!log->shared->state_log_format)
        log->shared->state_log_format = RFS_OLDEST_STATE_LOG_FORMAT;
    rfs_log_buffer_end_rewrite(&log->buffer);
    log->live_bytes = log->peak_live_bytes = log->buffer.used;
    if (log->buffer.lost)
        rfs_log("there is no memory for the ledger, so open files would not outlast a restart");
}

int rfs_state_log_open(struct rfs_state_log *log, struct rfs_mount_state *state)
{
    assert(rfs_mount_state_is_held(state) && !log->shared);
    log->shared = state->inflight.shared;
    return rfs_log_buffer_open(&log->buffer, &state->fds[RFS_FD_LOG_BUFFERS],
                               &log->shared->log_head);
}

void rfs_state_log_start(struct rfs_state_log *log)
{
    static const struct rfs_observer_ops ops = { .session_joined = session_joined,
                                                 .drain_changed = drain_changed,
                                                 .server_disk_changed = server_disk_changed,
                                                 .node_disowned = node_disowned,
                                                 .node_destroyed = node_destroyed,
                                                 .directory_changed = directory_changed,
                                                 .saved_name_corrected = saved_name_corrected,
                                                 .file_destroyed = file_destroyed,
                                                 .file_changed = file_changed,
                                                 .extent_fixed = extent_fixed };

    assert(log->shared && !log->active);
    log->rewrite.fire = rewrite;
    log->active = true;
    rfs_observer_attach(&log->observer, log->client, &ops);
    rewrite(&log->rewrite);
}

void rfs_state_log_close(struct rfs_state_log *log)
{
    log->active = false;
    rfs_observer_detach(&log->observer);
    rfs_timer_stop(&log->rewrite);
    rfs_log_buffer_close(&log->buffer);
}
