#include "fs/client/state.h"

#include "fs/client/core/context.h"
#include "fs/client/file/source.h"
#include "fs/client/names/delay.h"
#include "fs/client/names/model.h"
#include "fs/client/names/saved.h"
#include "fs/client/replica/group.h"
#include "fs/client/replica/resolver.h"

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
    if (id == RFS_ROOT_ID && !record->failed && S_ISDIR(seen.attributes.mode)) {
        rfs_node_refresh(client->nodes->root, &seen);
        *out = rfs_node_get(client->nodes->root);
        return 0;
    }
    if (record->failed || !parent || !parent->directory || rfs_node_with_id(client, id))
        return -EPROTO;
    *out = rfs_node_revive(parent, id, &seen);
    return *out ? 0 : -ENOMEM;
}

size_t rfs_directory_export_size(const struct rfs_node *directory)
{
    const struct rfs_model *model = directory->directory->model;

    return 64 + directory->directory->copy_count * 2 * sizeof(struct rfs_hash) +
           (model && model->files ? model->files->byte_count : 0);
}

void rfs_directory_export(const struct rfs_node *directory, struct rfs_encoder *record)
{
    const struct rfs_directory *state = directory->directory;
    uint8_t count = 0;

    /* A swap on a server beyond these is noticed once its copy has been used again. */
    for (size_t i = 0; i < state->copy_count && count < UINT8_MAX; i++)
        count += rfs_directory_relies_on(state, &state->copies[i].server);
    rfs_put_u64(record, directory->id);
    rfs_put_u8(record, state->swapped);
    rfs_put_u8(record, count);
    for (size_t i = 0; count; i++) {
        if (!rfs_directory_relies_on(state, &state->copies[i].server))
            continue;
        count--;
        rfs_put_hash(record, &state->copies[i].server);
        rfs_put_hash(record, &state->copies[i].inode);
    }
    rfs_put_hash(record, &state->authority);
    if (state->model && state->model->files)
        rfs_listing_export(state->model->files, record);
}

static int import_model(struct rfs_node *directory, struct rfs_decoder *record)
{
    struct rfs_hash authority = rfs_get_hash(record);
    struct rfs_listing *files;
    struct rfs_error error;
    uint64_t cookie = 0;
    int result;

    if (!rfs_hash_known(&authority)) {
        rfs_model_end(directory);
        return 0;
    }
    if (!record->left)
        return rfs_model_restore(directory, &authority, NULL);
    files = rfs_listing_create(&authority);
    if (!files)
        return -ENOMEM;
    /* As old as can be, so that it replaces no node. */
    files->asked_us = 1;
    result = rfs_listing_add_page(files, record, &cookie, &error);
    if (result >= 0)
        result = rfs_model_restore(directory, &authority, files);
    rfs_listing_put(files);
    return result;
}

int rfs_directory_import(struct rfs_client *client, struct rfs_decoder *record)
{
    struct rfs_node *directory = rfs_node_with_id(client, rfs_get_u64(record));

    if (!directory || !directory->directory)
        return -EPROTO;
    directory->directory->swapped = rfs_get_u8(record) && directory->parent;
    directory->directory->copy_count = 0;
    for (size_t count = rfs_get_u8(record); count; count--) {
        struct rfs_hash server = rfs_get_hash(record);
        struct rfs_hash inode = rfs_get_hash(record);
        struct rfs_directory_copy *copy =
            rfs_directory_note(directory->directory, &server, &inode, 0);

        if (!copy)
            return -ENOMEM;
        copy->used = true;
    }
    return import_model(directory, record);
}

struct rfs_listing *rfs_client_create_listing(struct rfs_client *client)
{
    struct rfs_listing *listing = rfs_listing_create(&(struct rfs_hash){ 0 });

    if (!listing)
        return NULL;
    listing->pool = &client->nodes->listing_pool;
    listing->expired = true;
    return listing;
}

void rfs_file_export(const struct rfs_file *file, struct rfs_encoder *record)
{
    struct rfs_file_copy copies[RFS_MOST_FILE_COPIES];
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
    rfs_put_hash(record, &file->node->named.server);
    rfs_put_hash(record, &file->node->named.version);
    rfs_put_hash(record, &file->provenance.server);
    rfs_put_hash(record, &file->provenance.version);
}

static int decode_file(struct rfs_client *client, struct rfs_decoder *record,
                       struct rfs_file **file)
{
    struct rfs_node *node = rfs_node_with_id(client, rfs_get_u64(record));

    if (!node || !S_ISREG(node->attributes.mode))
        return -EPROTO;
    if (node->parent->directory->model)
        rfs_node_retain(node);
    *file = rfs_file_of(node);
    return *file ? 0 : -ENOMEM;
}

int rfs_file_import(struct rfs_client *client, struct rfs_decoder *record)
{
    struct rfs_file *file;
    int result = decode_file(client, record, &file);
    struct rfs_hash version;
    size_t count;

    if (result)
        return result;
    file->node->server = rfs_get_hash(record);
    version = rfs_get_hash(record);
    if (!rfs_hash_equal(&version, &file->node->attributes.version))
        file->node->attributes.inode = (struct rfs_hash){ 0 };
    file->node->attributes.version = version;
    file->digest = rfs_get_hash(record);
    file->passed_digest = rfs_get_hash(record);
    count = rfs_min(rfs_get_u8(record), RFS_MOST_FILE_COPIES);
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
    if (record->left) {
        file->node->named.server = rfs_get_hash(record);
        file->node->named.version = rfs_get_hash(record);
    }
    file->provenance = (struct rfs_file_copy){ 0 };
    if (record->left) {
        file->provenance.server = rfs_get_hash(record);
        file->provenance.version = rfs_get_hash(record);
    }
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
    file->fixed_extents += !rfs_hash_known(&extent->hash);
    extent->hash = rfs_get_hash(record);
    return 0;
}

void rfs_session_export(const struct rfs_session *session, struct rfs_encoder *record)
{
    rfs_put_text(record, rfs_address_text(&session->first_address).text);
    rfs_put_hash(record, &session->server_identity);
    rfs_put_u64(record, session->id);
    rfs_put_bytes(record, session->key.bytes, sizeof(session->key.bytes));
    rfs_put_text(record, container_of(session, struct rfs_peer, session)->name);
    rfs_put_offer(record, &session->offer);
    rfs_put_u64(record, session->least_round_trip_us);
    rfs_put_hash(record, &session->upstream);
    rfs_put_u8(record, session->draining);
}

static struct rfs_replica *replica_at(const struct rfs_client *client, const char *address)
{
    for (size_t i = 0; i < client->replicas->count; i++) {
        struct rfs_replica *replica = client->replicas->each[i];

        if (strcmp(rfs_address_text(&replica->peer.session.first_address).text, address) == 0)
            return replica;
    }
    return NULL;
}

int rfs_session_import(struct rfs_client *client, struct rfs_decoder *record)
{
    struct rfs_replica *replica;
    struct rfs_address_text address;
    struct rfs_offer offer = { 0 };
    char name[sizeof(replica->peer.name)];
    uint64_t round_trip_us = 0;
    bool draining = false;
    struct rfs_secret key;
    struct rfs_hash server;
    struct rfs_hash upstream = { 0 };
    uint64_t id;

    rfs_get_text(record, address.text, sizeof(address.text));
    server = rfs_get_hash(record);
    id = rfs_get_u64(record);
    rfs_get_bytes(record, key.bytes, sizeof(key.bytes));
    if (record->left) {
        rfs_get_text(record, name, sizeof(name));
        rfs_get_offer(record, &offer);
        /* A server that the other process never reached is not waited for as if it were distant. */
        if (record->left)
            round_trip_us = rfs_max(rfs_get_u64(record), 1);
        if (record->left)
            upstream = rfs_get_hash(record);
        draining = record->left && rfs_get_u8(record);
        if (!record->failed)
            rfs_resolver_recall(client->resolver, name, address.text);
    }
    if (rfs_hash_known(&server))
        rfs_replicas_note_former(client->replicas, &(struct rfs_former_server){
                                                       .identity = server, .address = address });
    replica = replica_at(client, address.text);
    if (!replica)
        return 0;
    rfs_session_inherit(&replica->peer.session, id, &key, &server, &offer, round_trip_us);
    replica->peer.session.upstream = upstream;
    replica->drain.logged = replica->peer.session.draining = draining;
    rfs_group_join(replica);
    return 0;
}

void rfs_server_disk_export(const struct rfs_session *session, struct rfs_encoder *record)
{
    rfs_put_text(record, rfs_address_text(&session->first_address).text);
    rfs_delays_export(container_of(session, struct rfs_replica, peer.session), record);
}

int rfs_server_disk_import(struct rfs_client *client, struct rfs_decoder *record)
{
    struct rfs_address_text address;
    struct rfs_replica *replica;

    rfs_get_text(record, address.text, sizeof(address.text));
    replica = record->failed ? NULL : replica_at(client, address.text);
    if (replica)
        rfs_delays_import(replica, record);
    return 0;
}

void rfs_correction_export(uint64_t key, uint8_t flags, struct rfs_encoder *record)
{
    rfs_put_u64(record, key);
    rfs_put_u8(record, flags);
}

int rfs_correction_import(struct rfs_client *client, struct rfs_decoder *record)
{
    uint64_t key = rfs_get_u64(record);

    rfs_saved_correct(client, key, rfs_get_u8(record));
    return 0;
}

void rfs_client_repeat_corrections(struct rfs_client *client, struct rfs_observer *observer)
{
    for (struct rfs_table_entry *entry = NULL;
         (entry = rfs_table_walk(&client->saved->corrections, entry));)
        observer->ops->saved_name_corrected(
            observer, entry->key, container_of(entry, struct rfs_saved_correction, entry)->flags);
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
