#include "fs/client/names/node.h"

#include "fs/client/core/context.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The most that directories keep of their listings, all together. */
#define MAX_LISTING_BYTES (16 * RFS_MIB)

static uint64_t hash_path(const struct rfs_node *parent, const char *name)
{
    struct rfs_hash hash = rfs_hash_of(name, strlen(name));

    return rfs_mix((parent ? parent->path_hash : 0) + 1) ^ rfs_hash_key(&hash);
}

uint64_t rfs_inode_number(const struct rfs_node *parent, const char *name,
                          const struct rfs_attributes *attributes)
{
    /* Positive even as a signed number, and never 0. */
    return rfs_mix(hash_path(parent, name) + (S_ISREG(attributes->mode) ? attributes->size : 0)) >>
               1 |
           1;
}

static struct rfs_node *create(struct rfs_client *client, struct rfs_node *parent, uint64_t id,
                               const char *name)
{
    struct rfs_nodes *nodes = client->nodes;
    struct rfs_node *node = calloc(1, sizeof(*node) + strlen(name) + 1);

    if (!node)
        return NULL;
    memcpy(node->name, name, strlen(name) + 1);
    node->client = client;
    node->id = id;
    nodes->last_id = rfs_max(nodes->last_id, id);
    node->references = 1;
    node->parent = parent ? rfs_node_get(parent) : NULL;
    node->path_hash = hash_path(parent, name);
    node->current = true;
    rfs_table_insert(&nodes->by_id, &node->by_id, node->id);
    rfs_table_insert(&nodes->by_name, &node->by_name, node->path_hash);
    return node;
}

static void forget_listing(struct rfs_node *directory)
{
    struct rfs_listing *listing = directory->listing;

    if (!listing)
        return;
    directory->listing = NULL;
    directory->client->nodes->listing_bytes -= listing->byte_count;
    rfs_list_remove(&listing->in_kept);
    rfs_listing_put(listing);
}

void rfs_node_keep_listing(struct rfs_node *directory, struct rfs_listing *listing)
{
    struct rfs_nodes *nodes = directory->client->nodes;

    forget_listing(directory);
    RFS_LIST_EACH (&nodes->listings, oldest, struct rfs_listing, in_kept) {
        if (nodes->listing_bytes + listing->byte_count <= MAX_LISTING_BYTES)
            break;
        forget_listing(oldest->directory);
    }
    directory->listing = rfs_listing_get(listing);
    listing->directory = directory;
    nodes->listing_bytes += listing->byte_count;
    rfs_list_append(&nodes->listings, &listing->in_kept);
}

bool rfs_node_has_fresh_listing(const struct rfs_node *directory)
{
    const struct rfs_listing *listing = directory->listing;

    return listing && !listing->expired &&
           rfs_now_us() - listing->asked_us < directory->client->settings->attr_timeout_us;
}

static void destroy(struct rfs_table_entry *by_id)
{
    struct rfs_node *node = container_of(by_id, struct rfs_node, by_id);

    RFS_RAISE(node->client, node_destroyed, node);
    forget_listing(node);
    free(node->target);
    free(node);
}

int rfs_nodes_init(struct rfs_client *client, struct rfs_error *error)
{

    rfs_list_init(&client->nodes->listings);
    client->nodes->root = create(client, NULL, RFS_ROOT_ID, "");
    if (!client->nodes->root)
        return rfs_fail_memory(error);
    client->nodes->root->attributes.mode = S_IFDIR;
    return 0;
}

void rfs_nodes_finish(struct rfs_client *client)
{
    rfs_table_clear(&client->nodes->by_name, NULL);
    rfs_table_clear(&client->nodes->by_id, destroy);
}

struct rfs_node *rfs_node_get(struct rfs_node *node)
{
    rfs_node_get_many(node, 1);
    return node;
}

void rfs_node_get_many(struct rfs_node *node, uint64_t count)
{
    assert(rfs_loop_is_current(node->client->loop) && node->references > 0);
    node->references += count;
}

void rfs_node_disown(struct rfs_node *node)
{
    if (!node->current)
        return;
    rfs_table_remove(&node->client->nodes->by_name, &node->by_name);
    node->current = false;
    if (node->references == 0)
        return;
    /* The parent's listing would only bring the same version back. */
    if (node->parent->listing)
        node->parent->listing->expired = true;
    RFS_RAISE(node->client, node_disowned, node);
}

void rfs_node_put(struct rfs_node *node, uint64_t count)
{
    while (node->parent) {
        struct rfs_node *parent = node->parent;

        assert(count <= node->references);
        node->references -= count;
        if (node->references)
            return;
        rfs_node_disown(node);
        rfs_table_remove(&node->client->nodes->by_id, &node->by_id);
        destroy(&node->by_id);
        node = parent;
        count = 1;
    }
}

struct rfs_node *rfs_node_with_id(struct rfs_client *client, uint64_t id)
{
    return RFS_TABLE_FIND(&client->nodes->by_id, id, struct rfs_node, by_id);
}

struct rfs_node *rfs_node_child(struct rfs_node *parent, const char *name)
{
    struct rfs_node *node = RFS_TABLE_FIND(&parent->client->nodes->by_name, hash_path(parent, name),
                                           struct rfs_node, by_name);

    while (node && (node->parent != parent || strcmp(node->name, name) != 0))
        node = RFS_TABLE_FIND_NEXT(node, struct rfs_node, by_name);
    return node;
}

static bool is_same_version(const struct rfs_node *node, const struct rfs_lookup_result *seen)
{
    const struct rfs_attributes *attributes = &seen->attributes;

    if ((node->attributes.mode & S_IFMT) != (attributes->mode & S_IFMT))
        return false;
    if (S_ISLNK(attributes->mode))
        return strcmp(node->target, seen->target) == 0;
    if (S_ISDIR(attributes->mode))
        return true;
    if (rfs_hash_equal(&node->server, &seen->server))
        return rfs_hash_equal(&node->attributes.version, &attributes->version);
    return node->file &&
           node->client->nodes->is_copy_of(node->file, &seen->server, &attributes->version);
}

void rfs_node_refresh(struct rfs_node *node, const struct rfs_lookup_result *seen)
{
    node->checked_us = seen->asked_us;
    if (S_ISREG(node->attributes.mode))
        return;
    node->attributes = seen->attributes;
    node->server = seen->server;
}

struct rfs_node *rfs_node_revive(struct rfs_node *parent, uint64_t id,
                                 const struct rfs_lookup_result *seen)
{
    struct rfs_node *node = create(parent->client, parent, id, seen->name);

    if (!node)
        return NULL;
    rfs_node_refresh(node, seen);
    if (!S_ISLNK(seen->attributes.mode))
        return node;
    node->target = strdup(seen->target);
    if (node->target)
        return node;
    rfs_node_put(node, 1);
    return NULL;
}

struct rfs_node *rfs_node_adopt(struct rfs_node *parent, const struct rfs_lookup_result *seen)
{
    struct rfs_node *known = rfs_node_child(parent, seen->name);

    if (known && known->checked_us >= seen->asked_us)
        return rfs_node_get(known);
    if (known && is_same_version(known, seen)) {
        rfs_node_refresh(known, seen);
        return rfs_node_get(known);
    }
    if (known)
        rfs_node_disown(known);
    return rfs_node_revive(parent, parent->client->nodes->last_id + 1, seen);
}

uint64_t rfs_node_fresh_for_us(const struct rfs_node *node)
{
    uint64_t until_us = node->checked_us + node->client->settings->attr_timeout_us;
    uint64_t now = rfs_now_us();

    return node->checked_us && until_us > now ? until_us - now : 0;
}

/* Writes a component before *start, and a slash after it unless it is the last. */
static bool prepend(char *path, size_t *start, const char *component)
{
    size_t length = strlen(component);
    bool last = path[*start] == '\0';

    if (length + !last > *start)
        return false;
    if (!last)
        path[--*start] = '/';
    *start -= length;
    memmove(path + *start, component, length);
    return true;
}

int rfs_node_path(const struct rfs_node *node, const char *name, char *path)
{
    size_t start = PATH_MAX - 1;
    bool fits;

    path[start] = '\0';
    fits = !name || prepend(path, &start, name);
    for (; fits && node->parent; node = node->parent)
        fits = prepend(path, &start, node->name);
    memmove(path, path + start, PATH_MAX - start);
    return fits ? 0 : -ENAMETOOLONG;
}
