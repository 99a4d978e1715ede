#include "fs/cache/index/content.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define MAP_BUDGET (16 * RFS_MIB)

struct removal {
    struct rfs_meta_op op;
    struct rfs_cache_index *index;
    uint64_t id;
    uint64_t allocated;
};

static uint64_t map_size(const struct rfs_content *content)
{
    return rfs_extent_count(content->size) * sizeof(*content->map);
}

static void drop_map(struct rfs_content *content)
{
    if (content->map)
        content->index->map_bytes -= map_size(content);
    free(content->map);
    content->map = NULL;
    rfs_list_remove(&content->in_mapped);
}

void rfs_content_set_map(struct rfs_content *content, uint32_t *map)
{
    struct rfs_cache_index *index = content->index;

    drop_map(content);
    while (index->map_bytes + map_size(content) > MAP_BUDGET)
        drop_map(RFS_LIST_POP(&index->mapped, struct rfs_content, in_mapped));
    content->map = map;
    index->map_bytes += map_size(content);
    rfs_list_append(&index->mapped, &content->in_mapped);
}

bool rfs_content_touch_map(struct rfs_content *content)
{
    if (content->map) {
        rfs_list_remove(&content->in_mapped);
        rfs_list_append(&content->index->mapped, &content->in_mapped);
    } else if (content->fresh) {
        uint32_t *map = calloc(1, map_size(content));

        if (map)
            rfs_content_set_map(content, map);
    }
    return content->map || content->fresh;
}

void rfs_content_note_loss(struct rfs_content *content)
{
    content->losses++;
    content->stamp = 0;
}

void rfs_content_set_present(struct rfs_content *content, uint64_t extent, uint32_t present)
{
    uint32_t length = rfs_extent_length(content->size, extent);

    assert(extent < rfs_extent_count(content->size));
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
    content->index->allocated += allocated - content->allocated;
    content->allocated = allocated;
}

void rfs_content_set_stored(struct rfs_content *content, uint64_t stored)
{
    content->index->stored += stored - content->stored;
    content->stored = stored;
}

struct rfs_cache_files rfs_content_files(const struct rfs_content *content)
{
    return (struct rfs_cache_files){ .directory = content->index->disk->directory.contents,
                                     .id = content->id,
                                     .size = content->size,
                                     .data = -1,
                                     .sums = -1 };
}

static void move_to(struct rfs_content *content, struct rfs_list *order)
{
    struct rfs_cache_index *index = content->index;

    index->ghost_count -= content->order == &index->ghosts;
    index->ghost_count += order == &index->ghosts;
    content->order = order;
    rfs_list_remove(&content->in_order);
    if (order)
        rfs_list_append(order, &content->in_order);
}

void rfs_content_changed(struct rfs_content *content)
{
    struct rfs_cache_index *index = content->index;
    struct rfs_list *order = &index->ghosts;

    if (rfs_content_is_pinned(content) || !rfs_list_empty(&content->holders))
        order = &index->kept;
    else if (content->allocated || content->stored || content->writes)
        order = &index->evictable;
    if (order != content->order)
        move_to(content, order);
    content->index->events->changed(content);
}

void rfs_content_link(struct rfs_content_link *link, struct rfs_content *content)
{
    bool was_pinned = rfs_content_is_pinned(content);

    assert(!link->content);
    link->content = content;
    rfs_list_append(&content->links, &link->in_links);
    content->pinned_links += link->pinned;
    if (link->pinned && !was_pinned)
        rfs_content_changed(content);
}

void rfs_content_unpin_link(struct rfs_content_link *link)
{
    if (link->pinned && link->content && --link->content->pinned_links == 0)
        rfs_content_changed(link->content);
    link->pinned = false;
}

void rfs_content_unlink(struct rfs_content_link *link)
{
    rfs_content_unpin_link(link);
    rfs_list_remove(&link->in_links);
    link->content = NULL;
}

void rfs_cache_index_settle_pins(struct rfs_cache_index *index, bool links_loaded)
{
    RFS_LIST_EACH (&index->kept, content, struct rfs_content, in_order) {
        if (!content->pin_is_presumed)
            continue;
        content->pin_is_presumed = false;
        content->pinned = !links_loaded && !content->pinned_links;
        if (!content->pinned_links)
            rfs_content_changed(content);
    }
}

struct rfs_content *rfs_content_by_id(const struct rfs_cache_index *index, uint64_t id)
{
    return RFS_TABLE_FIND(&index->by_id, id, struct rfs_content, by_id);
}

struct rfs_content *rfs_content_by_digest(const struct rfs_cache_index *index,
                                          const struct rfs_hash *digest, uint64_t size)
{
    struct rfs_content *content =
        RFS_TABLE_FIND(&index->by_digest, rfs_hash_key(digest), struct rfs_content, by_digest);

    while (content && !(rfs_hash_equal(&content->digest, digest) && content->size == size))
        content = RFS_TABLE_FIND_NEXT(content, struct rfs_content, by_digest);
    return content;
}

struct rfs_content *rfs_content_walk(const struct rfs_cache_index *index,
                                     const struct rfs_content *content)
{
    return rfs_table_owner(rfs_table_walk(&index->by_id, content ? &content->by_id : NULL),
                           offsetof(struct rfs_content, by_id));
}

static struct rfs_alias *find_alias(const struct rfs_cache_index *index,
                                    const struct rfs_hash *identity)
{
    struct rfs_alias *alias =
        RFS_TABLE_FIND(&index->by_identity, rfs_hash_key(identity), struct rfs_alias, by_identity);

    while (alias && !rfs_hash_equal(&alias->identity, identity))
        alias = RFS_TABLE_FIND_NEXT(alias, struct rfs_alias, by_identity);
    return alias;
}

static void drop_alias(struct rfs_alias *alias)
{
    rfs_table_remove(&alias->content->index->by_identity, &alias->by_identity);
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

    if (!rfs_hash_known(identity) || find_alias(content->index, identity))
        return;
    alias = calloc(1, sizeof(*alias));
    if (!alias)
        return;
    alias->identity = *identity;
    rfs_table_insert(&content->index->by_identity, &alias->by_identity, rfs_hash_key(identity));
    attach_alias(content, alias);
    content->index->events->changed(content);
}

void rfs_content_set_path(struct rfs_content *content, const char *path)
{
    char *copy = strndup(path, RFS_CONTENT_PATH_SIZE - 1);

    if (!copy)
        return;
    free(content->path);
    content->path = copy;
}

struct rfs_content *rfs_content_create(struct rfs_cache_index *index, uint64_t id, uint64_t size)
{
    struct rfs_content *content = malloc(sizeof(*content));
    char *path = strdup("");

    if (!content || !path) {
        free(content);
        free(path);
        return NULL;
    }
    *content = (struct rfs_content){
        .index = index, .id = id, .size = size, .path = path, .slot = RFS_NO_SLOT
    };
    rfs_list_init(&content->aliases);
    rfs_list_init(&content->holders);
    rfs_list_init(&content->links);
    rfs_table_insert(&index->by_id, &content->by_id, id);
    return content;
}

static void drop_digest(struct rfs_content *content)
{
    if (rfs_hash_known(&content->digest))
        rfs_table_remove(&content->index->by_digest, &content->by_digest);
    content->digest = (struct rfs_hash){ 0 };
}

static void release(struct rfs_table_entry *by_id)
{
    struct rfs_content *content = container_of(by_id, struct rfs_content, by_id);
    struct rfs_content_link *link;

    while ((link = RFS_LIST_POP(&content->links, struct rfs_content_link, in_links)))
        link->content = NULL;
    RFS_LIST_EACH (&content->aliases, alias, struct rfs_alias, in_content)
        drop_alias(alias);
    drop_digest(content);
    drop_map(content);
    move_to(content, NULL);
    rfs_list_remove(&content->in_unsaved);
    free(content->path);
    free(content);
}

int rfs_cache_index_init(struct rfs_cache_index *index, struct rfs_cache_disk *disk,
                         const struct rfs_index_events *events)
{
    index->disk = disk;
    index->events = events;
    rfs_list_init(&index->evictable);
    rfs_list_init(&index->kept);
    rfs_list_init(&index->ghosts);
    rfs_list_init(&index->mapped);
    return getrandom(&index->id_seed, sizeof(index->id_seed), 0) < 0 ? -errno : 0;
}

void rfs_cache_index_destroy(struct rfs_cache_index *index)
{
    rfs_table_clear(&index->by_id, release);
    rfs_table_clear(&index->by_digest, NULL);
    rfs_table_clear(&index->by_identity, NULL);
    assert(index->ghost_count == 0 && index->map_bytes == 0);
}

static uint64_t new_id(struct rfs_cache_index *index)
{
    uint64_t id;

    do {
        id = rfs_random(&index->id_seed);
    } while (id == 0 || rfs_content_by_id(index, id));
    return id;
}

static int remove_files(struct rfs_meta_op *op)
{
    op->files.directory = op->disk->directory.contents;
    op->files.id = container_of(op, struct removal, op)->id;
    return rfs_cache_files_remove(&op->files);
}

static void files_removed(struct rfs_meta_op *op)
{
    struct removal *removal = container_of(op, struct removal, op);

    removal->index->leaving -= removal->allocated;
    if (op->result == 0)
        removal->index->allocated -= removal->allocated;
    free(removal);
}

void rfs_cache_index_remove_files(struct rfs_cache_index *index, uint64_t id, uint64_t allocated)
{
    struct removal *removal = malloc(sizeof(*removal));

    if (!removal)
        return;
    *removal = (struct removal){
        .op = { .action = "remove an entry", .run = remove_files, .done = files_removed },
        .index = index,
        .id = id,
        .allocated = allocated,
    };
    index->allocated += allocated;
    index->leaving += allocated;
    rfs_meta_op_submit(index->disk, &removal->op, NULL);
}

/* Detaches the content from its files and its id, and queues the removal of the files. */
static void give_up_files(struct rfs_content *content)
{
    struct rfs_cache_index *index = content->index;

    if (!content->fresh)
        rfs_cache_index_remove_files(index, content->id, content->allocated);
    index->leaving -= content->shedding;
    content->shedding = 0;
    rfs_content_set_allocated(content, 0);
    rfs_content_set_stored(content, 0);
    rfs_table_remove(&index->by_id, &content->by_id);
}

void rfs_content_empty(struct rfs_content *content)
{
    give_up_files(content);
    content->id = new_id(content->index);
    rfs_table_insert(&content->index->by_id, &content->by_id, content->id);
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
    assert(rfs_list_empty(&content->holders) && content->pinned_links == 0);
    give_up_files(content);
    content->index->events->discarded(content);
    release(&content->by_id);
}

static void move_links(struct rfs_content *survivor, struct rfs_content *other)
{
    struct rfs_content_link *link;

    if (rfs_list_empty(&other->links))
        return;
    while ((link = RFS_LIST_POP(&other->links, struct rfs_content_link, in_links))) {
        link->content = survivor;
        rfs_list_append(&survivor->links, &link->in_links);
    }
    survivor->pinned_links += other->pinned_links;
    other->pinned_links = 0;
    survivor->index->events->relinked(survivor);
}

static void merge(struct rfs_content *survivor, struct rfs_content *other)
{
    struct rfs_content_hold *holder;
    struct rfs_alias *alias;

    while ((alias = RFS_LIST_POP(&other->aliases, struct rfs_alias, in_content)))
        attach_alias(survivor, alias);
    while ((holder = RFS_LIST_POP(&other->holders, struct rfs_content_hold, in_holders))) {
        holder->content = survivor;
        rfs_list_append(&survivor->holders, &holder->in_holders);
    }
    move_links(survivor, other);
    survivor->pinned |= other->pinned;
    survivor->selection = rfs_max(survivor->selection, other->selection);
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
    struct rfs_content *twin = rfs_content_by_digest(content->index, digest, content->size);

    assert(!rfs_hash_known(&content->digest) && rfs_hash_known(digest));
    if (twin && twin->stored >= content->stored && !content->stamp) {
        merge(twin, content);
        return twin;
    }
    if (twin)
        merge(content, twin);
    content->digest = *digest;
    rfs_table_insert(&content->index->by_digest, &content->by_digest, rfs_hash_key(digest));
    content->index->events->changed(content);
    return content;
}

static bool contradicts(const struct rfs_content *content, const struct rfs_cache_key *key)
{
    return content->size != key->size ||
           (rfs_hash_known(&key->digest) && rfs_hash_known(&content->digest) &&
            !rfs_hash_equal(&key->digest, &content->digest));
}

/* Blocks that were stored without a digest may be older than the digest that a server gives later.
 * So they are not filed under it until the content is complete. If a content with that digest
 * already has at least as much, it replaces them. */
static struct rfs_content *offer_digest(struct rfs_content *content, const struct rfs_hash *digest)
{
    struct rfs_content *twin;

    if (content->fresh)
        return rfs_content_set_digest(content, digest);
    twin = rfs_content_by_digest(content->index, digest, content->size);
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
    /* The record is saved before the blocks, so a crash cannot leave them under the old names. */
    if (shared)
        content->index->events->unshared(content);
}

struct rfs_content *rfs_content_peek(const struct rfs_cache_index *index,
                                     const struct rfs_cache_key *key)
{
    const struct rfs_alias *alias = find_alias(index, &key->identity);

    if (alias && !contradicts(alias->content, key))
        return alias->content;
    return rfs_content_by_digest(index, &key->digest, key->size);
}

struct rfs_content *rfs_content_find(struct rfs_cache_index *index, const struct rfs_cache_key *key)
{
    struct rfs_alias *alias = find_alias(index, &key->identity);
    struct rfs_content *content;

    assert(rfs_loop_is_current(index->disk->loop));
    if (!alias)
        alias = find_alias(index, &key->former_identity);
    content = alias ? alias->content : NULL;
    if (content && contradicts(content, key)) {
        content->index->events->changed(content);
        drop_alias(alias);
        content = NULL;
    }
    if (content)
        rfs_content_add_identity(content, &key->identity);
    if (!rfs_hash_known(&key->digest))
        return content;
    if (content)
        return rfs_hash_known(&content->digest) ? content : offer_digest(content, &key->digest);
    content = rfs_content_by_digest(index, &key->digest, key->size);
    if (content)
        rfs_content_add_identity(content, &key->identity);
    return content;
}

/* Keeps the number of contents, and with it memory and the catalog, within bounds. */
static bool make_place(struct rfs_cache_index *index)
{
    struct rfs_list *order;

    while (index->ghost_count > index->max_ghosts)
        discard(RFS_LIST_POP(&index->ghosts, struct rfs_content, in_order));
    if (index->by_id.count < RFS_MAX_CONTENTS)
        return true;
    order = index->ghost_count ? &index->ghosts : &index->evictable;
    if (rfs_list_empty(order))
        return false;
    discard(RFS_LIST_POP(order, struct rfs_content, in_order));
    return true;
}

struct rfs_content *rfs_content_obtain(struct rfs_cache_index *index,
                                       const struct rfs_cache_key *key)
{
    struct rfs_content *content = rfs_content_find(index, key);

    if (content || !make_place(index))
        return content;
    content = rfs_content_create(index, new_id(index), key->size);
    if (!content)
        return NULL;
    content->fresh = true;
    content->audited = true;
    rfs_content_set_path(content, key->path);
    rfs_content_add_identity(content, &key->identity);
    rfs_content_changed(content);
    return rfs_hash_known(&key->digest) ? rfs_content_set_digest(content, &key->digest) : content;
}

void rfs_content_submit(const struct rfs_content *content, struct rfs_meta_op *op)
{
    struct rfs_cache_files files = rfs_content_files(content);

    rfs_meta_op_submit(content->index->disk, op, &files);
}

struct rfs_content *rfs_content_after_op(const struct rfs_cache_index *index,
                                         const struct rfs_meta_op *op)
{
    struct rfs_content *content = rfs_content_by_id(index, op->files.id);

    assert(op->files.size);
    if (content) {
        rfs_content_set_allocated(content, op->allocated);
        rfs_content_changed(content);
    }
    return content;
}
