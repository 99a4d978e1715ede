#include "fs/cache/index/catalog.h"

#include "common/codec.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SEALED_SIZE = RFS_CATALOG_RECORD_SIZE - sizeof(struct rfs_hash),
    BATCH_RECORDS = 256,
    FLAG_PINNED = 1,
    FLAG_VISITED = 2,
    FLAG_PASSED = 4,
    FLAG_ONLY_LINKS_PIN = 8
};

struct rfs_catalog {
    struct rfs_cache_index *index;
    struct rfs_list unsaved;
    struct rfs_timer timer;
    uint32_t slot_count;
    uint32_t free_count;
    uint32_t free_slots[RFS_MAX_CONTENTS];
    uint8_t *file; /* from the read until the load */
    size_t file_size;

    /* The batch belongs to the metadata thread while `writing`. */
    struct rfs_meta_op op;
    bool writing;
    unsigned batch_count;
    uint64_t ids[BATCH_RECORDS];
    uint32_t slots[BATCH_RECORDS];
    uint8_t records[BATCH_RECORDS][RFS_CATALOG_RECORD_SIZE];
};

/* Writes the records of `file` that have moved into gaps, and cuts the rest off. */
struct compaction {
    struct rfs_meta_op op;
    uint8_t *file;
    uint32_t slot_count;
    uint32_t gap_count;
    uint32_t gaps[];
};

struct erasure {
    struct rfs_meta_op op;
    uint32_t slot;
};

static void encode(const struct rfs_content *content, uint8_t *record)
{
    struct rfs_encoder encoder = { .data = record, .size = SEALED_SIZE };
    struct rfs_hash identities[RFS_CONTENT_IDENTITIES] = { 0 };
    bool has_own_pin = content->pinned && !content->pin_is_presumed;
    unsigned count = 0;

    RFS_LIST_EACH (&content->aliases, alias, struct rfs_alias, in_content)
        identities[count++] = alias->identity;
    memset(record, 0, SEALED_SIZE);
    rfs_put_u64(&encoder, content->id);
    rfs_put_u64(&encoder, content->size);
    rfs_put_u64(&encoder, content->allocated);
    rfs_put_u64(&encoder, content->stored);
    rfs_put_u64(&encoder, content->used_us);
    rfs_put_u64(&encoder, content->visit_us);
    rfs_put_hash(&encoder, &content->digest);
    rfs_put_bytes(&encoder, identities, sizeof(identities));
    rfs_put_u16(&encoder,
                (rfs_content_is_pinned(content) ? FLAG_PINNED : 0) |
                    (has_own_pin || !rfs_content_is_pinned(content) ? 0 : FLAG_ONLY_LINKS_PIN) |
                    (rfs_content_visited(content) ? FLAG_VISITED : 0) |
                    (content->passed == RFS_NEVER_PASSED ? 0 : FLAG_PASSED));
    rfs_put_text(&encoder, content->path);
    memcpy(record + SEALED_SIZE, rfs_hash_of(record, SEALED_SIZE).bytes, sizeof(struct rfs_hash));
}

static void decode_names(struct rfs_content *content, struct rfs_decoder *decoder)
{
    struct rfs_hash digest = rfs_get_hash(decoder);

    /* A crash in a merge can leave two records with one digest. They merge again when used. */
    if (rfs_hash_known(&digest) && !rfs_content_by_digest(content->index, &digest, content->size))
        rfs_content_set_digest(content, &digest);
    for (unsigned i = 0; i < RFS_CONTENT_IDENTITIES; i++) {
        struct rfs_hash identity = rfs_get_hash(decoder);

        rfs_content_add_identity(content, &identity);
    }
}

static struct rfs_content *decode(struct rfs_cache_index *index, const uint8_t *record)
{
    struct rfs_decoder decoder = { .data = record, .left = SEALED_SIZE };
    struct rfs_hash seal = rfs_hash_of(record, SEALED_SIZE);
    uint64_t id = rfs_get_u64(&decoder);
    uint64_t size = rfs_get_u64(&decoder);
    char path[RFS_CONTENT_PATH_SIZE];
    struct rfs_content *content;
    uint16_t flags;

    if (memcmp(seal.bytes, record + SEALED_SIZE, sizeof(seal)) != 0 || size == 0 ||
        size > RFS_LARGEST_CONTENT || rfs_content_by_id(index, id))
        return NULL;
    content = rfs_content_create(index, id, size);
    if (!content)
        return NULL;
    rfs_content_set_allocated(content, rfs_get_u64(&decoder));
    rfs_content_set_stored(content, rfs_get_u64(&decoder));
    content->used_us = rfs_get_u64(&decoder);
    content->visit_us = rfs_get_u64(&decoder);
    decode_names(content, &decoder);
    flags = rfs_get_u16(&decoder);
    content->pinned = flags & FLAG_PINNED;
    content->pin_is_presumed = content->pinned && (flags & FLAG_ONLY_LINKS_PIN);
    content->passed = flags & FLAG_PASSED ? RFS_PASSED : RFS_NEVER_PASSED;
    content->visit_bytes = flags & FLAG_VISITED ? size : 0;
    rfs_get_text(&decoder, path, sizeof(path));
    rfs_content_set_path(content, path);
    return content;
}

static off_t slot_offset(uint64_t slot)
{
    return (off_t)(slot * RFS_CATALOG_RECORD_SIZE);
}

static int write_record(const struct rfs_cache_disk *disk, uint32_t slot, const uint8_t *record)
{
    ssize_t written =
        pwrite(disk->directory.catalog, record, RFS_CATALOG_RECORD_SIZE, slot_offset(slot));

    return written < 0 ? -errno : 0;
}

static int write_batch(struct rfs_meta_op *op)
{
    const struct rfs_catalog *catalog = container_of(op, struct rfs_catalog, op);
    int result = 0;

    for (unsigned i = 0; i < catalog->batch_count && result == 0; i++)
        result = write_record(op->disk, catalog->slots[i], catalog->records[i]);
    return result;
}

static void batch_written(struct rfs_meta_op *op)
{
    struct rfs_catalog *catalog = container_of(op, struct rfs_catalog, op);
    struct rfs_cache_index *index = catalog->index;

    catalog->writing = false;
    if (op->result == 0) {
        /* A short batch took all there was: what has changed since then can wait. */
        if (catalog->batch_count == BATCH_RECORDS || index->disk->closing)
            rfs_catalog_flush(catalog);
        if (!rfs_list_empty(&catalog->unsaved))
            rfs_timer_advance(index->disk->loop, &catalog->timer, rfs_now_us() + RFS_SECOND);
        return;
    }
    for (unsigned i = 0; i < catalog->batch_count && !index->disk->closing; i++) {
        struct rfs_content *content = rfs_content_by_id(index, catalog->ids[i]);

        if (content)
            rfs_catalog_save(catalog, content);
    }
    rfs_timer_start(index->disk->loop, &catalog->timer, rfs_now_us() + 10 * RFS_SECOND);
}

static uint32_t obtain_slot(struct rfs_catalog *catalog, struct rfs_content *content)
{
    if (content->slot == RFS_NO_SLOT)
        content->slot = catalog->free_count ? catalog->free_slots[--catalog->free_count]
                                            : catalog->slot_count++;
    assert(content->slot < RFS_MAX_CONTENTS);
    return content->slot;
}

void rfs_catalog_flush(struct rfs_catalog *catalog)
{
    if (catalog->writing || rfs_list_empty(&catalog->unsaved))
        return;
    catalog->batch_count = 0;
    while (catalog->batch_count < BATCH_RECORDS && !rfs_list_empty(&catalog->unsaved)) {
        struct rfs_content *content =
            RFS_LIST_POP(&catalog->unsaved, struct rfs_content, in_unsaved);
        unsigned i = catalog->batch_count++;

        catalog->ids[i] = content->id;
        catalog->slots[i] = obtain_slot(catalog, content);
        encode(content, catalog->records[i]);
    }
    catalog->writing = true;
    catalog->op = (struct rfs_meta_op){ .action = "write the catalog",
                                        .run = write_batch,
                                        .done = batch_written };
    rfs_meta_op_submit(catalog->index->disk, &catalog->op, NULL);
}

static void flush_now(struct rfs_timer *timer)
{
    rfs_catalog_flush(container_of(timer, struct rfs_catalog, timer));
}

void rfs_catalog_save(struct rfs_catalog *catalog, struct rfs_content *content)
{
    uint64_t delay = content->slot == RFS_NO_SLOT ? 0 : RFS_SECOND;

    if (rfs_list_linked(&content->in_unsaved))
        return;
    rfs_list_append(&catalog->unsaved, &content->in_unsaved);
    rfs_timer_advance(content->index->disk->loop, &catalog->timer, rfs_now_us() + delay);
}

static int write_one(struct rfs_meta_op *op)
{
    const struct rfs_saving *saving = container_of(op, struct rfs_saving, op);

    return write_record(op->disk, saving->slot, saving->record);
}

void rfs_catalog_save_now(struct rfs_catalog *catalog, struct rfs_content *content,
                          struct rfs_saving *saving)
{
    saving->op.action = "write the catalog";
    saving->op.run = write_one;
    saving->slot = obtain_slot(catalog, content);
    encode(content, saving->record);
    rfs_content_submit(content, &saving->op);
}

static void free_saving(struct rfs_meta_op *op)
{
    free(container_of(op, struct rfs_saving, op));
}

void rfs_catalog_save_next(struct rfs_catalog *catalog, struct rfs_content *content)
{
    struct rfs_saving *saving = calloc(1, sizeof(*saving));

    if (!saving) {
        rfs_catalog_save(catalog, content);
        return;
    }
    saving->op.done = free_saving;
    rfs_catalog_save_now(catalog, content, saving);
}

static int write_blank(struct rfs_meta_op *op)
{
    static const uint8_t blank[RFS_CATALOG_RECORD_SIZE];

    return write_record(op->disk, container_of(op, struct erasure, op)->slot, blank);
}

static void blank_written(struct rfs_meta_op *op)
{
    free(container_of(op, struct erasure, op));
}

void rfs_catalog_erase(struct rfs_catalog *catalog, struct rfs_content *content)
{
    struct erasure *erasure;

    if (content->slot == RFS_NO_SLOT)
        return;
    assert(catalog->free_count < catalog->slot_count);
    catalog->free_slots[catalog->free_count++] = content->slot;
    /* Without memory the record stays, and comes back as a ghost. */
    erasure = malloc(sizeof(*erasure));
    if (!erasure)
        return;
    *erasure = (struct erasure){
        .op = { .action = "write the catalog", .run = write_blank, .done = blank_written },
        .slot = content->slot,
    };
    rfs_meta_op_submit(content->index->disk, &erasure->op, NULL);
}

uint64_t rfs_catalog_bytes(const struct rfs_catalog *catalog)
{
    return rfs_disk_round(rfs_max(catalog->slot_count, catalog->index->by_id.count) *
                          RFS_CATALOG_RECORD_SIZE);
}

static int write_compaction(struct rfs_meta_op *op)
{
    const struct compaction *compaction = container_of(op, struct compaction, op);
    int result = 0;

    for (uint32_t i = 0; i < compaction->gap_count && result == 0; i++) {
        uint32_t slot = compaction->gaps[i];

        result = write_record(op->disk, slot, compaction->file + slot_offset(slot));
    }
    if (result == 0 && ftruncate(op->disk->directory.catalog, slot_offset(compaction->slot_count)))
        result = -errno;
    return result;
}

static void compaction_written(struct rfs_meta_op *op)
{
    struct compaction *compaction = container_of(op, struct compaction, op);

    free(compaction->file);
    free(compaction);
}

/* Moves the last records into the gaps, so that the file shrinks when the cache has. */
static void compact(struct rfs_catalog *catalog, struct rfs_content **contents,
                    struct compaction *compaction)
{
    struct rfs_cache_index *index = catalog->index;

    for (uint32_t slot = 0; slot < index->by_id.count; slot++) {
        bool gap = !contents[slot];

        while (!contents[slot])
            contents[slot] = contents[--catalog->slot_count];
        contents[slot]->slot = slot;
        if (gap) {
            encode(contents[slot], catalog->file + slot_offset(slot));
            compaction->gaps[compaction->gap_count++] = slot;
        }
    }
    catalog->slot_count = (uint32_t)index->by_id.count;
    compaction->slot_count = catalog->slot_count;
    compaction->file = catalog->file;
    catalog->file = NULL;
    compaction->op = (struct rfs_meta_op){ .action = "compact the catalog",
                                           .run = write_compaction,
                                           .done = compaction_written,
                                           .skip_space = true };
    rfs_meta_op_submit(index->disk, &compaction->op, NULL);
}

static int by_last_use(const void *a, const void *b)
{
    uint64_t first = (*(struct rfs_content *const *)a)->used_us;
    uint64_t second = (*(struct rfs_content *const *)b)->used_us;

    return (first > second) - (first < second);
}

struct rfs_catalog *rfs_catalog_create(struct rfs_cache_index *index)
{
    struct rfs_catalog *catalog = calloc(1, sizeof(*catalog));

    if (!catalog)
        return NULL;
    catalog->index = index;
    catalog->timer.fire = flush_now;
    rfs_list_init(&catalog->unsaved);
    return catalog;
}

int rfs_catalog_read(struct rfs_catalog *catalog, struct rfs_error *error)
{
    const struct rfs_cache_disk *disk = catalog->index->disk;
    int result;

    free(catalog->file);
    result =
        rfs_cache_files_read_whole(disk->directory.catalog, (size_t)slot_offset(RFS_MAX_CONTENTS),
                                   &catalog->file, &catalog->file_size);
    if (result)
        return rfs_fail_errno(error, RFS_IO, -result, "cannot read the catalog in cache_dir %s",
                              disk->path);
    return 0;
}

bool rfs_catalog_load(struct rfs_catalog *catalog)
{
    struct rfs_cache_index *index = catalog->index;
    size_t count = catalog->file_size / RFS_CATALOG_RECORD_SIZE;
    struct rfs_content **contents = calloc(count + 1, sizeof(struct rfs_content *));
    struct compaction *compaction = calloc(1, sizeof(*compaction) + count * sizeof(uint32_t));

    if (!contents || !compaction) {
        free(contents);
        free(compaction);
        return false;
    }
    for (size_t slot = 0; slot < count; slot++)
        contents[slot] = decode(index, catalog->file + slot_offset(slot));
    catalog->slot_count = (uint32_t)count;
    compact(catalog, contents, compaction);
    qsort(contents, catalog->slot_count, sizeof(struct rfs_content *), by_last_use);
    for (uint32_t i = 0; i < catalog->slot_count; i++) {
        rfs_content_changed(contents[i]);
        rfs_list_remove(&contents[i]->in_unsaved);
        index->calendar_us = contents[i]->used_us;
    }
    free(contents);
    return true;
}

void rfs_catalog_destroy(struct rfs_catalog *catalog)
{
    assert(!catalog->writing);
    rfs_timer_stop(&catalog->timer);
    free(catalog->file);
    free(catalog);
}
