/* Reads the state log that an earlier worker left. */
#include "fs/mount/recovery/state_log.h"

#include "common/log.h"
#include "fs/client/names/listing.h"
#include "fs/client/state.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

/* Each worker numbers its requests and handles on the servers above all those of earlier ones. */
#define GENERATION_SHIFT 40

/* A node, a listing or a handle, held until the last record has said whether it is alive. */
struct held {
    struct rfs_table_entry entry;
    struct rfs_node *node;
    struct rfs_listing *listing;
    int backing_id;
    bool is_resident;
};

struct restorer {
    struct rfs_state_log *log;
    struct rfs_table nodes;
    struct rfs_table listings;
    struct rfs_table handles;
};

static struct held *find(const struct rfs_table *table, uint64_t key)
{
    return RFS_TABLE_FIND(table, key, struct held, entry);
}

static struct held *obtain(struct rfs_table *table, uint64_t key)
{
    struct held *held = find(table, key);

    if (held)
        return held;
    held = calloc(1, sizeof(*held));
    if (held)
        rfs_table_insert(table, &held->entry, key);
    return held;
}

static struct rfs_node *get_node(struct restorer *restorer, struct rfs_decoder *record)
{
    return rfs_node_with_id(restorer->log->client, rfs_get_u64(record));
}

static int restore_node(struct restorer *restorer, struct rfs_decoder *record)
{
    struct rfs_node *node;
    struct held *held;
    int result = rfs_node_import(restorer->log->client, record, &node);

    if (result)
        return result;
    held = obtain(&restorer->nodes, node->id);
    if (!held) {
        rfs_node_put(node, 1);
        return -ENOMEM;
    }
    held->node = node;
    return 0;
}

static int restore_lookups(struct restorer *restorer, struct rfs_decoder *record)
{
    struct rfs_node *node = get_node(restorer, record);
    uint64_t lookups = rfs_get_u64(record);

    if (!node)
        return -EPROTO;
    rfs_node_get_many(node, lookups);
    rfs_node_put(node, node->lookups);
    node->lookups = lookups;
    if (!rfs_get_u8(record) && node->parent)
        rfs_node_disown(node);
    return 0;
}

/* NULL without memory. */
static struct rfs_listing *obtain_listing(struct restorer *restorer, uint64_t number)
{
    struct held *held = obtain(&restorer->listings, number);

    if (held && !held->listing)
        held->listing = rfs_client_create_listing(restorer->log->client);
    return held ? held->listing : NULL;
}

static int restore_listing(struct restorer *restorer, struct rfs_decoder *record)
{
    struct rfs_listing *listing = obtain_listing(restorer, rfs_get_u64(record));
    struct rfs_error error;
    uint64_t cookie = 0;

    if (!listing)
        return -ENOMEM;
    if (rfs_listing_add_page(listing, record, &cookie, &error) < 0)
        return -error.code;
    listing->partial = cookie;
    return 0;
}

static int restore_ranges(struct restorer *restorer, struct rfs_decoder *record)
{
    struct rfs_listing *listing = obtain_listing(restorer, rfs_get_u64(record));
    struct rfs_error error;
    uint64_t number;

    if (!listing)
        return -ENOMEM;
    listing->partial = rfs_get_u8(record);
    while ((number = rfs_get_u64(record))) {
        const struct held *from = find(&restorer->listings, number);
        size_t first = rfs_get_u32(record);
        size_t count = rfs_get_u32(record);

        if (!from || from->listing == listing || first + count > from->listing->count)
            return -EPROTO;
        if (rfs_listing_add_range(listing, from->listing, first, count, &error))
            return -error.code;
    }
    return 0;
}

static int restore_handle(struct restorer *restorer, struct rfs_decoder *record)
{
    struct held *handle = obtain(&restorer->handles, rfs_get_u64(record));
    const struct held *listing;

    if (!handle)
        return -ENOMEM;
    handle->node = get_node(restorer, record);
    listing = find(&restorer->listings, rfs_get_u64(record));
    handle->listing = listing ? listing->listing : NULL;
    handle->backing_id = (int)rfs_get_u32(record);
    handle->is_resident = record->left && rfs_get_u8(record);
    return 0;
}

static int restore_release(struct restorer *restorer, struct rfs_decoder *record)
{
    struct held *handle = find(&restorer->handles, rfs_get_u64(record));

    if (handle)
        rfs_table_remove(&restorer->handles, &handle->entry);
    free(handle);
    return 0;
}

static int restore_kind(struct restorer *restorer, uint8_t kind, struct rfs_decoder *record)
{
    switch (kind) {
    case RFS_RECORD_NODE:
        return restore_node(restorer, record);
    case RFS_RECORD_LOOKUPS:
        return restore_lookups(restorer, record);
    case RFS_RECORD_FILE:
        return rfs_file_import(restorer->log->client, record);
    case RFS_RECORD_EXTENT:
        return rfs_extent_import(restorer->log->client, record);
    case RFS_RECORD_LISTING:
        return restore_listing(restorer, record);
    case RFS_RECORD_RANGES:
        return restore_ranges(restorer, record);
    case RFS_RECORD_HANDLE:
        return restore_handle(restorer, record);
    case RFS_RECORD_RELEASE:
        return restore_release(restorer, record);
    case RFS_RECORD_SESSION:
        return rfs_session_import(restorer->log->client, record);
    case RFS_RECORD_SERVER_DISK:
        return rfs_server_disk_import(restorer->log->client, record);
    case RFS_RECORD_DIRECTORY:
        return rfs_directory_import(restorer->log->client, record);
    case RFS_RECORD_CORRECTION:
        return rfs_correction_import(restorer->log->client, record);
    default:
        return 0; /* a later release's record, which this one may skip */
    }
}

static int restore_record(struct restorer *restorer, struct rfs_decoder *buffer)
{
    uint8_t kind = rfs_get_u8(buffer);
    uint32_t length = rfs_get_u32(buffer);
    struct rfs_decoder record = { .data = buffer->data, .left = length };
    int result;

    if (buffer->failed || length > buffer->left)
        return -EPROTO;
    buffer->data += length;
    buffer->left -= length;
    result = restore_kind(restorer, kind, &record);
    return result == 0 && record.failed ? -EPROTO : result;
}

static int reopen(struct rfs_state_log *log, const struct held *held)
{
    const struct rfs_handle_record handle = { .number = held->entry.key,
                                              .node = held->node,
                                              .listing = held->listing,
                                              .backing_id = held->backing_id,
                                              .is_resident = held->is_resident };

    return log->ops->reopen(log, &handle);
}

static void free_held(struct rfs_table_entry *entry)
{
    free(container_of(entry, struct held, entry));
}

static void put_held(struct rfs_table_entry *entry)
{
    struct held *held = container_of(entry, struct held, entry);

    /* Whether a loader is following a symlink is not recorded. */
    if (held->node && held->node->target && held->node->lookups && held->node->current)
        rfs_node_follow(held->node);
    if (held->node)
        rfs_node_put(held->node, 1);
    if (held->listing)
        rfs_listing_put(held->listing);
    free(held);
}

int rfs_state_log_restore(struct rfs_state_log *log, struct rfs_error *error)
{
    struct rfs_decoder buffer = rfs_log_buffer_read(&log->buffer);
    const struct rfs_shared_memory *shared = log->shared;
    struct restorer restorer = { .log = log };
    struct rfs_table_entry *entry = NULL;
    struct timespec now;
    int result = 0;

    assert(!log->active && shared->generation > 0);
    if (log->buffer.lost)
        rfs_log("the last worker had no memory for its ledger, so the files that are open fail");
    /* Before Linux 6.9 a node's id can be kept in a file handle, and shown to a later mount. Ids
     * that start from the time are not used twice. */
    clock_gettime(CLOCK_REALTIME, &now);
    rfs_client_renumber(log->client,
                        rfs_max(shared->last_node_id,
                                (uint64_t)now.tv_sec * RFS_SECOND + (uint64_t)now.tv_nsec / 1000),
                        (shared->generation - 1) << GENERATION_SHIFT);
    while (result == 0 && buffer.left)
        result = restore_record(&restorer, &buffer);
    while (result == 0 && (entry = rfs_table_walk(&restorer.handles, entry)))
        result = reopen(log, container_of(entry, struct held, entry));
    if (result == 0)
        log->ops->restored(log);
    rfs_table_clear(&restorer.handles, free_held);
    rfs_table_clear(&restorer.listings, put_held);
    rfs_table_clear(&restorer.nodes, put_held);
    return result ? rfs_fail_errno(error, RFS_INTERNAL, -result,
                                   "cannot restore what the last worker had open")
                  : 0;
}
