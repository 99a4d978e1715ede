/* What an administrator does to manifests and contents, which are chosen by path. */
#include "common/text.h"
#include "fs/cache/private.h"

#include <inttypes.h>
#include <string.h>

static const char *without_root(const char *path)
{
    return path + strspn(path, "/");
}

/* As rfs_path_below, for paths from the mount's root with or without their first slash. */
static const char *below(const char *directory, const char *path)
{
    directory = without_root(directory);
    return *directory ? rfs_path_below(directory, without_root(path)) : path;
}

static bool is_listed_under(const struct rfs_content *content, const char *under)
{
    const char *path = without_root(content->path);

    /* A stored path may have been cut short. */
    return below(under, path) || (strlen(content->path) == RFS_CONTENT_PATH_SIZE - 1 &&
                                  strncmp(path, without_root(under), strlen(path)) == 0);
}

/* Chooses the files that are at or below `under` if the manifest is taken to be at `root`. */
static void choose_files(struct rfs_manifest *manifest, const char *root, const char *under)
{
    const char *part = below(under, root) ? "" : below(root, under);

    if (!part)
        return;
    RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest) {
        if (below(part, file->name))
            file->chosen = manifest->chosen = true;
    }
}

/* Returns how many manifests have a chosen file. */
static uint64_t choose_manifests(struct rfs_manifests *set, const struct rfs_cache_choice *choice)
{
    uint64_t count = 0;

    RFS_LIST_EACH (&set->all, manifest, struct rfs_manifest, in_set) {
        manifest->chosen = false;
        RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest)
            file->chosen = false;
        choose_files(manifest, manifest->path, choice->name);
        count += manifest->chosen;
    }
    if (count)
        return count;
    RFS_LIST_EACH (&set->all, manifest, struct rfs_manifest, in_set) {
        choose_files(manifest, manifest->target, choice->name);
        /* A directory is one model by any name, but a file may be a blob that several share. */
        if (choice->is_directory) {
            choose_files(manifest, manifest->path, choice->path);
            choose_files(manifest, manifest->target, choice->path);
        }
        count += manifest->chosen;
    }
    return count;
}

static bool is_chosen(const struct rfs_content *content, const struct rfs_cache_choice *choice)
{
    if (!content->allocated && !content->stored && !rfs_content_is_pinned(content))
        return false;
    RFS_LIST_EACH (&content->links, file, struct rfs_manifest_file, link.in_links) {
        if (file->chosen)
            return true;
    }
    return (choice->selection && content->selection == choice->selection) ||
           is_listed_under(content, choice->name) ||
           (choice->path && is_listed_under(content, choice->path));
}

/* Sets `chosen` in every manifest, file and content, and counts the matches. */
static struct rfs_cache_tally choose(struct rfs_cache *cache, const struct rfs_cache_choice *choice)
{
    struct rfs_cache_tally tally = { 0 };

    cache->cursor = (struct rfs_cache_cursor){ 0 };
    if (rfs_manifests_prune(&cache->manifests))
        rfs_manifest_store_save(&cache->store);
    tally.matched_models = choose_manifests(&cache->manifests, choice);
    for (struct rfs_content *content = NULL;
         (content = rfs_content_walk(&cache->index, content));) {
        content->chosen = is_chosen(content, choice);
        tally.matched_entries += content->chosen;
    }
    return tally;
}

static json_t *describe_content(const struct rfs_content *content)
{
    struct rfs_hash_text digest = rfs_hash_text(&content->digest);

    return json_pack(
        "{s:o, s:s?, s:o, s:o, s:o, s:o, s:b, s:b, s:b, s:o, s:b}", "path",
        rfs_text_json(content->path), "digest",
        rfs_hash_known(&content->digest) ? digest.text : NULL, "size",
        rfs_count_json(content->size), "stored", rfs_count_json(content->stored), "allocated",
        rfs_count_json(content->allocated), "last_used",
        rfs_count_json(content->used_us / RFS_SECOND), "pinned", rfs_content_is_pinned(content),
        "verified", content->stamp != 0, "in_use", !rfs_list_empty(&content->holders), "id",
        json_sprintf("%016" PRIx64, content->id), "in_model", !rfs_list_empty(&content->links));
}

static json_t *describe_manifest(const struct rfs_manifest *manifest)
{
    uint64_t files = 0;
    uint64_t pinned_files = 0;
    uint64_t size = 0;
    uint64_t stored = 0;
    uint64_t used_us = 0;

    RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest) {
        const struct rfs_content *content = file->link.content;

        files++;
        pinned_files += file->link.pinned;
        size += file->key.size;
        stored += content ? content->stored : 0;
        used_us = rfs_max(used_us, content ? content->used_us : 0);
    }
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:b, s:o, s:b}", "path",
                     rfs_text_json(manifest->path), "target", rfs_text_json(manifest->target),
                     "files", rfs_count_json(files), "size", rfs_count_json(size), "stored",
                     rfs_count_json(stored), "last_used", rfs_count_json(used_us / RFS_SECOND),
                     "pinned", pinned_files > 0, "pinned_files", rfs_count_json(pinned_files),
                     "replaced", manifest->replaced);
}

static uint64_t hash_choice(const struct rfs_cache_choice *choice)
{
    const char *path = choice->path ? choice->path : "";
    const uint64_t numbers[] = { choice->selection, choice->is_directory };
    const struct rfs_hash parts[] = { rfs_hash_of(choice->name, strlen(choice->name)),
                                      rfs_hash_of(path, strlen(path)),
                                      rfs_hash_of(numbers, sizeof(numbers)) };
    const struct rfs_hash hash = rfs_hash_of(parts, sizeof(parts));

    return rfs_hash_key(&hash);
}

/* The last entry of the page before, if the files of the manifests are still chosen for it. */
static struct rfs_content *resume(const struct rfs_cache *cache, uint64_t choice, uint64_t position)
{
    const struct rfs_cache_cursor *cursor = &cache->cursor;

    if (!position || cursor->position != position || cursor->choice != choice ||
        cursor->generation != cache->manifests.generation)
        return NULL;
    return rfs_content_by_id(&cache->index, cursor->content_id);
}

json_t *rfs_cache_list(struct rfs_cache *cache, const struct rfs_cache_choice *choice,
                       uint64_t *position, size_t max)
{
    json_t *models = json_array();
    json_t *entries = json_array();
    uint64_t choice_hash = hash_choice(choice);
    struct rfs_content *content = resume(cache, choice_hash, *position);
    uint64_t end = *position + max;
    uint64_t index = content ? *position : 0;
    int failed = 0;

    if (!content) {
        choose(cache, choice);
        RFS_LIST_EACH (&cache->manifests.all, manifest, struct rfs_manifest, in_set) {
            if (manifest->chosen && ++index > *position && index <= end)
                failed |= json_array_append_new(models, describe_manifest(manifest));
        }
    }
    while (index <= end && (content = rfs_content_walk(&cache->index, content))) {
        if (!is_chosen(content, choice) || ++index <= *position || index > end)
            continue;
        failed |= json_array_append_new(entries, describe_content(content));
        cache->cursor = (struct rfs_cache_cursor){ choice_hash, index, cache->manifests.generation,
                                                   content->id };
    }
    *position = index > end ? end : 0;
    if (!failed)
        return json_pack("{s:o, s:o}", "entries", entries, "models", models);
    json_decref(models);
    json_decref(entries);
    return NULL;
}

static void note_pinning_model(struct rfs_cache_tally *tally, const struct rfs_content *content)
{
    RFS_LIST_EACH (&content->links, file, struct rfs_manifest_file, link.in_links) {
        if (file->link.pinned) {
            tally->pinned_by = file->manifest->path;
            return;
        }
    }
}

struct rfs_cache_tally rfs_cache_evict(struct rfs_cache *cache,
                                       const struct rfs_cache_choice *choice)
{
    struct rfs_cache_tally tally = choose(cache, choice);

    RFS_LIST_EACH (&cache->index.kept, content, struct rfs_content, in_order) {
        if (!content->chosen)
            continue;
        tally.kept++;
        note_pinning_model(&tally, content);
    }
    RFS_LIST_EACH (&cache->index.evictable, content, struct rfs_content, in_order) {
        if (!content->chosen)
            continue;
        tally.entries++;
        tally.bytes += content->allocated;
        /* Forget its visits, so that it may evict as a new content does when it is read again. */
        content->previous_visit_us = 0;
        content->visit_bytes = 0;
        rfs_content_empty(content);
    }
    if (rfs_manifests_prune(&cache->manifests))
        rfs_manifest_store_save(&cache->store);
    return tally;
}

/* Returns how many files lost a pin. */
static uint64_t unpin_files(const struct rfs_manifests *set)
{
    uint64_t count = 0;

    RFS_LIST_EACH (&set->all, manifest, struct rfs_manifest, in_set) {
        RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest) {
            count += file->chosen && file->link.pinned;
            if (file->chosen)
                rfs_content_unpin_link(&file->link);
        }
    }
    return count;
}

struct rfs_cache_tally rfs_cache_unpin(struct rfs_cache *cache,
                                       const struct rfs_cache_choice *choice)
{
    struct rfs_cache_tally tally = choose(cache, choice);
    struct rfs_content *content = NULL;

    while ((content = rfs_content_walk(&cache->index, content)))
        content->chosen &= rfs_content_is_pinned(content);
    tally.files = unpin_files(&cache->manifests);
    if (tally.files)
        rfs_manifest_store_save(&cache->store);
    while ((content = rfs_content_walk(&cache->index, content))) {
        if (!content->chosen)
            continue;
        content->pinned = false;
        rfs_content_changed(content);
        if (rfs_content_is_pinned(content)) {
            tally.still_pinned++;
            note_pinning_model(&tally, content);
        } else {
            tally.entries++;
            tally.bytes += content->allocated;
            rfs_room_note_use(content, 0);
        }
    }
    return tally;
}

bool rfs_cache_verify(struct rfs_cache *cache, const struct rfs_cache_choice *choice,
                      struct rfs_cache_check *check)
{
    choose(cache, choice);
    for (struct rfs_content *content = NULL;
         (content = rfs_content_walk(&cache->index, content));) {
        if (content->stored && content->chosen &&
            !rfs_verifier_add(cache->verifier, content, check))
            break;
    }
    return check->unfinished > 0;
}
