#include "fs/cache/meta_op.h"

#include "fs/cache/catalog.h"
#include "fs/cache/content.h"
#include "fs/cache/room.h"
#include "fs/cache/verify.h"

#include <errno.h>
#include <stdlib.h>

/* Each kind of chore here uses the few fields that it needs. */
struct errand {
    struct rfs_chore chore;
    uint64_t id;
    uint64_t bytes;
    uint64_t stored;
    uint64_t extent;
    uint32_t blocks;
    uint32_t *map;
    struct rfs_hash digest;
    struct rfs_cache_wait *wait;
};

static void work(struct rfs_job *job)
{
    struct rfs_chore *chore = RFS_OWNER(job, struct rfs_chore, job);

    chore->result = chore->work ? chore->work(chore) : 0;
    rfs_files_close(&chore->files);
    if (chore->files.size)
        chore->allocated = rfs_files_measure(&chore->files);
    chore->space = rfs_cache_directory_space(&chore->cache->directory);
}

static void finish(struct rfs_job *job)
{
    struct rfs_chore *chore = RFS_OWNER(job, struct rfs_chore, job);
    struct rfs_cache *cache = chore->cache;
    struct rfs_disk_space space = chore->space;
    struct rfs_content *content =
        chore->files.size ? rfs_content_by_id(cache, chore->files.id) : NULL;

    if (chore->result)
        rfs_cache_note_failure(cache, chore->result, chore->action);
    if (content) {
        rfs_content_set_allocated(content, chore->allocated);
        rfs_content_changed(content);
    }
    chore->done(chore, content);
    rfs_room_measured(cache, &space);
    cache->chores--;
}

void rfs_chore_submit_for_files(struct rfs_cache *cache, struct rfs_chore *chore)
{
    chore->cache = cache;
    chore->job = (struct rfs_job){ .work = work, .done = finish };
    cache->chores++;
    rfs_crew_submit(cache->keeper, &chore->job);
}

void rfs_chore_submit(struct rfs_cache *cache, struct rfs_chore *chore,
                      const struct rfs_content *content)
{
    chore->files =
        content ? rfs_content_files(content) : (struct rfs_files){ .data = -1, .sums = -1 };
    rfs_chore_submit_for_files(cache, chore);
}

static struct errand *errand_of(struct rfs_chore *chore)
{
    return RFS_OWNER(chore, struct errand, chore);
}

static bool send_errand(struct rfs_cache *cache, const struct rfs_content *content,
                        struct errand model)
{
    struct errand *errand = malloc(sizeof(*errand));

    if (!errand)
        return false;
    *errand = model;
    rfs_chore_submit(cache, &errand->chore, content);
    return true;
}

static int remove_files(struct rfs_chore *chore)
{
    chore->files.directory = chore->cache->directory.contents;
    chore->files.id = errand_of(chore)->id;
    return rfs_files_remove(&chore->files);
}

static void removed(struct rfs_chore *chore, struct rfs_content *none)
{
    struct errand *errand = errand_of(chore);

    (void)none;
    chore->cache->leaving -= errand->bytes;
    if (chore->result == 0)
        chore->cache->allocated -= errand->bytes;
    free(errand);
}

bool rfs_chore_remove(struct rfs_cache *cache, uint64_t id, uint64_t allocated)
{
    struct errand errand = {
        .chore = { .action = "remove an entry", .work = remove_files, .done = removed },
        .id = id,
        .bytes = allocated,
    };

    if (!send_errand(cache, NULL, errand))
        return false;
    cache->allocated += allocated;
    cache->leaving += allocated;
    return true;
}

static uint32_t bytes_present(const struct errand *errand, uint64_t extent)
{
    return rfs_blocks_bytes(errand->map[extent],
                            rfs_extent_length(errand->chore.files.size, extent));
}

static int shed(struct errand *errand)
{
    uint64_t extent = rfs_extent_count(errand->chore.files.size);

    for (uint64_t freed = 0; extent > 0 && freed < errand->bytes; errand->map[extent] = 0)
        freed += bytes_present(errand, --extent);
    return rfs_files_cut(&errand->chore.files, extent);
}

static int survey(struct rfs_chore *chore)
{
    struct errand *errand = errand_of(chore);
    uint64_t count = rfs_extent_count(chore->files.size);
    int result;

    errand->map = calloc(count, sizeof(*errand->map));
    if (!errand->map)
        return -ENOMEM;
    result = rfs_files_open(&chore->files, RFS_FILES_CHANGE);
    if (result)
        return result == -ENOENT ? 0 : result;
    result = rfs_files_scan(&chore->files, errand->map, NULL);
    if (result == 0)
        result = errand->bytes ? shed(errand) : rfs_files_fit(&chore->files);
    for (uint64_t extent = 0; extent < count; extent++)
        errand->stored += bytes_present(errand, extent);
    return result;
}

static void take_survey(struct errand *errand, struct rfs_content *content)
{
    bool was_incomplete = content->stored < content->size;

    content->surveying = false;
    content->shedding -= errand->bytes;
    content->cache->leaving -= errand->bytes;
    if (rfs_files_error_passes(errand->chore.result) && errand->bytes == 0)
        return;
    if (errand->chore.result || (errand->stored == 0 && content->writes == 0)) {
        rfs_content_empty(content);
        return;
    }
    if (errand->stored < content->stored)
        rfs_content_note_loss(content);
    rfs_content_set_map(content, errand->map);
    errand->map = NULL;
    rfs_content_set_stored(content, errand->stored);
    if (content->stored == content->size && (was_incomplete || !rfs_hash_known(&content->digest)))
        rfs_chore_digest(content);
    else
        rfs_verifier_consider(content);
}

static void surveyed(struct rfs_chore *chore, struct rfs_content *content)
{
    struct errand *errand = errand_of(chore);

    if (content)
        take_survey(errand, content);
    free(errand->map);
    free(errand);
}

bool rfs_chore_survey(struct rfs_content *content, uint64_t bytes)
{
    struct errand errand = {
        .chore = { .action = "examine an entry", .work = survey, .done = surveyed },
        .bytes = bytes,
    };

    if (!send_errand(content->cache, content, errand))
        return false;
    content->surveying = true;
    content->shedding += bytes;
    content->cache->leaving += bytes;
    if (bytes)
        rfs_content_note_loss(content);
    return true;
}

static int forget(struct rfs_chore *chore)
{
    const struct errand *errand = errand_of(chore);
    struct rfs_extent_record record;
    int result = rfs_files_open(&chore->files, RFS_FILES_CHANGE);

    if (result == 0)
        result = rfs_files_get(&chore->files, errand->extent, &record);
    if (result || !(record.present & errand->blocks))
        return result;
    record.present &= ~errand->blocks;
    return rfs_files_put(&chore->files, errand->extent, &record);
}

static void strike(struct rfs_content *content, uint64_t extent, uint32_t blocks)
{
    rfs_content_set_present(content, extent, content->map ? content->map[extent] & ~blocks : 0);
}

static void forgotten(struct rfs_chore *chore, struct rfs_content *content)
{
    struct errand *errand = errand_of(chore);

    /* An earlier chore may have put them back into the map. */
    if (content)
        strike(content, errand->extent, errand->blocks);
    free(errand);
}

bool rfs_chore_forget(struct rfs_content *content, uint64_t extent, uint32_t blocks)
{
    struct errand errand = {
        .chore = { .action = "strike out a bad block", .work = forget, .done = forgotten },
        .extent = extent,
        .blocks = blocks,
    };

    strike(content, extent, blocks);
    return send_errand(content->cache, content, errand);
}

static int work_out_digest(struct rfs_chore *chore)
{
    uint64_t count = rfs_extent_count(chore->files.size);
    struct rfs_hash *hashes = calloc(count, sizeof(*hashes));
    int result = hashes ? rfs_files_open(&chore->files, RFS_FILES_READ) : -ENOMEM;
    uint64_t known = 0;

    if (result == 0)
        result = rfs_files_scan(&chore->files, NULL, hashes);
    while (result == 0 && known < count && rfs_hash_known(&hashes[known]))
        known++;
    if (known == count)
        errand_of(chore)->digest = rfs_content_digest(hashes, chore->files.size);
    free(hashes);
    return result;
}

static void digested(struct rfs_chore *chore, struct rfs_content *content)
{
    struct errand *errand = errand_of(chore);

    if (content && rfs_hash_known(&errand->digest)) {
        if (!rfs_hash_known(&content->digest))
            content = rfs_content_set_digest(content, &errand->digest);
        if (rfs_hash_equal(&content->digest, &errand->digest))
            rfs_verifier_consider(content);
        else
            rfs_content_distrust(content);
    }
    free(errand);
}

bool rfs_chore_digest(struct rfs_content *content)
{
    struct errand errand = {
        .chore = { .action = "read an entry's sums", .work = work_out_digest, .done = digested },
    };

    return send_errand(content->cache, content, errand);
}

static void settled(struct rfs_chore *chore, struct rfs_content *none)
{
    struct rfs_cache_wait *wait = errand_of(chore)->wait;

    (void)none;
    free(errand_of(chore));
    wait->done(wait);
}

bool rfs_cache_settle(struct rfs_cache *cache, struct rfs_cache_wait *wait)
{
    rfs_catalog_flush(cache->catalog);
    return send_errand(cache, NULL, (struct errand){ .chore.done = settled, .wait = wait });
}
