#include "fs/client/fill/offline.h"

#include "common/log.h"
#include "common/text.h"
#include "fs/client/core/context.h"
#include "fs/client/fill/caching.h"
#include "fs/client/names/model.h"
#include "fs/client/names/query.h"
#include "fs/client/names/saved.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { FORMAT = 1, FLAG_COMPLETE = 1 };
enum { MAX_MODELS_SHOWN = 100 };
/* The time to compare stamps grows with the cube of a model's files, if each was warmed singly. */
enum { MAX_STAMPS = 512 };

static struct rfs_hash identify_source(const struct rfs_client *client)
{
    const char *path = client->settings->export_path;
    const uint8_t follows = client->settings->follow_symlinks;
    const struct rfs_hash both[] = { rfs_hash_of(path, strlen(path)), rfs_hash_of(&follows, 1) };

    return rfs_hash_of(both, sizeof(both));
}

/* The listing of a model's directory of which only single files were warmed, or NULL. Its record
 * has a stamp for each entry, which shows what else is of the same revision. */
static const struct rfs_listing *stamped_files(const struct rfs_walked_name *name)
{
    const struct rfs_directory *directory = name->node->directory;
    const struct rfs_listing *files =
        directory && directory->model ? directory->model->files : NULL;

    return files && !name->complete && files->count <= MAX_STAMPS ? files : NULL;
}

static size_t encoded_size(const struct rfs_name_walk *walk)
{
    size_t size =
        RFS_OFFLINE_FIELDS_SIZE +
        walk->client->replicas->count * (RFS_OFFLINE_FIELDS_SIZE + sizeof(struct rfs_address_text));

    RFS_LIST_EACH (&walk->all, name, struct rfs_walked_name, in_all) {
        const struct rfs_node *node = name->node;
        const struct rfs_listing *files = stamped_files(name);

        size += files ? files->count * sizeof(uint64_t) : 0;
        size += RFS_OFFLINE_FIELDS_SIZE + strlen(node->name) +
                (node->target ? strlen(node->target) : 0);
    }
    return size;
}

static void encode_name(struct rfs_encoder *encoder, const struct rfs_walked_name *name)
{
    const struct rfs_node *node = name->node;
    const struct rfs_listing *files = stamped_files(name);
    size_t record = rfs_begin_record(encoder);
    struct rfs_lookup_result seen;

    rfs_put_u32(encoder, name->parent ? name->parent->number : 0);
    rfs_put_u8(encoder, name->complete ? FLAG_COMPLETE : 0);
    rfs_put_text(encoder, node->name);
    rfs_put_attributes(encoder, &node->attributes, node->target ? node->target : "");
    rfs_put_hash(encoder, &node->server);
    rfs_put_hash(encoder, node->directory ? &node->directory->authority : &(struct rfs_hash){ 0 });
    for (size_t i = 0; files && i < files->count; i++) {
        rfs_listing_entry(files, i, &seen);
        rfs_put_u64(encoder, rfs_saved_stamp(seen.name, &seen.attributes));
    }
    rfs_end_record(encoder, record);
}

uint8_t *rfs_offline_encode(const struct rfs_name_walk *walk, size_t *size)
{
    const struct rfs_replicas *replicas = walk->client->replicas;
    const struct rfs_hash source = identify_source(walk->client);
    struct rfs_encoder encoder = { .size = encoded_size(walk) };
    uint8_t server_count = (uint8_t)rfs_min(replicas->count, UINT8_MAX);

    encoder.data = malloc(encoder.size);
    if (!encoder.data)
        return NULL;
    rfs_put_u8(&encoder, FORMAT);
    rfs_put_hash(&encoder, &source);
    rfs_put_u8(&encoder, server_count);
    for (size_t i = 0; i < server_count; i++) {
        const struct rfs_session *session = &replicas->each[i]->peer.session;

        rfs_put_hash(&encoder, &session->server_identity);
        rfs_put_text(&encoder, rfs_address_text(&session->first_address).text);
    }
    RFS_LIST_EACH (&walk->all, name, struct rfs_walked_name, in_all)
        encode_name(&encoder, name);
    assert(!encoder.failed);
    *size = encoder.used;
    return encoder.data;
}

/* Decodes the start of a manifest's names, and returns whether they are for this client. */
static bool decode_header(const struct rfs_client *client, const struct rfs_cache_names *names,
                          struct rfs_decoder *decoder)
{
    const struct rfs_hash own = identify_source(client);
    struct rfs_hash source;

    *decoder = (struct rfs_decoder){ .data = names->data, .left = names->size };
    if (rfs_get_u8(decoder) != FORMAT)
        return false;
    source = rfs_get_hash(decoder);
    return rfs_hash_equal(&source, &own);
}

/* One record of a manifest's names. */
struct decoded {
    struct rfs_saved_name *saved; /* NULL if it was left out */
    struct rfs_listing *listing;  /* of a complete directory */
    bool other_revision;          /* its files do not belong with those that were saved before */
};

/* Files that were warmed at different times are served together only if the earlier ones were
 * unchanged when the later were warmed. A model that was warmed whole stays, and of single files
 * the earlier ones go. Returns whether the later ones are to be left out. */
static bool compare_revisions(struct rfs_saved_name *directory, const struct rfs_decoder *stamps)
{
    if (!rfs_hash_known(&directory->authority))
        return false;
    if (directory->complete)
        return !rfs_saved_is_within(directory, stamps);
    if (stamps->left)
        rfs_saved_keep_within(directory, stamps);
    return false;
}

/* Returns false if the record is malformed, or without memory. */
static bool decode_name(struct rfs_client *client, struct rfs_decoder *record, struct decoded *all,
                        size_t number)
{
    uint32_t parent_number = rfs_get_u32(record);
    bool complete = rfs_get_u8(record) & FLAG_COMPLETE;
    const struct decoded *parent = number && parent_number < number ? &all[parent_number] : NULL;
    struct rfs_lookup_result seen = { .asked_us = RFS_SAVED_US };
    struct rfs_saved_name *saved;
    struct rfs_hash authority;
    struct rfs_error error;

    rfs_get_text(record, seen.name, sizeof(seen.name));
    rfs_get_lookup_result(record, &seen);
    seen.server = rfs_get_hash(record);
    authority = rfs_get_hash(record);
    if (record->failed || (number ? !parent || !rfs_name_valid(seen.name)
                                  : seen.name[0] || !S_ISDIR(seen.attributes.mode)))
        return false;
    if (parent && (!parent->saved || !S_ISDIR(parent->saved->attributes.mode)))
        return false;
    if (parent && parent->listing && rfs_listing_add(parent->listing, &seen, &error))
        return false;
    if (parent && parent->other_revision && !S_ISDIR(seen.attributes.mode))
        return true;
    saved = rfs_saved_add(client, parent ? parent->saved : NULL, &seen, complete);
    if (!saved)
        return false;
    if (complete || !saved->complete)
        saved->authority = authority;
    all[number] =
        (struct decoded){ .saved = saved,
                          .listing = complete ? rfs_listing_create(&seen.server) : NULL,
                          .other_revision = !complete && compare_revisions(saved, record) };
    return !complete || all[number].listing;
}

static void decode_servers(struct rfs_client *client, struct rfs_decoder *decoder)
{
    for (size_t count = rfs_get_u8(decoder); count; count--) {
        struct rfs_former_server server = { .identity = rfs_get_hash(decoder) };

        rfs_get_text(decoder, server.address.text, sizeof(server.address.text));
        if (rfs_hash_known(&server.identity))
            rfs_replicas_note_former(client->replicas, &server);
    }
}

static void load(struct rfs_client *client, const struct rfs_cache_names *names)
{
    struct rfs_decoder decoder;
    struct decoded *all;
    size_t count = 0;
    bool whole = true;

    if (!decode_header(client, names, &decoder))
        return;
    decode_servers(client, &decoder);
    for (struct rfs_decoder rest = decoder; rest.left && !rest.failed; count++)
        rfs_get_record(&rest);
    all = calloc(count + 1, sizeof(*all));
    for (size_t i = 0; all && whole && i < count; i++) {
        struct rfs_decoder record = rfs_get_record(&decoder);

        whole = decode_name(client, &record, all, i);
    }
    for (size_t i = 0; all && i < count; i++) {
        if (!all[i].listing)
            continue;
        if (whole)
            rfs_saved_complete(all[i].saved, all[i].listing);
        rfs_listing_put(all[i].listing);
    }
    if (!all || !whole)
        rfs_log("cannot read the saved names of %s: warm it again", names->path);
    free(all);
}

/* Later names replace earlier ones, but those whose files have been evicted replace none. */
static void update(struct rfs_client *client)
{
    struct rfs_offline *offline = client->offline;
    uint64_t generation = rfs_cache_names_generation(offline->cache);

    if (offline->generation == generation)
        return;
    offline->generation = generation;
    rfs_saved_clear(client);
    for (int cached = 0; cached <= 1; cached++) {
        for (struct rfs_cache_names names = { 0 }; rfs_cache_next_names(offline->cache, &names);) {
            if (names.cached == cached)
                load(client, &names);
        }
    }
}

static struct rfs_hash warmed_digest(const struct rfs_client *client,
                                     const struct rfs_saved_name *saved)
{
    const struct rfs_hash identity = rfs_caching_identify(&saved->warmed);

    return rfs_cache_warmed_digest(client->offline->cache, &identity);
}

/* A file that no server can be asked about becomes the copy that was warmed, with its digest. The
 * cache then finds it although its store has had another identity since, and only the same bytes
 * can take it over. */
static void file_opened(struct rfs_observer *observer, struct rfs_file *file)
{
    struct rfs_node *node = file->node;
    const struct rfs_saved_name *saved;

    (void)observer;
    if (file->fixed_extents || rfs_hash_known(&file->digest) ||
        rfs_hash_known(&file->passed_digest) ||
        (node->checked_us != RFS_SAVED_US && rfs_replicas_any_up(file->client->replicas)) ||
        !rfs_saved_describes(node))
        return;
    saved = rfs_saved_at(node);
    file->digest = warmed_digest(file->client, saved);
    if (!rfs_hash_known(&file->digest)) {
        node->server = saved->warmed.server;
        node->attributes.version = saved->warmed.version;
        /* These are of the copy that an earlier open found, which may have other bytes. */
        file->provenance = file->equal_origin = (struct rfs_file_copy){ 0 };
    }
    RFS_RAISE(file->client, file_changed, file);
}

static void compare_digests(struct rfs_observer *observer, struct rfs_file *file)
{
    const struct rfs_saved_name *saved = file->node->current ? rfs_saved_at(file->node) : NULL;
    struct rfs_hash digest;

    (void)observer;
    if (!saved || !rfs_hash_known(&file->digest))
        return;
    digest = warmed_digest(file->client, saved);
    if (rfs_hash_known(&digest))
        rfs_saved_note_content(file->node, rfs_hash_equal(&digest, &file->digest));
}

/* Steps to the next manifest that has names of the client's source. */
static bool next_model(const struct rfs_client *client, struct rfs_cache_names *names)
{
    struct rfs_decoder decoder;

    while (client->offline->cache && rfs_cache_next_names(client->offline->cache, names)) {
        if (decode_header(client, names, &decoder))
            return true;
    }
    return false;
}

bool rfs_offline_is_possible(struct rfs_client *client)
{
    for (struct rfs_cache_names names = { 0 }; next_model(client, &names);) {
        if (names.pinned)
            return rfs_saved_covers(client->nodes->root, "");
    }
    return false;
}

void rfs_offline_begin(struct rfs_client *client, const struct rfs_error *cause)
{
    rfs_queries_end_first_attempt(client);
    rfs_saved_recall_root(client);
    client->offline->announced = true;
    rfs_log("offline: serving only the warmed models in cache_dir until a server answers (%s)",
            cause->message);
}

static bool is_offline(const struct rfs_client *client)
{
    if (rfs_replicas_any_up(client->replicas))
        return false;
    for (struct rfs_cache_names names = { 0 }; next_model(client, &names);) {
        if (names.cached)
            return true;
    }
    return false;
}

static void replica_changed(struct rfs_observer *observer, const struct rfs_replica *replica)
{
    struct rfs_offline *offline = container_of(observer, struct rfs_offline, observer);
    const struct rfs_session *session = &replica->peer.session;
    struct rfs_client *client = replica->client;

    if (offline->announced && session->up) {
        offline->announced = false;
        rfs_log("no longer offline: %s answers", replica->peer.name);
    } else if (!offline->announced && !client->stopping && !client->replicas->quiet &&
               session->up_since_us && is_offline(client)) {
        rfs_offline_begin(client, &session->last_error);
    }
}

void rfs_offline_add_stats(struct rfs_client *client, json_t *stats)
{
    json_t *models = json_array();

    for (struct rfs_cache_names names = { 0 };
         json_array_size(models) < MAX_MODELS_SHOWN && next_model(client, &names);) {
        if (names.cached)
            json_array_append_new(models, json_pack("{s:o, s:b}", "path", rfs_text_json(names.path),
                                                    "pinned", names.pinned));
    }
    json_object_set_new(stats, "offline", json_boolean(is_offline(client)));
    json_object_set_new(stats, "offline_models", models);
}

void rfs_offline_start(struct rfs_client *client, struct rfs_cache *cache)
{
    static const struct rfs_observer_ops ops = { .replica_changed = replica_changed,
                                                 .file_opened = file_opened,
                                                 .digest_learned = compare_digests,
                                                 .origin_changed = compare_digests };

    client->offline->cache = cache;
    client->saved->update = update;
    rfs_observer_attach(&client->offline->observer, client, &ops);
}

void rfs_offline_stop(struct rfs_client *client)
{
    rfs_observer_detach(&client->offline->observer);
    client->offline->cache = NULL;
    client->saved->update = NULL;
}
