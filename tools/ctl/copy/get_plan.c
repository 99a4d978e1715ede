/* Lists the files and directories that get will copy. The names come from a server. */
#include "tools/ctl/copy/get.h"

#include "common/log.h"
#include "common/text.h"
#include "tools/ctl/copy/staging.h"
#include "transport/proto/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Symlinks to directories can make a small tree look endless. */
#define MAX_ITEMS 10000000

static int add_item(struct rfs_get *get, const struct rfs_get_item *parent, const char *remote,
                    const struct rdmafs_attributes *attributes, struct rfs_error *error)
{
    size_t root_length = strlen(get->reader.location->path);
    struct rfs_get_item *item = calloc(1, sizeof(*item) + strlen(remote) + 1);

    if (!item)
        return rfs_fail_memory(error);
    memcpy(item->remote, remote, strlen(remote) + 1);
    item->attributes = *attributes;
    item->parent = parent;
    item->local = parent ? item->remote + root_length + 1 : ".";
    rfs_list_append(&get->items, &item->in_get);
    get->item_count++;
    if (S_ISREG(attributes->mode)) {
        get->files++;
        get->progress.bytes += attributes->size;
    }
    return 0;
}

static int skip(struct rfs_get *get, const char *remote, const char *why)
{
    rfs_log("skipping %s%s%s", remote, remote[0] ? ": " : "", why);
    get->skipped++;
    return 0;
}

static bool is_among_ancestors(const struct rfs_get_item *item, uint64_t inode)
{
    while (item && item->attributes.inode != inode)
        item = item->parent;
    return item != NULL;
}

static int add_entry(struct rfs_get *get, const struct rfs_get_item *parent, const char *name,
                     struct rdmafs_attributes *attributes, struct rfs_error *error)
{
    char remote[PATH_MAX];
    int result = 0;

    if (rfs_name_is_work_in_progress(name))
        return 0;
    if (!rfs_text_format(remote, sizeof(remote), "%s/%s", parent->remote, name))
        return skip(get, name, "its path is too long");
    if (!rfs_name_valid(name) ||
        strncmp(name, RFS_GET_STAGING_PREFIX, strlen(RFS_GET_STAGING_PREFIX)) == 0)
        return skip(get, remote, "its name is not safe to use");
    if (S_ISLNK(attributes->mode) || !rfs_copy_is_examined(attributes))
        result = rdmafs_stat(get->reader.client, remote, 0, attributes, sizeof(*attributes));
    if (result == -ENOENT || result == -ENOTDIR || result == -EXDEV || result == -ELOOP)
        return skip(get, "", rdmafs_last_error());
    if (rfs_copy_reader_check(result, error))
        return result;
    if (S_ISDIR(attributes->mode) && is_among_ancestors(parent, attributes->inode))
        return skip(get, remote, "it leads back to a directory that holds it");
    if (get->item_count == MAX_ITEMS)
        return rfs_fail(error, RFS_IO, EFBIG, "the tree has over %d entries; get it in parts",
                        MAX_ITEMS);
    return add_item(get, parent, remote, attributes, error);
}

static int add_entries(struct rfs_get *get, const struct rfs_get_item *parent,
                       struct rfs_error *error)
{
    struct rdmafs_attributes attributes;
    struct rdmafs_directory *directory;
    const char *name;
    int result = rdmafs_opendir(get->reader.client, parent->remote, &directory);

    if (rfs_copy_reader_check(result, error))
        return result;
    while (result == 0 && rdmafs_readdir(directory, &name, &attributes, sizeof(attributes)) > 0)
        result = add_entry(get, parent, name, &attributes, error);
    rdmafs_closedir(directory);
    return result;
}

int rfs_get_plan(struct rfs_get *get, struct rfs_error *error)
{
    const char *path = get->reader.location->path;
    struct rdmafs_attributes attributes;
    int result = rdmafs_stat(get->reader.client, path, 0, &attributes, sizeof(attributes));

    if (rfs_copy_reader_check(result, error) || add_item(get, NULL, path, &attributes, error))
        return -error->code;
    /* The list grows as it is walked. */
    for (struct rfs_get_item *item = RFS_LIST_FIRST(&get->items, struct rfs_get_item, in_get); item;
         item = RFS_LIST_NEXT(&get->items, item, struct rfs_get_item, in_get)) {
        if (S_ISDIR(item->attributes.mode) && add_entries(get, item, error))
            return -error->code;
    }
    return 0;
}

void rfs_get_forget_plan(struct rfs_get *get)
{
    RFS_LIST_EACH (&get->items, item, struct rfs_get_item, in_get)
        free(item);
}
