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

int rfs_cache_record(struct rfs_cache *cache, const struct rfs_cache_model *model, bool pin,
                     struct rfs_error *error)
{
    struct rfs_manifest *manifest = rfs_manifest_create(model->path, model->target);

    if (!manifest)
        return rfs_fail_memory(error);
    RFS_LIST_EACH (&model->names, name, struct rfs_cache_name, in_model) {
        if (!add_file(manifest, name, pin)) {
            rfs_manifest_destroy(manifest);
            return rfs_fail_memory(error);
        }
    }
    rfs_manifest_store_save(&cache->store);
    if (rfs_manifests_add(&cache->manifests, manifest) && pin)
        return rfs_fail(error, RFS_CAPACITY, ENOSPC,
                        "cannot pin %s: too many files are pinned, so unpin something",
                        model->path);
    return 0;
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
