/* Turns what a warming brought into the cache into manifests. */
#include "common/text.h"
#include "fs/cache/private.h"

#include <assert.h>
#include <errno.h>

uint64_t rfs_cache_record_size(size_t text_size)
{
    return rfs_manifest_record_size(text_size);
}

static bool add_file(struct rfs_manifest *manifest, const struct rfs_cache_name *name, bool pin)
{
    const char *below = rfs_path_below(manifest->path, name->path);
    const struct rfs_cache_entry *entry = name->entry;
    struct rfs_manifest_file *file;

    assert(below && (!entry || entry->hold.content));
    file =
        rfs_manifest_add_file(manifest, below, entry ? &entry->key : &(struct rfs_cache_key){ 0 });
    if (!file)
        return false;
    file->link.pinned = pin;
    if (entry)
        rfs_content_link(&file->link, entry->hold.content);
    return true;
}

/* False without memory. */
static bool add_manifest(struct rfs_list *all, const struct rfs_cache_model *model, bool pin)
{
    struct rfs_manifest *manifest = rfs_manifest_create(model->path, model->target);

    if (!manifest)
        return false;
    rfs_list_append(all, &manifest->in_set);
    RFS_LIST_EACH (&model->names, name, struct rfs_cache_name, in_model) {
        if (!add_file(manifest, name, pin))
            return false;
    }
    return rfs_manifest_add_names(manifest, model->saved_names, model->saved_size);
}

int rfs_cache_record(struct rfs_cache *cache, const struct rfs_cache_model *first, bool pin,
                     struct rfs_error *error)
{
    struct rfs_list all;

    assert(first);
    rfs_list_init(&all);
    for (const struct rfs_cache_model *model = first; model; model = model->next) {
        if (!add_manifest(&all, model, pin)) {
            rfs_manifest_destroy_all(&all);
            return rfs_fail_memory(error);
        }
    }
    if (rfs_manifests_add(&cache->manifests, &all) == 0)
        rfs_manifest_store_save(&cache->store);
    else if (pin)
        return rfs_fail(error, RFS_CAPACITY, ENOSPC,
                        "cannot pin %s: too many files are pinned, so unpin something",
                        first->path);
    return 0;
}

bool rfs_cache_next_names(const struct rfs_cache *cache, struct rfs_cache_names *names)
{
    const struct rfs_list *all = &cache->manifests.all;
    const struct rfs_list *next = names->manifest ? names->manifest->in_set.next : all->next;
    const struct rfs_manifest *manifest;
    bool stored = true;

    if (next == all)
        return false;
    manifest = container_of(next, struct rfs_manifest, in_set);
    *names = (struct rfs_cache_names){ .path = manifest->path,
                                       .data = manifest->names,
                                       .size = manifest->names_size,
                                       .manifest = manifest };
    RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest) {
        names->pinned |= file->link.pinned;
        stored &= (file->link.content ? file->link.content->stored : 0) == file->key.size;
    }
    names->cached = names->pinned || stored;
    return true;
}

uint64_t rfs_cache_names_generation(const struct rfs_cache *cache)
{
    return cache->manifests.generation;
}

struct rfs_hash rfs_cache_warmed_digest(const struct rfs_cache *cache,
                                        const struct rfs_hash *identity)
{
    const struct rfs_manifest_file *file =
        RFS_TABLE_FIND(&cache->manifests.by_identity, rfs_hash_key(identity),
                       struct rfs_manifest_file, by_identity);

    if (!file || !rfs_hash_equal(&file->key.identity, identity))
        return (struct rfs_hash){ 0 };
    return file->link.content && rfs_hash_known(&file->link.content->digest)
               ? file->link.content->digest
               : file->key.digest;
}

bool rfs_cache_commit(struct rfs_cache *cache, struct rfs_cache_wait *wait)
{
    rfs_manifest_store_flush(&cache->store);
    return rfs_cache_settle(cache, wait);
}

int rfs_cache_check_commit(const struct rfs_cache *cache, struct rfs_error *error)
{
    if (cache->store.result == 0)
        return 0;
    return rfs_fail_errno(error, RFS_IO, -cache->store.result,
                          "the change of pins may not outlast the mount, because it cannot be "
                          "written to cache_dir %s",
                          cache->path);
}
