#include "fs/client/names/saved.h"

#include "fs/client/core/context.h"
#include "fs/client/names/inode.h"
#include "fs/client/names/model.h"
#include "fs/client/replica/group.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The flags of a correction, which the state log keeps. A name that was added counts as CHANGED,
 * and its directory as GROWN. */
enum { CHANGED = 1, DELETED = 2, GROWN = 4 };

/* Beyond this, a directory that grows is given up whole. */
enum { MAX_CORRECTIONS = 65536 };

static uint8_t flags_of(const struct rfs_client *client, uint64_t key)
{
    const struct rfs_saved_correction *correction =
        RFS_TABLE_FIND(&client->saved->corrections, key, struct rfs_saved_correction, entry);

    return correction ? correction->flags : 0;
}

void rfs_saved_correct(struct rfs_client *client, uint64_t key, uint8_t flags)
{
    struct rfs_table *corrections = &client->saved->corrections;
    struct rfs_saved_correction *correction =
        RFS_TABLE_FIND(corrections, key, struct rfs_saved_correction, entry);

    if (!correction && (correction = malloc(sizeof(*correction))))
        rfs_table_insert(corrections, &correction->entry, key);
    if (!correction) {
        /* No saved name can be trusted without it. */
        if (client->saved->root)
            client->saved->root->dropped = true;
        client->saved->update = NULL;
        return;
    }
    correction->flags = flags;
    RFS_RAISE(client, saved_name_corrected, key, flags);
}

static void correct(struct rfs_client *client, struct rfs_saved_name *directory, uint64_t key,
                    uint8_t flags, uint64_t seen_us)
{
    if (flags_of(client, key) == flags)
        return;
    if (directory)
        directory->corrected_us = rfs_max(directory->corrected_us, seen_us);
    rfs_saved_correct(client, key, flags);
}

/* Sets CHANGED, DELETED or neither. */
static void judge(struct rfs_client *client, const struct rfs_saved_name *entry, uint8_t verdict,
                  uint64_t seen_us)
{
    correct(client, entry->parent, entry->key, (flags_of(client, entry->key) & GROWN) | verdict,
            seen_us);
}

static struct rfs_saved_name *child_of(const struct rfs_client *client,
                                       const struct rfs_saved_name *directory, const char *name)
{
    struct rfs_saved_name *entry =
        RFS_TABLE_FIND(&client->saved->by_path, rfs_path_hash(directory->by_path.key, name),
                       struct rfs_saved_name, by_path);

    while (entry &&
           (entry->dropped || entry->parent != directory || strcmp(entry->name, name) != 0))
        entry = RFS_TABLE_FIND_NEXT(entry, struct rfs_saved_name, by_path);
    return entry;
}

static bool is_at(const struct rfs_saved_name *entry, const struct rfs_node *node)
{
    for (; entry && node; entry = entry->parent, node = node->parent) {
        if (entry->dropped || strcmp(entry->name, node->name) != 0)
            return false;
    }
    return !entry && !node;
}

static struct rfs_saved_name *entry_at(const struct rfs_node *node)
{
    struct rfs_saved_names *saved = node->client->saved;
    struct rfs_saved_name *entry;

    if (saved->update)
        saved->update(node->client);
    entry = RFS_TABLE_FIND(&saved->by_path, node->path_hash, struct rfs_saved_name, by_path);
    while (entry && !is_at(entry, node))
        entry = RFS_TABLE_FIND_NEXT(entry, struct rfs_saved_name, by_path);
    return entry;
}

/* NULL if it, or a directory above it, has been contradicted. */
static struct rfs_saved_name *valid_directory(const struct rfs_node *node)
{
    struct rfs_saved_name *directory = entry_at(node);

    for (const struct rfs_saved_name *at = directory; at; at = at->parent) {
        if (!S_ISDIR(at->attributes.mode) || flags_of(node->client, at->key) & (CHANGED | DELETED))
            return NULL;
    }
    return directory;
}

static void drop(struct rfs_saved_name *entry)
{
    entry->dropped = true;
    rfs_list_remove(&entry->in_parent);
}

/* A store that has got another identity has other versions and inodes, but the same times. */
static bool is_same(const struct rfs_saved_name *entry, const struct rfs_hash *server,
                    const struct rfs_attributes *now, const char *target)
{
    const struct rfs_attributes *then = &entry->attributes;
    bool same_server = rfs_hash_equal(&entry->server, server) &&
                       !rfs_inodes_differ_in_store(&then->inode, &now->inode);

    if ((then->mode ^ now->mode) & S_IFMT)
        return false;
    if (S_ISLNK(now->mode))
        return strcmp(entry->target, target) == 0;
    if (S_ISDIR(now->mode))
        return !same_server || !rfs_hash_known(&then->inode) || !rfs_hash_known(&now->inode) ||
               rfs_hash_equal(&then->inode, &now->inode);
    if (same_server)
        return rfs_hash_equal(&then->version, &now->version);
    return then->size == now->size && rfs_same_time(&then->modified, &now->modified) &&
           rfs_same_time(&then->changed, &now->changed);
}

static uint64_t key_of(uint64_t path_hash, const struct rfs_lookup_result *seen)
{
    const struct rfs_attributes *attributes = &seen->attributes;

    return rfs_mix(rfs_mix(path_hash ^ rfs_hash_key(&seen->server)) +
                   (uint64_t)attributes->changed.tv_nsec) ^
           rfs_mix(rfs_hash_key(&attributes->version)) ^ rfs_hash_key(&attributes->inode);
}

static struct rfs_saved_name *create(struct rfs_client *client, struct rfs_saved_name *parent,
                                     const struct rfs_lookup_result *seen)
{
    size_t name_size = strlen(seen->name) + 1;
    size_t target_size = strlen(seen->target) + 1;
    struct rfs_saved_name *entry = calloc(1, sizeof(*entry) + name_size + target_size);

    if (!entry)
        return NULL;
    memcpy(entry->name, seen->name, name_size);
    entry->target = memcpy(entry->name + name_size, seen->target, target_size);
    entry->parent = parent;
    entry->corrected_us = RFS_SAVED_US + 1;
    rfs_list_init(&entry->children);
    rfs_table_insert(&client->saved->by_path, &entry->by_path,
                     rfs_path_hash(parent ? parent->by_path.key : 0, seen->name));
    if (parent)
        rfs_list_append(&parent->children, &entry->in_parent);
    else
        client->saved->root = entry;
    return entry;
}

struct rfs_saved_name *rfs_saved_add(struct rfs_client *client, struct rfs_saved_name *parent,
                                     const struct rfs_lookup_result *seen, bool complete)
{
    struct rfs_saved_name *entry =
        parent ? child_of(client, parent, seen->name) : client->saved->root;

    if (entry && !is_same(entry, &seen->server, &seen->attributes, seen->target)) {
        drop(entry);
        entry = NULL;
    }
    /* The key of a complete directory stays, and with it the names that were added since. */
    if (entry && entry->complete && !complete)
        return entry;
    if (!entry)
        entry = create(client, parent, seen);
    if (!entry)
        return NULL;
    entry->attributes = seen->attributes;
    entry->server = seen->server;
    entry->warmed = (struct rfs_file_copy){ seen->server, seen->attributes.version };
    entry->key = key_of(entry->by_path.key, seen);
    return entry;
}

void rfs_saved_complete(struct rfs_saved_name *directory, struct rfs_listing *listing)
{
    RFS_LIST_EACH (&directory->children, child, struct rfs_saved_name, in_parent) {
        if (!rfs_listing_find(listing, child->name, NULL))
            drop(child);
    }
    directory->complete = true;
}

/* The times count and the version does not, as in is_same for a store with another identity. */
uint64_t rfs_saved_stamp(const char *name, const struct rfs_attributes *attributes)
{
    uint8_t data[NAME_MAX + 2 + 5 * sizeof(uint64_t)];
    struct rfs_encoder encoder = { .data = data, .size = sizeof(data) };
    struct rfs_hash hash;

    rfs_put_text(&encoder, name);
    rfs_put_u64(&encoder, attributes->size);
    rfs_put_u64(&encoder, (uint64_t)attributes->modified.tv_sec);
    rfs_put_u64(&encoder, (uint64_t)attributes->modified.tv_nsec);
    rfs_put_u64(&encoder, (uint64_t)attributes->changed.tv_sec);
    rfs_put_u64(&encoder, (uint64_t)attributes->changed.tv_nsec);
    hash = rfs_hash_of(data, encoder.used);
    return rfs_get_u64(&(struct rfs_decoder){ .data = hash.bytes, .left = sizeof(hash.bytes) });
}

static bool is_within(const struct rfs_saved_name *entry, struct rfs_decoder stamps)
{
    uint64_t stamp = rfs_saved_stamp(entry->name, &entry->attributes);

    if (S_ISDIR(entry->attributes.mode) || rfs_model_ignores(entry->name))
        return true;
    while (stamps.left >= sizeof(stamp)) {
        if (rfs_get_u64(&stamps) == stamp)
            return true;
    }
    return false;
}

bool rfs_saved_is_within(const struct rfs_saved_name *directory, const struct rfs_decoder *stamps)
{
    RFS_LIST_EACH (&directory->children, child, struct rfs_saved_name, in_parent) {
        if (!is_within(child, *stamps))
            return false;
    }
    return true;
}

void rfs_saved_keep_within(struct rfs_saved_name *directory, const struct rfs_decoder *stamps)
{
    RFS_LIST_EACH (&directory->children, child, struct rfs_saved_name, in_parent) {
        if (!is_within(child, *stamps))
            drop(child);
    }
}

static void describe(const struct rfs_saved_name *entry, struct rfs_lookup_result *seen)
{
    memcpy(seen->name, entry->name, strlen(entry->name) + 1);
    memcpy(seen->target, entry->target, strlen(entry->target) + 1);
    seen->attributes = entry->attributes;
    seen->server = entry->server;
    seen->asked_us = RFS_SAVED_US;
}

void rfs_saved_recall_root(struct rfs_client *client)
{
    struct rfs_node *root = client->nodes->root;
    const struct rfs_saved_name *entry = valid_directory(root);
    struct rfs_lookup_result seen;

    if (!entry || root->checked_us)
        return;
    describe(entry, &seen);
    rfs_node_refresh(root, &seen);
}

/* One changed file outdates all of a model's, since the others may have changed unseen. */
static bool may_serve(const struct rfs_node *directory, const struct rfs_saved_name *entry)
{
    const struct rfs_client *client = directory->client;

    if (flags_of(client, entry->key) & (CHANGED | DELETED))
        return false;
    if (S_ISDIR(entry->attributes.mode) || !rfs_hash_known(&entry->parent->authority))
        return true;
    RFS_LIST_EACH (&entry->parent->children, other, struct rfs_saved_name, in_parent) {
        if (!S_ISDIR(other->attributes.mode) && other->name[0] != '.' &&
            flags_of(client, other->key) & CHANGED)
            return false;
    }
    return true;
}

static const struct rfs_saved_name *valid_child(const struct rfs_node *directory, const char *name)
{
    const struct rfs_saved_name *parent = valid_directory(directory);
    const struct rfs_saved_name *entry = parent ? child_of(directory->client, parent, name) : NULL;

    return entry && may_serve(directory, entry) ? entry : NULL;
}

/* Whether a server's word counts against an entry: it gave the entry, or shares its names with the
 * one that did, or has replaced that one. */
static bool speaks_for(const struct rfs_client *client, const struct rfs_hash *server,
                       const struct rfs_saved_name *entry)
{
    return rfs_servers_share_names(client->replicas, server, &entry->server) ||
           !rfs_replicas_may_include(client->replicas, &entry->server);
}

bool rfs_saved_find(const struct rfs_node *directory, const char *name,
                    struct rfs_lookup_result *seen)
{
    const struct rfs_saved_name *entry = valid_child(directory, name);

    if (!entry || (directory->directory->model && !S_ISDIR(entry->attributes.mode) &&
                   !speaks_for(directory->client, &directory->directory->authority, entry)))
        return false;
    describe(entry, seen);
    return true;
}

bool rfs_saved_lacks(const struct rfs_node *directory, const char *name)
{
    const struct rfs_client *client = directory->client;
    const struct rfs_saved_name *parent = valid_directory(directory);
    const struct rfs_saved_name *entry = parent ? child_of(client, parent, name) : NULL;

    if (!parent || !parent->complete)
        return false;
    return entry ? flags_of(client, entry->key) & DELETED
                 : !flags_of(client, rfs_path_hash(parent->key, name));
}

bool rfs_saved_covers(const struct rfs_node *directory, const char *name)
{
    if (!name[0])
        return valid_directory(directory);
    return valid_child(directory, name) || rfs_saved_lacks(directory, name);
}

/* The listing is expired, so that it gives names alone and each node comes from a look-up. */
static struct rfs_listing *make_listing(const struct rfs_client *client,
                                        const struct rfs_saved_name *directory)
{
    struct rfs_listing *listing = rfs_listing_create(
        rfs_hash_known(&directory->authority) ? &directory->authority : &directory->server);
    struct rfs_lookup_result seen;
    struct rfs_error error;

    if (!listing)
        return NULL;
    listing->asked_us = RFS_SAVED_US;
    listing->expired = true;
    listing->partial = !directory->complete || flags_of(client, directory->key) & GROWN;
    RFS_LIST_EACH (&directory->children, child, struct rfs_saved_name, in_parent) {
        describe(child, &seen);
        if (!(flags_of(client, child->key) & DELETED) && rfs_listing_add(listing, &seen, &error)) {
            rfs_listing_put(listing);
            return NULL;
        }
    }
    return listing;
}

/* Returns 0 or -ENOMEM. */
static int restore_model(struct rfs_node *directory, const struct rfs_saved_name *entry)
{
    struct rfs_listing *files;
    int result;

    if (directory->directory->model || !rfs_hash_known(&entry->authority))
        return 0;
    files = make_listing(directory->client, entry);
    if (!files)
        return -ENOMEM;
    result = rfs_model_restore(directory, &entry->authority, files->partial ? NULL : files);
    rfs_listing_put(files);
    return result;
}

struct rfs_node *rfs_saved_adopt(struct rfs_node *directory, const struct rfs_lookup_result *seen)
{
    struct rfs_node *node;

    if (!S_ISDIR(seen->attributes.mode) && restore_model(directory, entry_at(directory)))
        return NULL;
    node = rfs_node_adopt(directory, seen);
    if (node && node->target)
        rfs_node_follow(node);
    return node;
}

struct rfs_listing *rfs_saved_list(struct rfs_node *directory, const struct rfs_listing *remembered)
{
    const struct rfs_saved_name *entry = valid_directory(directory);

    if (!entry || (remembered && (!entry->complete || remembered->asked_us >= entry->corrected_us)))
        return NULL;
    return restore_model(directory, entry) ? NULL : make_listing(directory->client, entry);
}

bool rfs_saved_is_outdated(const struct rfs_node *directory, const struct rfs_lookup_result *seen)
{
    const struct rfs_saved_name *parent = entry_at(directory);
    const struct rfs_saved_name *entry =
        parent ? child_of(directory->client, parent, seen->name) : NULL;

    if (!entry || !is_same(entry, &seen->server, &seen->attributes, seen->target))
        return false;
    if (seen->asked_us == RFS_SAVED_US)
        return !valid_child(directory, seen->name);
    return flags_of(directory->client, entry->key) & (CHANGED | DELETED) &&
           seen->asked_us < parent->corrected_us;
}

static void note_added(struct rfs_client *client, struct rfs_saved_name *parent,
                       const struct rfs_lookup_result *seen)
{
    uint64_t key = rfs_path_hash(parent->key, seen->name);

    if (flags_of(client, key))
        return;
    if (client->saved->corrections.count >= MAX_CORRECTIONS) {
        judge(client, parent, CHANGED, seen->asked_us);
        return;
    }
    correct(client, parent, parent->key, flags_of(client, parent->key) | GROWN, seen->asked_us);
    correct(client, parent, key, CHANGED, seen->asked_us);
}

void rfs_saved_note(struct rfs_node *directory, const struct rfs_lookup_result *seen)
{
    struct rfs_client *client = directory->client;
    struct rfs_saved_name *parent = entry_at(directory);
    const struct rfs_saved_name *entry = parent ? child_of(client, parent, seen->name) : NULL;

    if (!entry) {
        if (parent && parent->complete)
            note_added(client, parent, seen);
    } else if (!seen->attributes.unexamined && speaks_for(client, &seen->server, entry)) {
        judge(client, entry,
              is_same(entry, &seen->server, &seen->attributes, seen->target) ? 0 : CHANGED,
              seen->asked_us);
    }
}

void rfs_saved_note_absent(struct rfs_node *directory, const char *name)
{
    struct rfs_client *client = directory->client;
    struct rfs_saved_name *parent = entry_at(directory);
    const struct rfs_saved_name *entry = parent ? child_of(client, parent, name) : NULL;

    if (entry)
        judge(client, entry, DELETED, rfs_now_us());
    else if (parent)
        correct(client, parent, rfs_path_hash(parent->key, name), 0, rfs_now_us());
}

const struct rfs_saved_name *rfs_saved_at(const struct rfs_node *file)
{
    const struct rfs_saved_name *entry = entry_at(file);

    return entry && S_ISREG(entry->attributes.mode) ? entry : NULL;
}

bool rfs_saved_describes(const struct rfs_node *file)
{
    const struct rfs_saved_name *entry = valid_child(file->parent, file->name);

    return entry && is_same(entry, &file->server, &file->attributes, "");
}

void rfs_saved_note_content(const struct rfs_node *file, bool same)
{
    struct rfs_saved_name *entry = entry_at(file);

    if (same) {
        entry->server = file->server;
        entry->attributes = file->attributes;
    }
    judge(file->client, entry, same ? 0 : CHANGED, file->checked_us);
}

static void compare(const struct rfs_survey *survey, const struct rfs_survey_answer *answer)
{
    struct rfs_node *directory = survey->directory;
    struct rfs_client *client = directory->client;
    const struct rfs_saved_name *parent = entry_at(directory);
    bool has_files = !directory->directory->model ||
                     rfs_directory_relies_on(directory->directory, &answer->server);
    struct rfs_lookup_result seen;

    if (!parent || (!answer->absent && (!answer->listing || survey->partial)))
        return;
    RFS_LIST_EACH (&parent->children, child, struct rfs_saved_name, in_parent) {
        /* A server that has replaced another may be one of several, with a part of the names. */
        bool counts = rfs_servers_share_names(client->replicas, &answer->server, &child->server) ||
                      (rfs_replica_set_count(&survey->asked_replicas) == 1 &&
                       speaks_for(client, &answer->server, child));

        if (counts && rfs_survey_answer_lacks(answer, child->name))
            judge(client, child, DELETED, survey->started_us);
    }
    for (size_t i = 0; answer->listing && i < answer->listing->count; i++) {
        rfs_listing_entry(answer->listing, i, &seen);
        seen.asked_us = survey->started_us;
        if (has_files || S_ISDIR(seen.attributes.mode))
            rfs_saved_note(directory, &seen);
    }
}

/* The replicas with the better claim come last, so that their word stands. */
static void surveyed(struct rfs_observer *observer, struct rfs_survey *survey)
{
    (void)observer;
    for (size_t i = survey->count; i-- > 0 && !survey->directory->directory->swapped;)
        compare(survey, &survey->answers[i]);
}

static void swapped(struct rfs_observer *observer, struct rfs_node *directory)
{
    const struct rfs_saved_name *entry = entry_at(directory);

    (void)observer;
    /* The entry may be of the new directory, if that was warmed while the old node was held. */
    if (entry && is_same(entry, &directory->server, &directory->attributes, ""))
        judge(directory->client, entry, CHANGED, rfs_now_us());
}

void rfs_saved_init(struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .directory_surveyed = surveyed,
                                                 .directory_swapped = swapped };

    rfs_observer_attach(&client->saved->observer, client, &ops);
}

static void free_entry(struct rfs_table_entry *by_path)
{
    free(container_of(by_path, struct rfs_saved_name, by_path));
}

static void free_correction(struct rfs_table_entry *entry)
{
    free(container_of(entry, struct rfs_saved_correction, entry));
}

void rfs_saved_clear(struct rfs_client *client)
{
    rfs_table_clear(&client->saved->by_path, free_entry);
    client->saved->root = NULL;
}

void rfs_saved_finish(struct rfs_client *client)
{
    rfs_saved_clear(client);
    rfs_table_clear(&client->saved->corrections, free_correction);
}
