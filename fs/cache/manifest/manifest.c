#include "fs/cache/manifest/manifest.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { RECORD_FIELDS_SIZE = 56 };

uint64_t rfs_manifest_record_size(size_t text_length)
{
    return RECORD_FIELDS_SIZE + text_length;
}

struct rfs_manifest *rfs_manifest_create(const char *path, const char *target)
{
    size_t path_size = strlen(path) + 1;
    size_t target_size = strlen(target) + 1;
    struct rfs_manifest *manifest = calloc(1, sizeof(*manifest) + path_size + target_size);

    if (!manifest)
        return NULL;
    memcpy(manifest->path, path, path_size);
    manifest->target = memcpy(manifest->path + path_size, target, target_size);
    manifest->bytes = rfs_manifest_record_size(path_size + target_size);
    rfs_list_init(&manifest->files);
    return manifest;
}

struct rfs_manifest_file *rfs_manifest_add_file(struct rfs_manifest *manifest, const char *name,
                                                const struct rfs_cache_key *key)
{
    size_t name_size = strlen(name) + 1;
    struct rfs_manifest_file *file = calloc(1, sizeof(*file) + name_size);

    if (!file)
        return NULL;
    file->manifest = manifest;
    file->key = (struct rfs_cache_key){
        .identity = key->identity,
        .digest = key->digest,
        .size = key->size,
    };
    memcpy(file->name, name, name_size);
    rfs_list_append(&manifest->files, &file->in_manifest);
    manifest->bytes += rfs_manifest_record_size(name_size);
    return file;
}

static uint64_t names_bytes(size_t size)
{
    return size + rfs_divide_up(size, RFS_MANIFEST_NAMES_PART) * RECORD_FIELDS_SIZE;
}

bool rfs_manifest_add_names(struct rfs_manifest *manifest, const uint8_t *names, size_t size)
{
    uint8_t *grown = size ? realloc(manifest->names, manifest->names_size + size) : NULL;

    if (!grown)
        return size == 0;
    memcpy(grown + manifest->names_size, names, size);
    manifest->names = grown;
    manifest->bytes += names_bytes(manifest->names_size + size) - names_bytes(manifest->names_size);
    manifest->names_size += size;
    return true;
}

static void destroy(struct rfs_manifest *manifest)
{
    RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest) {
        rfs_content_unlink(&file->link);
        free(file);
    }
    free(manifest->names);
    free(manifest);
}

void rfs_manifest_destroy_all(struct rfs_list *manifests)
{
    RFS_LIST_EACH (manifests, manifest, struct rfs_manifest, in_set)
        destroy(manifest);
    rfs_list_init(manifests);
}

static bool is_pinned(const struct rfs_manifest *manifest)
{
    RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest) {
        if (file->link.pinned)
            return true;
    }
    return false;
}

/* Also links files to contents that the index had forgotten, and has again. */
static bool has_data(const struct rfs_manifests *set, const struct rfs_manifest *manifest)
{
    bool found = false;

    RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest) {
        struct rfs_content *content = file->link.content;

        if (!content && (content = rfs_content_peek(set->index, &file->key)))
            rfs_content_link(&file->link, content);
        found |= content && content->stored;
    }
    return found;
}

static void leave(struct rfs_manifests *set, struct rfs_manifest *manifest)
{
    set->bytes -= manifest->bytes;
    set->generation++;
    rfs_list_remove(&manifest->in_set);
    rfs_table_remove(&set->by_path, &manifest->by_path);
    RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest) {
        if (file->key.size)
            rfs_table_remove(&set->by_identity, &file->by_identity);
    }
}

static void drop(struct rfs_manifests *set, struct rfs_manifest *manifest)
{
    leave(set, manifest);
    destroy(manifest);
}

static uint64_t text_key(const char *text)
{
    struct rfs_hash hash = rfs_hash_of(text, strlen(text));

    return rfs_hash_key(&hash);
}

/* A sum, because replicas may list a directory in different orders. */
static uint64_t fingerprint(const struct rfs_manifest *manifest)
{
    uint64_t sum = 0;

    RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest)
        sum += text_key(file->name) ^ (file->link.content ? file->link.content->id : 0);
    return sum;
}

/* The next manifest in the set with this one's path, or the first for a NULL `earlier`. */
static struct rfs_manifest *next_earlier(const struct rfs_manifests *set,
                                         const struct rfs_manifest *manifest,
                                         struct rfs_manifest *earlier)
{
    earlier = earlier ? RFS_TABLE_FIND_NEXT(earlier, struct rfs_manifest, by_path)
                      : RFS_TABLE_FIND(&set->by_path, text_key(manifest->path), struct rfs_manifest,
                                       by_path);
    while (earlier && strcmp(earlier->path, manifest->path) != 0)
        earlier = RFS_TABLE_FIND_NEXT(earlier, struct rfs_manifest, by_path);
    return earlier;
}

/* Whether the new manifests fit beside the pinned ones that they leave. */
static bool have_room(struct rfs_manifests *set, struct rfs_list *added)
{
    uint64_t bytes = 0;

    RFS_LIST_EACH (&set->all, manifest, struct rfs_manifest, in_set)
        manifest->stays = is_pinned(manifest);
    RFS_LIST_EACH (added, manifest, struct rfs_manifest, in_set) {
        bytes += manifest->bytes;
        if (!is_pinned(manifest))
            continue;
        for (struct rfs_manifest *earlier = NULL; (earlier = next_earlier(set, manifest, earlier));)
            earlier->stays = false;
    }
    RFS_LIST_EACH (&set->all, manifest, struct rfs_manifest, in_set)
        bytes += manifest->stays ? manifest->bytes : 0;
    return bytes <= RFS_MANIFESTS_LIMIT;
}

/* Drops the oldest manifests without a pin until the rest fit. */
static void trim(struct rfs_manifests *set)
{
    RFS_LIST_EACH (&set->all, manifest, struct rfs_manifest, in_set) {
        if (set->bytes <= RFS_MANIFESTS_LIMIT)
            break;
        if (!is_pinned(manifest))
            drop(set, manifest);
    }
}

/* Returns the pinned manifest that has the same files as the new one, or NULL. */
static struct rfs_manifest *replace_earlier(struct rfs_manifests *set,
                                            const struct rfs_manifest *manifest)
{
    bool pinned = is_pinned(manifest);
    struct rfs_manifest *equal = NULL;
    struct rfs_manifest *next = next_earlier(set, manifest, NULL);

    for (struct rfs_manifest *earlier; (earlier = next);) {
        next = next_earlier(set, manifest, earlier);
        if (pinned || !is_pinned(earlier)) {
            drop(set, earlier);
        } else {
            earlier->replaced = fingerprint(earlier) != fingerprint(manifest);
            equal = earlier->replaced ? equal : earlier;
        }
    }
    return equal;
}

/* The names refer to the files by their identities, so those move too. */
static void take_names(struct rfs_manifest *manifest, struct rfs_manifest *from)
{
    manifest->bytes += names_bytes(from->names_size) - names_bytes(manifest->names_size);
    free(manifest->names);
    manifest->names = from->names;
    manifest->names_size = from->names_size;
    from->names = NULL;
    RFS_LIST_EACH (&from->files, file, struct rfs_manifest_file, in_manifest) {
        if (!file->link.content)
            continue;
        RFS_LIST_EACH (&file->link.content->links, other, struct rfs_manifest_file, link.in_links) {
            if (other->manifest == manifest && strcmp(other->name, file->name) == 0)
                other->key.identity = file->key.identity;
        }
    }
}

static void join(struct rfs_manifests *set, struct rfs_manifest *manifest)
{
    struct rfs_manifest *equal = replace_earlier(set, manifest);

    if (equal) {
        leave(set, equal);
        take_names(equal, manifest);
        destroy(manifest);
        manifest = equal;
    }
    RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest) {
        if (file->key.size)
            rfs_table_insert(&set->by_identity, &file->by_identity,
                             rfs_hash_key(&file->key.identity));
    }
    set->generation++;
    set->bytes += manifest->bytes;
    rfs_list_append(&set->all, &manifest->in_set);
    rfs_table_insert(&set->by_path, &manifest->by_path, text_key(manifest->path));
}

int rfs_manifests_add(struct rfs_manifests *set, struct rfs_list *added)
{
    if (!have_room(set, added)) {
        rfs_manifest_destroy_all(added);
        return -ENOSPC;
    }
    for (struct rfs_manifest *manifest;
         (manifest = RFS_LIST_POP(added, struct rfs_manifest, in_set));)
        join(set, manifest);
    trim(set);
    return 0;
}

bool rfs_manifests_prune(struct rfs_manifests *set)
{
    uint64_t bytes_before = set->bytes;

    RFS_LIST_EACH (&set->all, manifest, struct rfs_manifest, in_set) {
        if ((!has_data(set, manifest) || manifest->replaced) && !is_pinned(manifest))
            drop(set, manifest);
    }
    return set->bytes != bytes_before;
}

void rfs_manifests_init(struct rfs_manifests *set, struct rfs_cache_index *index)
{
    *set = (struct rfs_manifests){ .index = index };
    rfs_list_init(&set->all);
}

void rfs_manifests_destroy(struct rfs_manifests *set)
{
    RFS_LIST_EACH (&set->all, manifest, struct rfs_manifest, in_set)
        drop(set, manifest);
    rfs_table_clear(&set->by_path, NULL);
    rfs_table_clear(&set->by_identity, NULL);
}
