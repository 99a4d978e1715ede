/* What an administrator does to contents, chosen by the path that they were last opened under. */
#include "common/text.h"
#include "fs/cache/private.h"

#include <string.h>

static const char *without_root(const char *path)
{
    return path + strspn(path, "/");
}

static bool is_chosen(const struct rfs_content *content, const char *under)
{
    const char *path = without_root(content->path);
    const char *prefix = without_root(under);
    size_t length = strlen(prefix);

    if (!content->allocated && !content->stored && !content->pinned)
        return false;
    while (length && prefix[length - 1] == '/')
        length--;
    /* A stored path may have been cut short. */
    if (strlen(content->path) == RFS_CONTENT_PATH_SIZE - 1)
        length = rfs_min(length, strlen(path));
    return length == 0 ||
           (strncmp(path, prefix, length) == 0 && (path[length] == '/' || path[length] == '\0'));
}

static json_t *describe(const struct rfs_content *content)
{
    struct rfs_hash_text digest = rfs_hash_text(&content->digest);

    return json_pack("{s:o, s:s?, s:o, s:o, s:o, s:o, s:b, s:b, s:b}", "path",
                     rfs_text_json(content->path), "digest",
                     rfs_hash_known(&content->digest) ? digest.text : NULL, "size",
                     rfs_count_json(content->size), "stored", rfs_count_json(content->stored),
                     "allocated", rfs_count_json(content->allocated), "last_used",
                     rfs_count_json(content->used_us / RFS_SECOND), "pinned", content->pinned,
                     "verified", content->stamp != 0, "in_use", !rfs_list_empty(&content->holders));
}

json_t *rfs_cache_list(const struct rfs_cache *cache, const char *under, uint64_t *position,
                       size_t max)
{
    json_t *entries = json_array();
    uint64_t index = 0;

    for (const struct rfs_content *content = rfs_content_walk(&cache->index, NULL);
         content && entries; content = rfs_content_walk(&cache->index, content)) {
        if (index++ < *position || !is_chosen(content, under))
            continue;
        if (json_array_size(entries) == max) {
            *position = index - 1;
            return entries;
        }
        if (json_array_append_new(entries, describe(content))) {
            json_decref(entries);
            return NULL;
        }
    }
    *position = 0;
    return entries;
}

struct rfs_cache_tally rfs_cache_evict(struct rfs_cache *cache, const char *under)
{
    struct rfs_cache_tally tally = { 0 };

    RFS_LIST_EACH (&cache->index.kept, content, struct rfs_content, in_order)
        tally.kept += is_chosen(content, under);
    RFS_LIST_EACH (&cache->index.evictable, content, struct rfs_content, in_order) {
        if (!is_chosen(content, under))
            continue;
        tally.entries++;
        tally.bytes += content->allocated;
        /* Forget its visits, so that it may evict as a new content does when it is read again. */
        content->previous_visit_us = 0;
        content->visit_bytes = 0;
        rfs_content_empty(content);
    }
    return tally;
}

struct rfs_cache_tally rfs_cache_unpin(struct rfs_cache *cache, const char *under)
{
    struct rfs_cache_tally tally = { 0 };

    RFS_LIST_EACH (&cache->index.kept, content, struct rfs_content, in_order) {
        if (!content->pinned || !is_chosen(content, under))
            continue;
        tally.entries++;
        tally.bytes += content->allocated;
        content->pinned = false;
        rfs_content_changed(content);
        rfs_room_note_use(content, 0);
    }
    return tally;
}

bool rfs_cache_verify(struct rfs_cache *cache, const char *under, struct rfs_cache_check *check)
{
    for (struct rfs_content *content = rfs_content_walk(&cache->index, NULL); content;
         content = rfs_content_walk(&cache->index, content)) {
        if (content->stored && is_chosen(content, under) &&
            !rfs_verifier_add(cache->verifier, content, check))
            break;
    }
    return check->unfinished > 0;
}
