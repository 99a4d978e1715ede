/* Judges what the client gives its readers, and what it does with its buffers. */
#include "fs/client/core/context.h"
#include "fs/client/file/source.h"
#include "fs/client/io/fetch.h"
#include "fs/client/lag/findings.h"
#include "tests/simulation/client/world.h"

#include <errno.h>
#include <string.h>

enum { EDITION_SHIFT = 8 };

uint64_t oracle_stamp(unsigned file, uint64_t extent, uint8_t edition)
{
    return world.seed << 32 | file << 24 | extent << 16 | (uint64_t)edition << EDITION_SHIFT;
}

struct history *oracle_history_of(const struct rfs_node *node)
{
    REQUIRE(node->id < MAX_NODES);
    return &world.histories[node->id];
}

/* No client can tell a silent overwrite from the version, unless it has read that extent before. */
static bool belongs_to(const struct copy *copy, uint64_t extent, uint8_t edition)
{
    return edition == copy->editions[extent] || edition == SILENT_EDITION;
}

void oracle_note_node(const struct rfs_node *node)
{
    if (!oracle_history_of(node)->origin || !node->file)
        oracle_history_of(node)->origin = store_copy_with(&node->attributes.version);
    oracle_history_of(node)->found_elsewhere |= rfs_hash_known(&node->named.server);
}

static void origin_changed(struct rfs_observer *observer, struct rfs_file *file)
{
    struct history *history = oracle_history_of(file->node);

    (void)observer;
    history->origin = store_copy_with(&file->node->attributes.version);
    for (uint64_t i = 0; i < MAX_EXTENTS; i++)
        REQUIRE(!history->editions[i] || belongs_to(history->origin, i, history->editions[i]));
    REQUIRE(!history->origin->has_writer || history->origin->server->released);
    if (history->digested)
        REQUIRE(memcmp(history->digested->editions, history->origin->editions, MAX_EXTENTS) == 0);
    world.counts[DIGEST_KEPT] += history->digested != NULL;
    world.counts[FAILOVER]++;
}

/* From its first open on, a node gets another version only by a failover. */
static void file_opened(struct rfs_observer *observer, struct rfs_file *file)
{
    struct history *history = oracle_history_of(file->node);
    const struct copy *origin = store_copy_with(&file->node->attributes.version);

    (void)observer;
    REQUIRE(!history->opened || history->origin == origin);
    history->opened = true;
    history->origin = origin;
}

static void digest_learned(struct rfs_observer *observer, struct rfs_file *file)
{
    struct history *history = oracle_history_of(file->node);

    (void)observer;
    history->digested = history->origin;
}

void oracle_start(void)
{
    static const struct rfs_observer_ops ops = { .origin_changed = origin_changed,
                                                 .file_opened = file_opened,
                                                 .digest_learned = digest_learned };

    rfs_observer_attach(&world.observer, world.client, &ops);
}

static void check_block(struct history *history, uint64_t offset, const char *data)
{
    uint64_t extent = offset / RFS_EXTENT_SIZE;
    uint64_t block = offset % RFS_EXTENT_SIZE / RFS_BLOCK_SIZE;
    uint64_t stamp;
    uint8_t edition;

    memcpy(&stamp, data, sizeof(stamp));
    edition = (uint8_t)(stamp >> EDITION_SHIFT);
    REQUIRE(stamp == oracle_stamp(history->origin->name, extent, edition) + block);
    REQUIRE(belongs_to(history->origin, extent, edition));
    REQUIRE(!history->editions[extent] || history->editions[extent] == edition);
    history->editions[extent] = edition;
}

void oracle_check_bytes(const struct rfs_read *read)
{
    struct history *history = oracle_history_of(read->file->node);
    uint64_t offset = read->offset;

    for (int i = 0; i < read->part_count; i++) {
        for (size_t at = 0; at < read->data[i].iov_len; at += RFS_BLOCK_SIZE)
            check_block(history, offset + at, (const char *)read->data[i].iov_base + at);
        offset += read->data[i].iov_len;
    }
    REQUIRE(read->length > 0 && offset == read->offset + read->length);
    REQUIRE(offset % RFS_BLOCK_SIZE == 0 || offset == history->origin->size);
}

/* After a silent overwrite, copies with equal digests differ, and the client may give up either. */
static bool stayed_healthy(const struct copy *copy)
{
    return copy && copy->server->spared && !copy->changed &&
           !world.silently_overwritten[copy->name];
}

void oracle_note_read(struct reader *reader)
{
    reader->spared_copy = NULL;
    RFS_LIST_EACH (&reader->read.file->sources, source, struct rfs_source, in_file) {
        const struct copy *copy = store_copy_with(&source->attributes.version);

        if (source->state == RFS_SOURCE_OPEN && rfs_source_proven(source) && stayed_healthy(copy))
            reader->spared_copy = copy;
    }
}

void oracle_check_look_up_error(int result)
{
    REQUIRE(result == -EIO);
    for (size_t i = 0; i < world.server_count; i++)
        REQUIRE(!world.servers[i].spared);
}

void oracle_check_error(const struct reader *reader, int result)
{
    const struct copy *origin = oracle_history_of(reader->node)->origin;

    REQUIRE(result == -EIO || result == -ESTALE);
    /* The name has led to another replica's copy, which could not be proven equal. */
    if (result == -ESTALE && reader->state == OPENING &&
        oracle_history_of(reader->node)->found_elsewhere)
        return;
    REQUIRE(!stayed_healthy(origin));
    REQUIRE(!stayed_healthy(reader->spared_copy));
    /* An open is also stale if the origin is away and a replica has another version. */
    if (result == -ESTALE && reader->state == READING)
        REQUIRE(origin->changed || world.silently_overwritten[origin->name]);
}

static const struct rfs_buffer *buffer_at(const char *data)
{
    const struct rfs_table *nodes = &world.client->nodes->by_id;

    for (size_t i = 0; i < world.reader_count; i++) {
        if (world.readers[i].memory == data)
            return &world.readers[i].borrowed;
    }
    for (struct rfs_table_entry *entry = NULL; (entry = rfs_table_walk(nodes, entry));) {
        const struct rfs_file *file = container_of(entry, struct rfs_node, by_id)->file;

        for (uint64_t i = 0; file && i < MAX_EXTENTS; i++) {
            const struct rfs_extent *extent =
                RFS_TABLE_FIND(&file->extents, i, struct rfs_extent, entry);

            if (extent && extent->buffer && extent->buffer->data == data)
                return extent->buffer;
        }
    }
    return NULL;
}

const struct rfs_buffer *oracle_target_of(const struct rfs_transfer *transfer)
{
    const struct rfs_buffer *buffer = buffer_at(transfer->buffer);

    REQUIRE(buffer && buffer->pins > 0);
    REQUIRE(!(transfer->blocks & (buffer->valid | ~buffer->coming)));
    return buffer;
}

void oracle_require_nothing_held(void)
{
    const struct rfs_client *client = world.client;

    REQUIRE(client->fetches->count == 0);
    REQUIRE(client->buffers->pinned == 0);
    REQUIRE(client->sources->by_handle.count == 0);
    for (size_t i = 0; i < client->replicas->count; i++)
        REQUIRE(client->replicas->each[i]->leases.count == 0);
    for (size_t i = 0; i < world.server_count; i++) {
        REQUIRE(world.servers[i].left || world.servers[i].peer->session.calls.count == 0);
        server_require_nothing_held(&world.servers[i]);
    }
}

void oracle_require_no_nodes(void)
{
    const struct rfs_table *nodes = &world.client->nodes->by_id;

    /* The root stays, and so does the path to a directory in which a replica was found to lag. */
    for (struct rfs_table_entry *entry = NULL; (entry = rfs_table_walk(nodes, entry));) {
        const struct rfs_node *node = container_of(entry, struct rfs_node, by_id);

        REQUIRE(node->directory);
        REQUIRE(!node->parent || !rfs_list_empty(&node->directory->children) ||
                rfs_lag_record_of(node));
    }
}
