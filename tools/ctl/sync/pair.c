/* Pairs the names of the source with those of the destination, and groups each side's hard links.
 */
#include "tools/ctl/sync/sync.h"

#include <stdlib.h>
#include <sys/stat.h>

struct pairing {
    struct rfs_sync_attempt *attempt;
    struct rfs_table source_files; /* by version */
    struct rfs_table local_files;
};

static struct rfs_sync_file *file_of(struct rfs_table *table, struct rfs_list *list,
                                     const struct rfs_entry *entry, struct rfs_sync_volume *volume)
{
    uint64_t key = rfs_hash_key(&entry->version);
    struct rfs_sync_file *file = RFS_TABLE_FIND(table, key, struct rfs_sync_file, by_version);

    while (file &&
           (file->volume != volume || !rfs_hash_equal(&file->entry->version, &entry->version)))
        file = RFS_TABLE_FIND_NEXT(file, struct rfs_sync_file, by_version);
    if (file)
        return file;
    file = calloc(1, sizeof(*file));
    if (!file)
        return NULL;
    file->entry = entry;
    file->volume = volume;
    rfs_list_init(&file->names);
    rfs_list_append(list, &file->in_attempt);
    rfs_table_insert(table, &file->by_version, key);
    return file;
}

static bool add_files(struct pairing *pairing, struct rfs_sync_name *name)
{
    struct rfs_sync_attempt *attempt = pairing->attempt;

    if (name->source && S_ISREG(name->source->mode)) {
        name->source_file =
            file_of(&pairing->source_files, &attempt->source_files, name->source, name->volume);
        if (!name->source_file)
            return false;
        rfs_list_append(&name->source_file->names, &name->in_file);
        attempt->counts.files++;
    }
    if (name->local && S_ISREG(name->local->mode) && !name->local->is_reserved) {
        name->local_file =
            file_of(&pairing->local_files, &attempt->local_files, name->local, name->volume);
        if (!name->local_file)
            return false;
        name->local_file->is_displaced |= !name->source_file;
    }
    return true;
}

static bool add_volume(struct rfs_sync_attempt *attempt, struct rfs_sync_name *name)
{
    name->volume = malloc(sizeof(*name->volume));
    if (!name->volume)
        return false;
    *name->volume =
        (struct rfs_sync_volume){ .path = name->local->path, .staging = -1, .work = -1 };
    rfs_list_append(&attempt->volumes, &name->volume->in_attempt);
    return true;
}

static struct rfs_sync_name *create_name(const struct rfs_entry *source,
                                         const struct rfs_entry *local,
                                         const struct rfs_entry *either)
{
    struct rfs_sync_name *name = calloc(1, sizeof(*name));

    if (!name)
        return NULL;
    name->source = source;
    name->local = local;
    name->entry = source ? source : either;
    rfs_list_init(&name->children);
    return name;
}

/* Returns false without memory. */
static bool pair_below(struct pairing *pairing, struct rfs_sync_name *name)
{
    const struct rfs_entry *const both[] = { name->source, name->local };
    bool is_reserved = name->local && name->local->is_reserved;
    bool is_directory = name->local && S_ISDIR(name->local->mode);
    const struct rfs_entry *entries[2];
    const struct rfs_entry *entry;
    size_t positions[2] = { 0 };

    name->holds_reserved = name->is_mount_point || is_reserved;
    name->is_immovable = name->is_mount_point || (is_reserved && is_directory);
    if ((name->is_mount_point && is_directory && !add_volume(pairing->attempt, name)) ||
        !add_files(pairing, name))
        return false;
    while ((entry = rfs_tree_next_name(2, both, positions, entries))) {
        struct rfs_sync_name *child;

        if (name == pairing->attempt->top && json_object_get(pairing->attempt->busy, entry->name))
            continue;
        child = create_name(entries[0], entries[1], entry);
        if (!child)
            return false;
        rfs_list_append(&name->children, &child->in_parent);
        child->volume = name->volume;
        child->is_mount_point =
            name->local && child->local && child->local->mount != name->local->mount;
        if (!pair_below(pairing, child))
            return false;
        name->holds_reserved |= child->holds_reserved;
        name->is_immovable |= child->is_immovable;
    }
    return true;
}

int rfs_sync_pair(struct rfs_sync_attempt *attempt, struct rfs_error *error)
{
    struct pairing pairing = { .attempt = attempt };
    bool paired;

    rfs_list_init(&attempt->volumes);
    rfs_list_init(&attempt->source_files);
    rfs_list_init(&attempt->local_files);
    rfs_list_init(&attempt->changes);
    attempt->top = create_name(attempt->source, attempt->local, attempt->local);
    if (!attempt->top)
        return rfs_fail_memory(error);
    /* Like a mount point, the destination itself cannot be renamed from within. */
    attempt->top->is_mount_point = true;
    paired = pair_below(&pairing, attempt->top);
    rfs_table_clear(&pairing.source_files, NULL);
    rfs_table_clear(&pairing.local_files, NULL);
    return paired ? 0 : rfs_fail_memory(error);
}

static void free_name(struct rfs_sync_name *name)
{
    RFS_LIST_EACH (&name->children, child, struct rfs_sync_name, in_parent)
        free_name(child);
    free(name);
}

void rfs_sync_unpair(struct rfs_sync_attempt *attempt)
{
    if (!attempt->top)
        return;
    free_name(attempt->top);
    RFS_LIST_EACH (&attempt->source_files, file, struct rfs_sync_file, in_attempt)
        free(file);
    RFS_LIST_EACH (&attempt->local_files, file, struct rfs_sync_file, in_attempt)
        free(file);
    RFS_LIST_EACH (&attempt->volumes, volume, struct rfs_sync_volume, in_attempt) {
        rfs_sync_volume_close(volume);
        free(volume);
    }
}
