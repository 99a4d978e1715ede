/* Finds the parts of a source that keep changing, so that they do not hold up the others. */
#include "tools/ctl/sync/sync.h"

#include <string.h>

/* `depth` is the number of directories between the top and the entry. */
static bool links_into(const struct rfs_entry *entry, size_t depth, const json_t *busy)
{
    const char *target = entry->target + (strncmp(entry->target, "./", 2) == 0 ? 2 : 0);
    size_t climb = 0;

    for (; strncmp(target, "../", 3) == 0; target += 3)
        climb++;
    if (target[0] && climb == depth && json_object_getn(busy, target, strcspn(target, "/")))
        return true;
    for (size_t i = 0; i < entry->count; i++) {
        if (links_into(entry->children[i], depth + 1, busy))
            return true;
    }
    return false;
}

void rfs_sync_note_busy(const struct rfs_entry *before, const struct rfs_entry *after, json_t *busy)
{
    const struct rfs_entry *const both[] = { before, after };
    const struct rfs_entry *entries[2];
    const struct rfs_entry *entry;
    size_t positions[2] = { 0 };
    size_t count = 0;

    if (rfs_sync_is_model(after) || rfs_tree_child(after, "snapshots"))
        return;
    while ((entry = rfs_tree_next_name(2, both, positions, entries))) {
        if (!rfs_tree_equal(entries[0], entries[1]))
            json_object_set_new_nocheck(busy, entry->name, json_true());
    }
    while (count != json_object_size(busy)) {
        count = json_object_size(busy);
        for (size_t i = 0; i < after->count; i++) {
            if (links_into(after->children[i], 0, busy))
                json_object_set_new_nocheck(busy, after->children[i]->name, json_true());
        }
    }
}
