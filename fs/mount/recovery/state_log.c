#include "fs/mount/fuse/request.h"

#include "common/log.h"
#include "fs/client/state.h"
#include "fs/mount/fuse/passthrough.h"

#define HEADER_SIZE 5
/* Enough for any record but a listing's. */
#define USUAL_ROOM (2 * (size_t)PATH_MAX)
#define SLACK RFS_MIB
#define RETRY_US RFS_SECOND

static struct rfs_encoder begin(struct rfs_mount *mount, enum rfs_record_kind kind, size_t extra)
{
    struct rfs_encoder record = rfs_journal_reserve(&mount->state_log.journal, USUAL_ROOM + extra);

    rfs_put_u8(&record, (uint8_t)kind);
    rfs_put_u32(&record, 0);
    return record;
}

static void end(struct rfs_mount *mount, struct rfs_encoder *record)
{
    struct rfs_state_log *state_log = &mount->state_log;

    if (!record->failed) {
        struct rfs_encoder length = { .data = record->data + 1, .size = sizeof(uint32_t) };

        rfs_put_u32(&length, (uint32_t)(record->used - HEADER_SIZE));
    }
    rfs_journal_commit(&state_log->journal, record);
    if (state_log->journal.lost)
        rfs_timer_advance(mount->loop, &state_log->rewrite, rfs_now_us() + RETRY_US);
    else if (state_log->journal.used > state_log->rewrite_at)
        rfs_timer_soon(mount->loop, &state_log->rewrite);
}

static bool is_recorded(const struct rfs_mount *mount, uint64_t mark)
{
    return mark > mount->state_log.stale_mark;
}

static void write_standing(struct rfs_mount *mount, const struct rfs_node *node)
{
    struct rfs_encoder record = begin(mount, RFS_RECORD_STANDING, 0);

    rfs_put_u64(&record, node->id);
    rfs_put_u64(&record, node->lookups);
    rfs_put_u8(&record, node->current);
    end(mount, &record);
}

static void write_file(struct rfs_mount *mount, const struct rfs_file *file)
{
    struct rfs_encoder record = begin(mount, RFS_RECORD_FILE, 0);

    rfs_file_export(file, &record);
    end(mount, &record);
}

static void write_extent(struct rfs_mount *mount, const struct rfs_extent *extent)
{
    struct rfs_encoder record = begin(mount, RFS_RECORD_EXTENT, 0);

    rfs_extent_export(extent, &record);
    end(mount, &record);
}

static void write_contents(struct rfs_mount *mount, const struct rfs_file *file)
{
    write_file(mount, file);
    for (struct rfs_table_entry *entry = NULL; (entry = rfs_table_walk(&file->extents, entry));) {
        const struct rfs_extent *extent = container_of(entry, struct rfs_extent, entry);

        if (rfs_hash_known(&extent->hash))
            write_extent(mount, extent);
    }
}

static void write_node(struct rfs_mount *mount, struct rfs_node *node)
{
    struct rfs_shared_memory *shared = mount->state.inflight.shared;
    struct rfs_encoder record = begin(mount, RFS_RECORD_NODE, 0);

    node->mark = ++mount->state_log.last_mark;
    shared->last_node_id = rfs_max(shared->last_node_id, node->id);
    rfs_node_export(node, &record);
    end(mount, &record);
    if (node->file)
        write_contents(mount, node->file);
    write_standing(mount, node);
}

/* With its ancestors, from the top down. */
static void include_node(struct rfs_mount *mount, struct rfs_node *node)
{
    while (!is_recorded(mount, node->mark)) {
        struct rfs_node *top = node;

        while (top->parent && !is_recorded(mount, top->parent->mark))
            top = top->parent;
        write_node(mount, top);
    }
}

static void include_listing(struct rfs_mount *mount, struct rfs_listing *listing)
{
    struct rfs_encoder record;

    if (is_recorded(mount, listing->mark))
        return;
    listing->mark = ++mount->state_log.last_mark;
    record = begin(mount, RFS_RECORD_LISTING, listing->byte_count);
    rfs_put_u64(&record, listing->mark);
    rfs_put_bytes(&record, listing->bytes, listing->byte_count);
    rfs_put_text(&record, "");
    rfs_put_u8(&record, 0);
    rfs_put_u64(&record, 0);
    end(mount, &record);
}

static void write_session(struct rfs_mount *mount, const struct rfs_session *session)
{
    struct rfs_encoder record = begin(mount, RFS_RECORD_SESSION, 0);

    rfs_session_export(session, &record);
    end(mount, &record);
}

void rfs_state_log_note_node(void *context, struct rfs_node *node)
{
    struct rfs_mount *mount = context;

    if (mount->state_log.active)
        include_node(mount, node);
}

void rfs_state_log_note_handle(struct rfs_mount *mount, struct rfs_handle *handle)
{
    int backing_id = rfs_passthrough_id(handle);
    struct rfs_encoder record;

    if (!mount->state_log.active)
        return;
    handle->recorded = true;
    if (handle->file)
        include_node(mount, handle->file->node);
    if (handle->file && backing_id)
        write_file(mount, handle->file);
    if (handle->listing)
        include_listing(mount, handle->listing);
    record = begin(mount, RFS_RECORD_HANDLE, 0);
    rfs_put_u64(&record, handle->entry.key);
    rfs_put_u64(&record, handle->file ? handle->file->node->id : 0);
    rfs_put_u64(&record, handle->listing ? handle->listing->mark : 0);
    rfs_put_u32(&record, (uint32_t)backing_id);
    rfs_put_u8(&record, rfs_passthrough_is_resident(handle));
    end(mount, &record);
}

void rfs_state_log_drop_handle(struct rfs_mount *mount, const struct rfs_handle *handle)
{
    struct rfs_encoder record;

    if (!mount->state_log.active || !handle->recorded)
        return;
    record = begin(mount, RFS_RECORD_RELEASE, 0);
    rfs_put_u64(&record, handle->entry.key);
    end(mount, &record);
}

static void note_standing(struct rfs_mount *mount, struct rfs_node *node)
{
    if (!mount->state_log.active)
        return;
    if (is_recorded(mount, node->mark))
        write_standing(mount, node);
    else
        include_node(mount, node);
}

void rfs_state_log_look_up(struct rfs_mount *mount, struct rfs_node *node)
{
    node->lookups++;
    note_standing(mount, node);
}

void rfs_state_log_forget(struct rfs_mount *mount, struct rfs_node *node, uint64_t count)
{
    count = rfs_min(count, node->lookups);
    node->lookups -= count;
    note_standing(mount, node);
    rfs_node_put(node, count);
}

static struct rfs_mount *mount_of(struct rfs_observer *observer)
{
    return container_of(observer, struct rfs_mount, state_log.observer);
}

static void node_disowned(struct rfs_observer *observer, const struct rfs_node *node)
{
    if (is_recorded(mount_of(observer), node->mark))
        write_standing(mount_of(observer), node);
}

static void file_changed(struct rfs_observer *observer, const struct rfs_file *file)
{
    if (is_recorded(mount_of(observer), file->node->mark))
        write_file(mount_of(observer), file);
}

static void extent_fixed(struct rfs_observer *observer, const struct rfs_extent *extent)
{
    if (is_recorded(mount_of(observer), extent->file->node->mark))
        write_extent(mount_of(observer), extent);
}

static void session_joined(struct rfs_observer *observer, const struct rfs_session *session)
{
    write_session(mount_of(observer), session);
}

static void write_everything(struct rfs_mount *mount)
{
    struct rfs_client *client = mount->client;
    struct rfs_table_entry *entry = NULL;

    include_node(mount, rfs_client_root(client));
    for (struct rfs_node *node = NULL; (node = rfs_client_next_node(client, node));) {
        if (node->lookups)
            include_node(mount, node);
    }
    while ((entry = rfs_table_walk(&mount->handles, entry))) {
        struct rfs_handle *handle = container_of(entry, struct rfs_handle, entry);

        if (handle->recorded)
            rfs_state_log_note_handle(mount, handle);
    }
    rfs_resident_record_all(mount->resident);
    for (size_t i = 0; rfs_client_session_at(client, i); i++)
        write_session(mount, rfs_client_session_at(client, i));
}

static void rewrite(struct rfs_timer *timer)
{
    struct rfs_mount *mount = container_of(timer, struct rfs_mount, state_log.rewrite);
    struct rfs_state_log *state_log = &mount->state_log;

    state_log->stale_mark = state_log->last_mark;
    state_log->rewrite_at = SIZE_MAX;
    rfs_journal_begin_rewrite(&state_log->journal);
    write_everything(mount);
    if (!mount->state.inflight.shared->state_log_format)
        mount->state.inflight.shared->state_log_format = RFS_OLDEST_STATE_LOG_FORMAT;
    rfs_journal_end_rewrite(&state_log->journal);
    state_log->rewrite_at = 2 * state_log->journal.used + SLACK;
    if (state_log->journal.lost)
        rfs_log("there is no memory for the ledger, so open files would not outlast a restart");
}

void rfs_state_log_start(struct rfs_mount *mount)
{
    static const struct rfs_observer_ops ops = { .session_joined = session_joined,
                                                 .node_disowned = node_disowned,
                                                 .file_changed = file_changed,
                                                 .extent_fixed = extent_fixed };
    struct rfs_state_log *state_log = &mount->state_log;

    state_log->rewrite.fire = rewrite;
    state_log->active = true;
    rfs_observer_attach(&state_log->observer, mount->client, &ops);
    rewrite(&state_log->rewrite);
}

void rfs_state_log_stop(struct rfs_mount *mount)
{
    mount->state_log.active = false;
    rfs_observer_detach(&mount->state_log.observer);
    rfs_timer_stop(&mount->state_log.rewrite);
}
