#include "fs/client/file/file.h"

#include "fs/client/core/context.h"
#include "fs/client/names/model.h"

#include <stdlib.h>
#include <sys/stat.h>

struct rfs_file *rfs_file_of(struct rfs_node *node)
{
    struct rfs_file *file = node->file;

    assert(S_ISREG(node->attributes.mode));
    if (file)
        return file;
    file = calloc(1, sizeof(*file));
    if (!file)
        return NULL;
    file->client = node->client;
    file->node = node;
    file->size = node->attributes.size;
    file->ranking_key = rfs_path_hash(file->size, node->name);
    rfs_list_init(&file->sources);
    rfs_list_init(&file->waiting_fetches);
    rfs_list_init(&file->openings);
    rfs_list_init(&file->parked_reads);
    node->file = file;
    return file;
}

static void free_extent(struct rfs_table_entry *entry)
{
    struct rfs_extent *extent = container_of(entry, struct rfs_extent, entry);

    assert(!extent->buffer && !extent->lease);
    rfs_replica_set_clear(&extent->failed_disks);
    free(extent);
}

void rfs_file_destroy(struct rfs_file *file)
{
    assert(file->opens == 0 && rfs_list_empty(&file->sources));
    RFS_RAISE(file->client, file_destroyed, file);
    rfs_table_clear(&file->extents, free_extent);
    free(file->former_copies);
    free(file);
}

void rfs_file_review(struct rfs_file *file)
{
    if (file->opens)
        rfs_timer_soon(file->client->loop, &file->review);
}

uint64_t rfs_file_advanced_us(const struct rfs_file *file)
{
    return rfs_max(file->progress_us, rfs_model_progress_us(file->node->parent));
}

bool rfs_file_is_held_up(const struct rfs_file *file)
{
    return file->held_up_us && rfs_now_us() - file->held_up_us < 4 * RFS_LEASE_POLL_US;
}

bool rfs_file_is_stalled(const struct rfs_file *file)
{
    return rfs_file_is_held_up(file) && rfs_now_us() - file->progress_us >= RFS_SECOND / 2;
}

void rfs_file_note_vain_wait(struct rfs_file *file, uint64_t since_us)
{
    file->vain_since_us = rfs_file_arrival_us(file, since_us);
    file->vain_until_us = rfs_now_us();
}

uint64_t rfs_file_arrival_us(const struct rfs_file *file, uint64_t arrived_us)
{
    bool follows = file->progress_us < file->vain_until_us && arrived_us >= file->vain_until_us &&
                   arrived_us - file->vain_until_us < RFS_FOLLOWS_WITHIN_US;

    return follows ? file->vain_since_us : arrived_us;
}

struct rfs_extent *rfs_file_extent(struct rfs_file *file, uint64_t number)
{
    struct rfs_extent *extent = RFS_TABLE_FIND(&file->extents, number, struct rfs_extent, entry);

    if (extent)
        return extent;
    extent = calloc(1, sizeof(*extent));
    if (!extent)
        return NULL;
    extent->file = file;
    rfs_table_insert(&file->extents, &extent->entry, number);
    return extent;
}

uint32_t rfs_extent_size(const struct rfs_extent *extent)
{
    return rfs_extent_length(extent->file->size, extent->entry.key);
}

bool rfs_extent_accept(struct rfs_extent *extent, const struct rfs_hash *hash)
{
    if (!rfs_hash_known(&extent->hash)) {
        extent->hash = *hash;
        extent->file->fixed_extents++;
        RFS_RAISE(extent->file->client, extent_fixed, extent);
    }
    return rfs_hash_equal(&extent->hash, hash);
}
