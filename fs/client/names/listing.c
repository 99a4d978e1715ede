#include "fs/client/names/listing.h"

#include "common/clock.h"
#include "common/units.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* About five million entries. */
#define LARGEST_LISTING (512 * RFS_MIB)

/* The entries from `first` up to the next run. */
struct rfs_listing_run {
    size_t first;
    struct rfs_hash server;
    uint64_t asked_us;
};

void rfs_get_lookup_result(struct rfs_decoder *decoder, struct rfs_lookup_result *seen)
{
    uint32_t mode;

    rfs_get_attributes(decoder, &seen->attributes, seen->target);
    mode = seen->attributes.mode;
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        decoder->failed = true;
}

struct rfs_listing *rfs_listing_create(const struct rfs_hash *server)
{
    struct rfs_listing *listing = malloc(sizeof(*listing));

    if (listing)
        *listing =
            (struct rfs_listing){ .references = 1, .server = *server, .asked_us = rfs_now_us() };
    return listing;
}

struct rfs_listing *rfs_listing_get(struct rfs_listing *listing)
{
    listing->references++;
    return listing;
}

void rfs_listing_drop_index(struct rfs_listing *listing)
{
    free(listing->by_name);
    listing->by_name = NULL;
}

void rfs_listing_put(struct rfs_listing *listing)
{
    struct rfs_listing_pool *pool = listing->pool;

    assert(listing->references > 0);
    if (--listing->references)
        return;
    for (size_t i = 0; i < listing->part_count; i++)
        rfs_listing_block_put(listing->parts[i].block);
    free(listing->parts);
    free(listing->runs);
    free(listing->by_name);
    free(listing);
    if (pool)
        rfs_listing_pool_trim(pool);
}

static int refuse_as_too_large(const char *what, uint64_t limit, struct rfs_error *error)
{
    rfs_fail(error, RFS_CAPACITY, EFBIG, "%s over the limit of %s", what,
             rfs_size_text(limit).text);
    error->recoverable = false;
    return -EFBIG;
}

static int check_limits(const struct rfs_listing *listing, struct rfs_error *error)
{
    if (listing->byte_count + listing->unwanted_bytes > LARGEST_LISTING)
        return refuse_as_too_large("a directory's listing is", LARGEST_LISTING, error);
    if (listing->pool && listing->pool->bytes > listing->pool->limit)
        return refuse_as_too_large("the listings in use are together", listing->pool->limit, error);
    return 0;
}

static uint32_t hash_name(const char *name)
{
    struct rfs_hash hash = rfs_hash_of(name, strlen(name));

    return (uint32_t)rfs_hash_key(&hash);
}

static bool needs_new_part(const struct rfs_listing *listing)
{
    return listing->part_count == 0 || listing->parts[listing->part_count - 1].block->full;
}

/* Returns false without memory. */
static bool reserve_part(struct rfs_listing *listing)
{
    size_t room = 2 * listing->part_room + 1;
    struct rfs_listing_part *parts;

    if (listing->part_count < listing->part_room)
        return true;
    parts = reallocarray(listing->parts, room, sizeof(*parts));
    if (!parts)
        return false;
    listing->parts = parts;
    listing->part_room = room;
    return true;
}

static int append(struct rfs_listing *listing, const uint8_t *entry, size_t length,
                  uint32_t name_hash, struct rfs_error *error)
{
    rfs_listing_drop_index(listing);
    if (needs_new_part(listing)) {
        struct rfs_listing_block *block =
            reserve_part(listing) ? rfs_listing_block_create(listing->pool) : NULL;

        if (!block)
            return rfs_fail_memory(error);
        listing->parts[listing->part_count++] = (struct rfs_listing_part){ block, listing->count };
    }
    if (rfs_listing_block_add(&listing->parts[listing->part_count - 1].block, entry, length,
                              name_hash))
        return rfs_fail_memory(error);
    listing->count++;
    listing->byte_count += length;
    return check_limits(listing, error);
}

/* Returns 1 for an entry, 0 at the end of the page's entries, or -errno. */
static int decode_entry(struct rfs_listing *listing, struct rfs_decoder *page,
                        struct rfs_error *error)
{
    const uint8_t *start = page->data;
    struct rfs_lookup_result entry;
    size_t length;

    rfs_get_text(page, entry.name, sizeof(entry.name));
    if (!entry.name[0])
        return 0;
    rfs_get_lookup_result(page, &entry);
    page->failed |= !rfs_name_valid(entry.name);
    if (page->failed)
        return 0;
    length = (size_t)(page->data - start);
    if (!listing->wanted || listing->wanted(listing->context, &entry))
        return append(listing, start, length, hash_name(entry.name), error) ? -error->code : 1;
    listing->abridged = true;
    listing->unwanted_bytes += length;
    return check_limits(listing, error) ? -error->code : 1;
}

int rfs_listing_add_page(struct rfs_listing *listing, struct rfs_decoder *page, uint64_t *cookie,
                         struct rfs_error *error)
{
    size_t count_before = listing->count;
    uint64_t cookie_before = *cookie;
    struct rfs_hash inode = { 0 };
    bool is_empty = true;
    bool more;
    int result;

    assert(listing->run_count == 0);
    while ((result = decode_entry(listing, page, error)) > 0)
        is_empty = false;
    if (result)
        return result;
    more = rfs_get_u8(page);
    *cookie = rfs_get_u64(page);
    if (page->failed || (more && (is_empty || *cookie == cookie_before)))
        return rfs_fail_malformed(error, "directory listing");
    if (page->left >= sizeof(inode))
        inode = rfs_get_hash(page);
    if (count_before && !rfs_hash_equal(&inode, &listing->inode))
        return rfs_fail(error, RFS_IO, ESTALE, "the directory was replaced while it was listed");
    listing->inode = inode;
    return more;
}

static int extend_runs(struct rfs_listing *listing, const struct rfs_lookup_result *entry,
                       struct rfs_error *error)
{
    struct rfs_listing_run *runs = listing->runs;
    size_t count = listing->run_count;

    if (count && runs[count - 1].asked_us == entry->asked_us &&
        rfs_hash_equal(&runs[count - 1].server, &entry->server))
        return 0;
    runs = reallocarray(runs, count + 1, sizeof(*runs));
    if (!runs)
        return rfs_fail_memory(error);
    runs[count] = (struct rfs_listing_run){ listing->count, entry->server, entry->asked_us };
    listing->runs = runs;
    listing->run_count++;
    return 0;
}

int rfs_listing_add(struct rfs_listing *listing, const struct rfs_lookup_result *entry,
                    struct rfs_error *error)
{
    uint8_t bytes[NAME_MAX + PATH_MAX + 256];
    struct rfs_encoder encoded = RFS_ENCODER(bytes);

    rfs_put_text(&encoded, entry->name);
    rfs_put_attributes(&encoded, &entry->attributes, entry->target);
    assert(!encoded.failed);
    if (extend_runs(listing, entry, error))
        return -error->code;
    return append(listing, bytes, encoded.used, hash_name(entry->name), error);
}

static const struct rfs_listing_part *part_with(const struct rfs_listing *listing, size_t index)
{
    size_t low = 0;
    size_t high = listing->part_count;

    assert(index < listing->count);
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (listing->parts[middle].first <= index)
            low = middle;
        else
            high = middle;
    }
    return &listing->parts[low];
}

static struct rfs_decoder decoder_at(const struct rfs_listing *listing, size_t index)
{
    const struct rfs_listing_part *part = part_with(listing, index);

    return rfs_listing_block_entry(part->block, index - part->first);
}

static int append_block(struct rfs_listing *listing, struct rfs_listing_block *block,
                        struct rfs_error *error)
{
    rfs_listing_drop_index(listing);
    if (!reserve_part(listing))
        return rfs_fail_memory(error);
    block->references++;
    listing->parts[listing->part_count++] = (struct rfs_listing_part){ block, listing->count };
    listing->count += block->count;
    listing->byte_count += block->byte_count;
    return check_limits(listing, error);
}

int rfs_listing_add_range(struct rfs_listing *listing, const struct rfs_listing *from, size_t first,
                          size_t count, struct rfs_error *error)
{
    size_t end = first + count;
    int result = 0;

    assert(listing != from && listing->run_count == 0 && end <= from->count);
    while (result == 0 && first < end) {
        const struct rfs_listing_part *part = part_with(from, first);
        struct rfs_listing_block *block = part->block;
        size_t index = first - part->first;
        struct rfs_decoder entry = rfs_listing_block_entry(block, index);

        if (index == 0 && block->full && block->count <= end - first && needs_new_part(listing)) {
            result = append_block(listing, block, error);
            first += block->count;
        } else {
            result = append(listing, entry.data, entry.left, block->slots[index].name_hash, error);
            first++;
        }
    }
    return result;
}

void rfs_listing_export(const struct rfs_listing *listing, struct rfs_encoder *page)
{
    for (size_t i = 0; i < listing->part_count; i++)
        rfs_put_bytes(page, listing->parts[i].block->bytes, listing->parts[i].block->byte_count);
    rfs_listing_export_end(listing, page);
}

void rfs_listing_export_end(const struct rfs_listing *listing, struct rfs_encoder *page)
{
    rfs_put_text(page, "");
    rfs_put_u8(page, 0);
    rfs_put_u64(page, listing->partial);
}

struct rfs_hash rfs_listing_hash(const struct rfs_listing *listing)
{
    struct rfs_hash pair[2] = { 0 };

    for (size_t i = 0; i < listing->part_count; i++) {
        pair[1] = rfs_hash_of(listing->parts[i].block->bytes, listing->parts[i].block->byte_count);
        pair[0] = rfs_hash_of(pair, sizeof(pair));
    }
    return pair[0];
}

void rfs_listing_entry(const struct rfs_listing *listing, size_t index,
                       struct rfs_lookup_result *entry)
{
    struct rfs_decoder decoder = decoder_at(listing, index);
    size_t run = listing->run_count;

    rfs_get_text(&decoder, entry->name, sizeof(entry->name));
    rfs_get_lookup_result(&decoder, entry);
    while (run && listing->runs[run - 1].first > index)
        run--;
    entry->server = run ? listing->runs[run - 1].server : listing->server;
    entry->asked_us = run ? listing->runs[run - 1].asked_us : listing->asked_us;
}

static bool has_name_at(const struct rfs_listing *listing, size_t index, const char *name)
{
    struct rfs_decoder decoder = decoder_at(listing, index);
    char other[NAME_MAX + 1];

    rfs_get_text(&decoder, other, sizeof(other));
    return strcmp(other, name) == 0;
}

/* The index is a hash table with chains. Its first `count` numbers are the first entry of each
 * bucket, and the others are the next entry of each entry. A chain ends with `count`. */
static void make_index(struct rfs_listing *listing)
{
    size_t count = listing->count;
    uint32_t *buckets = reallocarray(NULL, 2 * count, sizeof(*buckets));

    listing->by_name = buckets;
    if (!buckets)
        return;
    for (size_t i = 0; i < count; i++)
        buckets[i] = (uint32_t)count;
    for (size_t i = 0; i < listing->part_count; i++) {
        const struct rfs_listing_part *part = &listing->parts[i];

        for (size_t j = 0; j < part->block->count; j++) {
            uint32_t *bucket = &buckets[part->block->slots[j].name_hash % count];

            buckets[count + part->first + j] = *bucket;
            *bucket = (uint32_t)(part->first + j);
        }
    }
}

/* Gives the count if there is no such entry. */
static size_t index_of(struct rfs_listing *listing, const char *name)
{
    size_t count = listing->count;
    size_t index;

    if (count == 0)
        return 0;
    if (!listing->by_name)
        make_index(listing);
    /* Without memory for the index, the search must still be right. */
    index = listing->by_name ? listing->by_name[hash_name(name) % count] : 0;
    while (index < count && !has_name_at(listing, index, name))
        index = listing->by_name ? listing->by_name[count + index] : index + 1;
    return index;
}

bool rfs_listing_find(struct rfs_listing *listing, const char *name,
                      struct rfs_lookup_result *entry)
{
    size_t index = index_of(listing, name);

    if (index < listing->count && entry)
        rfs_listing_entry(listing, index, entry);
    return index < listing->count;
}
