/* Reads the state log that an earlier worker left. */
#include "fs/mount/fuse/request.h"

#include "common/log.h"
#include "fs/client/file/file.h"
#include "fs/client/names/listing.h"
#include "fs/mount/fuse/passthrough.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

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
    struct rfs_mount *mount;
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
    return rfs_node_with_id(restorer->mount->client, rfs_get_u64(record));
}

static int restore_node(struct restorer *restorer, struct rfs_decoder *record)
{
    struct rfs_client *client = restorer->mount->client;
    uint64_t id = rfs_get_u64(record);
    struct rfs_node *parent = get_node(restorer, record);
    struct rfs_lookup_result seen;
    struct held *held;

    rfs_get_text(record, seen.name, sizeof(seen.name));
    rfs_get_lookup_result(record, &seen);
    seen.server = rfs_get_hash(record);
    seen.asked_us = rfs_min(rfs_get_u64(record), rfs_now_us());
    if (id == RFS_ROOT_ID && !record->failed) {
        rfs_node_refresh(client->nodes.root, &seen);
        return 0;
    }
    if (record->failed || !parent || rfs_node_with_id(client, id))
        return -EPROTO;
    held = obtain(&restorer->nodes, id);
    if (held)
        held->node = rfs_node_revive(parent, id, &seen);
    return held && held->node ? 0 : -ENOMEM;
}

static int restore_standing(struct restorer *restorer, struct rfs_decoder *record)
{
    struct rfs_node *node = get_node(restorer, record);
    uint64_t lookups = rfs_get_u64(record);

    if (!node)
        return -EPROTO;
    node->references += lookups - node->lookups;
    node->lookups = lookups;
    if (!rfs_get_u8(record) && node->parent)
        rfs_node_disown(node);
    return 0;
}

static int get_file(struct restorer *restorer, struct rfs_decoder *record, struct rfs_file **file)
{
    struct rfs_node *node = get_node(restorer, record);

    if (!node || !S_ISREG(node->attributes.mode))
        return -EPROTO;
    *file = rfs_file_of(node);
    return *file ? 0 : -ENOMEM;
}

static int restore_file(struct restorer *restorer, struct rfs_decoder *record)
{
    struct rfs_file *file;
    int result = get_file(restorer, record, &file);
    size_t count;

    if (result)
        return result;
    file->node->server = rfs_get_hash(record);
    file->node->attributes.version = rfs_get_hash(record);
    file->digest = rfs_get_hash(record);
    file->passed_digest = rfs_get_hash(record);
    count = rfs_min(rfs_get_u8(record), RFS_MAX_REPLICAS);
    free(file->former_copies);
    file->former_copies = count ? calloc(count, sizeof(*file->former_copies)) : NULL;
    file->former_copy_count = file->former_copies ? count : 0;
    for (size_t i = 0; i < file->former_copy_count; i++) {
        file->former_copies[i].server = rfs_get_hash(record);
        file->former_copies[i].version = rfs_get_hash(record);
    }
    if (file->former_copy_count != count)
        return -ENOMEM;
    file->overwritten = record->left && rfs_get_u8(record);
    return 0;
}

static int restore_extent(struct restorer *restorer, struct rfs_decoder *record)
{
    struct rfs_file *file;
    int result = get_file(restorer, record, &file);
    struct rfs_extent *extent;

    if (result)
        return result;
    extent = rfs_file_extent(file, rfs_get_u64(record));
    if (!extent)
        return -ENOMEM;
    extent->hash = rfs_get_hash(record);
    return 0;
}

/* It is good for the names of a stream that has begun; nodes come from a server again. */
static int restore_listing(struct restorer *restorer, struct rfs_decoder *record)
{
    struct held *held = obtain(&restorer->listings, rfs_get_u64(record));
    struct rfs_error error;
    uint64_t cookie;

    if (held && !held->listing)
        held->listing = rfs_listing_create(&(struct rfs_hash){ 0 });
    if (!held || !held->listing)
        return -ENOMEM;
    held->listing->expired = true;
    return rfs_listing_add_page(held->listing, record, &cookie, &error) < 0 ? -error.code : 0;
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

static int restore_session(struct restorer *restorer, struct rfs_decoder *record)
{
    const struct rfs_replicas *replicas = &restorer->mount->client->replicas;
    struct rfs_address_text address;
    struct rfs_secret key;
    struct rfs_hash server;
    uint64_t id;

    rfs_get_text(record, address.text, sizeof(address.text));
    server = rfs_get_hash(record);
    id = rfs_get_u64(record);
    rfs_get_bytes(record, key.bytes, sizeof(key.bytes));
    for (size_t i = 0; i < replicas->count; i++) {
        struct rfs_session *session = &replicas->each[i]->peer.session;

        if (strcmp(rfs_address_text(&session->first_address).text, address.text) == 0)
            rfs_session_inherit(session, id, &key, &server);
    }
    return 0;
}

static int restore_record(struct restorer *restorer, struct rfs_decoder *journal)
{
    static int (*const takers[])(struct restorer *, struct rfs_decoder *) = {
        [RFS_RECORD_NODE] = restore_node,       [RFS_RECORD_STANDING] = restore_standing,
        [RFS_RECORD_FILE] = restore_file,       [RFS_RECORD_EXTENT] = restore_extent,
        [RFS_RECORD_LISTING] = restore_listing, [RFS_RECORD_HANDLE] = restore_handle,
        [RFS_RECORD_RELEASE] = restore_release, [RFS_RECORD_SESSION] = restore_session,
    };
    uint8_t kind = rfs_get_u8(journal);
    uint32_t length = rfs_get_u32(journal);
    struct rfs_decoder record = { .data = journal->data, .left = length };
    int result;

    if (journal->failed || length > journal->left)
        return -EPROTO;
    journal->data += length;
    journal->left -= length;
    result = kind < RFS_COUNT_OF(takers) && takers[kind] ? takers[kind](restorer, &record) : 0;
    return result == 0 && record.failed ? -EPROTO : result;
}

static int reopen(struct rfs_mount *mount, const struct held *held)
{
    struct rfs_handle *handle = rfs_handle_create(mount, held->entry.key);

    if (!handle)
        return -ENOMEM;
    handle->recorded = true;
    if (held->listing)
        handle->listing = rfs_listing_get(held->listing);
    if (!held->node)
        return 0;
    handle->file = rfs_file_open_at_once(held->node);
    return handle->file
               ? rfs_passthrough_restore(mount, handle, held->backing_id, held->is_resident)
               : -ENOMEM;
}

static void free_held(struct rfs_table_entry *entry)
{
    free(container_of(entry, struct held, entry));
}

static void put_held(struct rfs_table_entry *entry)
{
    struct held *held = container_of(entry, struct held, entry);

    if (held->node)
        rfs_node_put(held->node, 1);
    if (held->listing)
        rfs_listing_put(held->listing);
    free(held);
}

static void number_afresh(struct rfs_mount *mount)
{
    struct rfs_client *client = mount->client;
    uint64_t first = (mount->state.inflight.shared->generation - 1) << GENERATION_SHIFT;

    client->nodes.last_id =
        rfs_max(client->nodes.last_id, mount->state.inflight.shared->last_node_id);
    client->last_handle += first;
    for (size_t i = 0; i < client->replicas.count; i++)
        client->replicas.each[i]->peer.session.last_id += first;
}

int rfs_state_log_restore(struct rfs_mount *mount, struct rfs_error *error)
{
    struct rfs_decoder journal = rfs_journal_read(&mount->state_log.journal);
    struct restorer restorer = { .mount = mount };
    struct rfs_table_entry *entry = NULL;
    int result = 0;

    if (mount->state_log.journal.lost)
        rfs_log("the last worker had no memory for its ledger, so the files that are open fail");
    number_afresh(mount);
    while (result == 0 && journal.left)
        result = restore_record(&restorer, &journal);
    while (result == 0 && (entry = rfs_table_walk(&restorer.handles, entry)))
        result = reopen(mount, container_of(entry, struct held, entry));
    if (result == 0) {
        rfs_passthrough_close_unrecorded(mount);
        rfs_resident_adopt(mount->resident);
    }
    rfs_table_clear(&restorer.handles, free_held);
    rfs_table_clear(&restorer.listings, put_held);
    rfs_table_clear(&restorer.nodes, put_held);
    return result ? rfs_fail_errno(error, RFS_INTERNAL, -result,
                                   "cannot restore what the last worker had open")
                  : 0;
}
