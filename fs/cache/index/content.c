#include "fs/cache/index/content.h"

#include "fs/cache/index/catalog.h"
#include "fs/cache/index/map.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAP_BUDGET (16 * RFS_MIB)

/* Ghosts' records may take one part in this many of the limit. */
enum { GHOST_SHARE = 32 };

static uint64_t map_size(const struct rfs_content *content)
{
    return rfs_extent_count(content->size) * sizeof(*content->map);
}

static void drop_map(struct rfs_content *content)
{
    if (content->map)
        content->cache->map_bytes -= map_size(content);
    free(content->map);
    content->map = NULL;
    rfs_list_remove(&content->in_mapped);
}

void rfs_content_set_map(struct rfs_content *content, uint32_t *map)
{
    struct rfs_cache *cache = content->cache;

    drop_map(content);
    while (cache->map_bytes + map_size(content) > MAP_BUDGET)
        drop_map(RFS_LIST_POP(&cache->mapped, struct rfs_content, in_mapped));
    content->map = map;
    cache->map_bytes += map_size(content);
    rfs_list_append(&cache->mapped, &content->in_mapped);
}

void rfs_content_want_map(struct rfs_content *content)
{
    if (content->map) {
        rfs_list_remove(&content->in_mapped);
        rfs_list_append(&content->cache->mapped, &content->in_mapped);
    } else if (content->fresh) {
        uint32_t *map = calloc(1, map_size(content));

        if (map)
            rfs_content_set_map(content, map);
    } else if (!content->surveying) {
        rfs_meta_op_load_map(content, 0);
    }
}

void rfs_content_note_loss(struct rfs_content *content)
{
    content->losses++;
    content->stamp = 0;
}

void rfs_content_set_present(struct rfs_content *content, uint64_t extent, uint32_t present)
{
    uint32_t length = rfs_extent_length(content->size, extent);

    if (!content->map || (content->map[extent] & ~present))
        rfs_content_note_loss(content);
    if (!content->map)
        return;
    rfs_content_set_stored(content, content->stored + rfs_blocks_bytes(present, length) -
                                        rfs_blocks_bytes(content->map[extent], length));
    content->map[extent] = present;
    rfs_content_changed(content);
}

void rfs_content_set_allocated(struct rfs_content *content, uint64_t allocated)
{
    content->cache->allocated += allocated - content->allocated;
    content->allocated = allocated;
}

void rfs_content_set_stored(struct rfs_content *content, uint64_t stored)
{
    content->cache->stored += stored - content->stored;
    content->stored = stored;
}

struct rfs_cache_files rfs_content_files(const struct rfs_content *content)
{
    return (struct rfs_cache_files){ .directory = content->cache->directory.contents,
                                     .id = content->id,
                                     .size = content->size,
                                     .data = -1,
                                     .sums = -1 };
}

static void move_to(struct rfs_content *content, struct rfs_list *order)
{
    struct rfs_cache *cache = content->cache;

    cache->ghost_count -= content->order == &cache->ghosts;
    cache->ghost_count += order == &cache->ghosts;
    content->order = order;
    rfs_list_remove(&content->in_order);
    if (order)
        rfs_list_append(order, &content->in_order);
}

void rfs_content_changed(struct rfs_content *content)
{
    struct rfs_cache *cache = content->cache;
    struct rfs_list *order = &cache->ghosts;

    if (content->pinned || !rfs_list_empty(&content->holders))
        order = &cache->kept;
    else if (content->allocated || content->stored || content->writes)
        order = &cache->evictable;
    if (order != content->order)
        move_to(content, order);
    rfs_catalog_save(content);
}

struct rfs_content *rfs_content_by_id(const struct rfs_cache *cache, uint64_t id)
{
    return RFS_TABLE_FIND(&cache->by_id, id, struct rfs_content, by_id);
}

struct rfs_content *rfs_content_by_digest(const struct rfs_cache *cache,
                                          const struct rfs_hash *digest, uint64_t size)
{
    struct rfs_content *content =
        RFS_TABLE_FIND(&cache->by_digest, rfs_hash_key(digest), struct rfs_content, by_digest);

    while (content && !(rfs_hash_equal(&content->digest, digest) && content->size == size))
        content = RFS_TABLE_FIND_NEXT(content, struct rfs_content, by_digest);
    return content;
}

struct rfs_content *rfs_content_walk(const struct rfs_cache *cache,
                                     const struct rfs_content *content)
{
    return rfs_table_owner(rfs_table_walk(&cache->by_id, content ? &content->by_id : NULL),
                           offsetof(struct rfs_content, by_id));
}

static struct rfs_alias *find_alias(const struct rfs_cache *cache, const struct rfs_hash *identity)
{
    struct rfs_alias *alias =
        RFS_TABLE_FIND(&cache->by_identity, rfs_hash_key(identity), struct rfs_alias, by_identity);

    while (alias && !rfs_hash_equal(&alias->identity, identity))
        alias = RFS_TABLE_FIND_NEXT(alias, struct rfs_alias, by_identity);
    return alias;
}

static void drop_alias(struct rfs_alias *alias)
{
    rfs_table_remove(&alias->content->cache->by_identity, &alias->by_identity);
    rfs_list_remove(&alias->in_content);
    free(alias);
}

static void attach_alias(struct rfs_content *content, struct rfs_alias *alias)
{
    unsigned count = 0;

    for (const struct rfs_list *at = content->aliases.next; at != &content->aliases; at = at->next)
        count++;
    if (count == RFS_CONTENT_IDENTITIES)
        drop_alias(RFS_LIST_POP(&content->aliases, struct rfs_alias, in_content));
    alias->content = content;
    rfs_list_append(&content->aliases, &alias->in_content);
}

void rfs_content_add_identity(struct rfs_content *content, const struct rfs_hash *identity)
{
    struct rfs_alias *alias;

    if (!rfs_hash_known(identity) || find_alias(content->cache, identity))
        return;
    alias = calloc(1, sizeof(*alias));
    if (!alias)
        return;
    alias->identity = *identity;
    rfs_table_insert(&content->cache->by_identity, &alias->by_identity, rfs_hash_key(identity));
    attach_alias(content, alias);
    rfs_catalog_save(content);
}

void rfs_content_set_path(struct rfs_content *content, const char *path)
{
    char *copy = strndup(path, RFS_CONTENT_PATH_SIZE - 1);

    if (!copy)
        return;
    free(content->path);
    content->path = copy;
}

struct rfs_content *rfs_content_create(struct rfs_cache *cache, uint64_t id, uint64_t size)
{
    struct rfs_content *content = malloc(sizeof(*content));
    char *path = strdup("");

    if (!content || !path) {
        free(content);
        free(path);
        return NULL;
    }
    *content = (struct rfs_content){
        .cache = cache, .id = id, .size = size, .path = path, .slot = RFS_NO_SLOT
    };
    rfs_list_init(&content->aliases);
    rfs_list_init(&content->holders);
    rfs_table_insert(&cache->by_id, &content->by_id, id);
    return content;
}

static void drop_digest(struct rfs_content *content)
{
    if (rfs_hash_known(&content->digest))
        rfs_table_remove(&content->cache->by_digest, &content->by_digest);
    content->digest = (struct rfs_hash){ 0 };
}

static void release(struct rfs_table_entry *by_id)
{
    struct rfs_content *content = container_of(by_id, struct rfs_content, by_id);

    RFS_LIST_EACH (&content->aliases, alias, struct rfs_alias, in_content)
        drop_alias(alias);
    drop_digest(content);
    drop_map(content);
    move_to(content, NULL);
    rfs_list_remove(&content->in_unsaved);
    free(content->path);
    free(content);
}

void rfs_content_destroy_all(struct rfs_cache *cache)
{
    rfs_table_clear(&cache->by_id, release);
    rfs_table_clear(&cache->by_digest, NULL);
    rfs_table_clear(&cache->by_identity, NULL);
}

static uint64_t new_id(struct rfs_cache *cache)
{
    uint64_t id;

    do {
        id = rfs_random(&cache->id_seed);
    } while (id == 0 || rfs_content_by_id(cache, id));
    return id;
}

/* Takes its files off the books; the metadata operation that removes them counts them until they
 * are gone. */
static void give_up_files(struct rfs_content *content)
{
    struct rfs_cache *cache = content->cache;

    /* Without memory the files stay until the next audit. */
    if (!content->fresh)
        rfs_meta_op_remove(cache, content->id, content->allocated);
    cache->leaving -= content->shedding;
    content->shedding = 0;
    rfs_content_set_allocated(content, 0);
    rfs_content_set_stored(content, 0);
    rfs_table_remove(&cache->by_id, &content->by_id);
}

void rfs_content_empty(struct rfs_content *content)
{
    give_up_files(content);
    content->id = new_id(content->cache);
    rfs_table_insert(&content->cache->by_id, &content->by_id, content->id);
    drop_map(content);
    rfs_content_note_loss(content);
    content->writes = 0;
    content->passed = RFS_NEVER_PASSED;
    content->fresh = true;
    content->audited = true;
    content->surveying = false;
    content->verify_queued = false;
    rfs_content_changed(content);
}

void rfs_content_distrust(struct rfs_content *content)
{
    struct rfs_error error;

    rfs_fail(&error, RFS_IO, ESTALE,
             "the cached blocks of %s are not all of one version, and were dropped", content->path);
    rfs_error_report(&error);
    drop_digest(content);
    rfs_content_empty(content);
}

static void discard(struct rfs_content *content)
{
    give_up_files(content);
    rfs_catalog_erase(content);
    release(&content->by_id);
}

static void merge(struct rfs_content *survivor, struct rfs_content *other)
{
    struct rfs_cache_entry *holder;
    struct rfs_alias *alias;

    while ((alias = RFS_LIST_POP(&other->aliases, struct rfs_alias, in_content)))
        attach_alias(survivor, alias);
    while ((holder = RFS_LIST_POP(&other->holders, struct rfs_cache_entry, in_holders))) {
        holder->held = survivor;
        rfs_list_append(&survivor->holders, &holder->in_holders);
    }
    survivor->pinned |= other->pinned;
    survivor->verify_wanted |= other->verify_wanted;
    if (other->used_us > survivor->used_us) {
        survivor->used_us = other->used_us;
        rfs_content_set_path(survivor, other->path);
        move_to(survivor, NULL);
    }
    discard(other);
    rfs_content_changed(survivor);
}

struct rfs_content *rfs_content_set_digest(struct rfs_content *content,
                                           const struct rfs_hash *digest)
{
    struct rfs_content *twin = rfs_content_by_digest(content->cache, digest, content->size);

    if (twin && twin->stored >= content->stored && !content->stamp) {
        merge(twin, content);
        return twin;
    }
    if (twin)
        merge(content, twin);
    content->digest = *digest;
    rfs_table_insert(&content->cache->by_digest, &content->by_digest, rfs_hash_key(digest));
    rfs_catalog_save(content);
    return content;
}

static bool contradicts(const struct rfs_content *content, const struct rfs_cache_key *key)
{
    return content->size != key->size ||
           (rfs_hash_known(&key->digest) && rfs_hash_known(&content->digest) &&
            !rfs_hash_equal(&key->digest, &content->digest));
}

/* Blocks that came without a digest may be older than the one that a server gives later. They stay
 * with their version until the content is complete, unless a twin makes them needless. */
static struct rfs_content *offer_digest(struct rfs_content *content, const struct rfs_hash *digest)
{
    struct rfs_content *twin;

    if (content->fresh)
        return rfs_content_set_digest(content, digest);
    twin = rfs_content_by_digest(content->cache, digest, content->size);
    if (!twin || twin->stored < content->stored)
        return content;
    merge(twin, content);
    return twin;
}

void rfs_content_take_writer(struct rfs_content *content, const struct rfs_cache_key *key)
{
    bool shared = rfs_hash_known(&content->digest);

    if (shared && rfs_hash_known(&key->digest))
        return;
    drop_digest(content);
    RFS_LIST_EACH (&content->aliases, alias, struct rfs_alias, in_content) {
        if (rfs_hash_equal(&alias->identity, &key->identity))
            continue;
        drop_alias(alias);
        shared = true;
    }
    /* Ahead of the blocks, so that a crash does not leave them under the old names. */
    if (shared)
        rfs_catalog_save_next(content);
}

struct rfs_content *rfs_content_find(struct rfs_cache_entry *entry)
{
    const struct rfs_cache_key *key = &entry->key;
    struct rfs_alias *alias = find_alias(entry->cache, &key->identity);
    struct rfs_content *content = alias ? alias->content : NULL;

    if (content && contradicts(content, key)) {
        rfs_catalog_save(content);
        drop_alias(alias);
        content = NULL;
    }
    if (!rfs_hash_known(&key->digest))
        return content;
    if (content)
        return rfs_hash_known(&content->digest) ? content : offer_digest(content, &key->digest);
    content = rfs_content_by_digest(entry->cache, &key->digest, key->size);
    if (content)
        rfs_content_add_identity(content, &key->identity);
    return content;
}

/* Keeps the number of contents, and with it memory and the catalog, within bounds. */
static bool make_place(struct rfs_cache *cache)
{
    uint64_t max_ghosts = cache->limit / GHOST_SHARE / RFS_CATALOG_RECORD_SIZE;
    struct rfs_list *order;

    while (cache->ghost_count > max_ghosts)
        discard(RFS_LIST_POP(&cache->ghosts, struct rfs_content, in_order));
    if (cache->by_id.count < RFS_MAX_CONTENTS)
        return true;
    order = cache->ghost_count ? &cache->ghosts : &cache->evictable;
    if (rfs_list_empty(order))
        return false;
    discard(RFS_LIST_POP(order, struct rfs_content, in_order));
    return true;
}

struct rfs_content *rfs_content_obtain(struct rfs_cache_entry *entry)
{
    struct rfs_content *content = rfs_content_find(entry);
    const struct rfs_cache_key *key = &entry->key;

    if (content || !make_place(entry->cache))
        return content;
    content = rfs_content_create(entry->cache, new_id(entry->cache), key->size);
    if (!content)
        return NULL;
    content->fresh = true;
    content->audited = true;
    rfs_content_set_path(content, key->path);
    rfs_content_add_identity(content, &key->identity);
    rfs_content_changed(content);
    return rfs_hash_known(&key->digest) ? rfs_content_set_digest(content, &key->digest) : content;
}
