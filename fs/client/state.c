#include "fs/client/state.h"

#include "fs/client/core/context.h"
#include "fs/client/file/source.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

void rfs_node_export(const struct rfs_node *node, struct rfs_encoder *record)
{
    rfs_put_u64(record, node->id);
    rfs_put_u64(record, node->parent ? node->parent->id : 0);
    rfs_put_text(record, node->name);
    rfs_put_attributes(record, &node->attributes, node->target ? node->target : "");
    rfs_put_hash(record, &node->server);
    rfs_put_u64(record, node->checked_us);
}

int rfs_node_import(struct rfs_client *client, struct rfs_decoder *record, struct rfs_node **out)
{
    uint64_t id = rfs_get_u64(record);
    struct rfs_node *parent = rfs_node_with_id(client, rfs_get_u64(record));
    struct rfs_lookup_result seen;

    rfs_get_text(record, seen.name, sizeof(seen.name));
    rfs_get_lookup_result(record, &seen);
    seen.server = rfs_get_hash(record);
    seen.asked_us = rfs_min(rfs_get_u64(record), rfs_now_us());
    if (id == RFS_ROOT_ID && !record->failed) {
        rfs_node_refresh(client->nodes->root, &seen);
        *out = rfs_node_get(client->nodes->root);
        return 0;
    }
    if (record->failed || !parent || rfs_node_with_id(client, id))
        return -EPROTO;
    *out = rfs_node_revive(parent, id, &seen);
    return *out ? 0 : -ENOMEM;
}

void rfs_file_export(const struct rfs_file *file, struct rfs_encoder *record)
{
    struct rfs_file_copy copies[RFS_MAX_REPLICAS];
    size_t count = rfs_file_list_copies(file, copies);

    rfs_put_u64(record, file->node->id);
    rfs_put_hash(record, &file->node->server);
    rfs_put_hash(record, &file->node->attributes.version);
    rfs_put_hash(record, &file->digest);
    rfs_put_hash(record, &file->passed_digest);
    rfs_put_u8(record, (uint8_t)count);
    for (size_t i = 0; i < count; i++) {
        rfs_put_hash(record, &copies[i].server);
        rfs_put_hash(record, &copies[i].version);
    }
    rfs_put_u8(record, file->overwritten);
}

static int decode_file(struct rfs_client *client, struct rfs_decoder *record,
                       struct rfs_file **file)
{
    struct rfs_node *node = rfs_node_with_id(client, rfs_get_u64(record));

    if (!node || !S_ISREG(node->attributes.mode))
        return -EPROTO;
    *file = rfs_file_of(node);
    return *file ? 0 : -ENOMEM;
}

int rfs_file_import(struct rfs_client *client, struct rfs_decoder *record)
{
    struct rfs_file *file;
    int result = decode_file(client, record, &file);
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

void rfs_extent_export(const struct rfs_extent *extent, struct rfs_encoder *record)
{
    rfs_put_u64(record, extent->file->node->id);
    rfs_put_u64(record, extent->entry.key);
    rfs_put_hash(record, &extent->hash);
}

int rfs_extent_import(struct rfs_client *client, struct rfs_decoder *record)
{
    struct rfs_file *file;
    int result = decode_file(client, record, &file);
    struct rfs_extent *extent;

    if (result)
        return result;
    extent = rfs_file_extent(file, rfs_get_u64(record));
    if (!extent)
        return -ENOMEM;
    extent->hash = rfs_get_hash(record);
    return 0;
}

void rfs_session_export(const struct rfs_session *session, struct rfs_encoder *record)
{
    rfs_put_text(record, rfs_address_text(&session->first_address).text);
    rfs_put_hash(record, &session->server_identity);
    rfs_put_u64(record, session->id);
    rfs_put_bytes(record, session->key.bytes, sizeof(session->key.bytes));
}

int rfs_session_import(struct rfs_client *client, struct rfs_decoder *record)
{
    const struct rfs_replicas *replicas = client->replicas;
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

struct rfs_node *rfs_client_next_node(struct rfs_client *client, struct rfs_node *previous)
{
    struct rfs_table_entry *next =
        rfs_table_walk(&client->nodes->by_id, previous ? &previous->by_id : NULL);

    return next ? container_of(next, struct rfs_node, by_id) : NULL;
}

const struct rfs_session *rfs_client_session_at(const struct rfs_client *client, size_t index)
{
    return index < client->replicas->count ? &client->replicas->each[index]->peer.session : NULL;
}

void rfs_client_renumber(struct rfs_client *client, uint64_t last_node_id, uint64_t offset)
{
    client->nodes->last_id = rfs_max(client->nodes->last_id, last_node_id);
    client->sources->last_handle += offset;
    for (size_t i = 0; i < client->replicas->count; i++)
        client->replicas->each[i]->peer.session.last_id += offset;
}
