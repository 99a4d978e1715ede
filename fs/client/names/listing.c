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
#define ALL_LISTINGS (2 * LARGEST_LISTING)
#define SHORTEST_ENTRY 64

/* The entries from `first` up to the next run. */
struct rfs_listing_run {
    size_t first;
    struct rfs_hash server;
    uint64_t asked_us;
};

/* The memory of all listings in the process. It has a limit, since a broken server may make every
 * directory endless. */
static _Atomic size_t room_of_all;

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

static void drop_index(struct rfs_listing *listing)
{
    rfs_table_clear(&listing->by_name, NULL);
    free(listing->indexed);
    listing->indexed = NULL;
}

void rfs_listing_put(struct rfs_listing *listing)
{
    assert(listing->references > 0);
    if (--listing->references)
        return;
    room_of_all -= listing->room;
    free(listing->bytes);
    free(listing->starts);
    free(listing->runs);
    drop_index(listing);
    free(listing);
}

static int refuse_as_too_large(const char *what, uint64_t limit, struct rfs_error *error)
{
    rfs_fail(error, RFS_CAPACITY, EFBIG, "%s over the limit of %s", what,
             rfs_size_text(limit).text);
    error->recoverable = false;
    return -EFBIG;
}

static int grow(struct rfs_listing *listing, size_t room, struct rfs_error *error)
{
    uint8_t *bytes = realloc(listing->bytes, room);
    uint32_t *starts = realloc(listing->starts, (room / SHORTEST_ENTRY + 1) * sizeof(*starts));

    if (bytes)
        listing->bytes = bytes;
    if (starts)
        listing->starts = starts;
    if (!bytes || !starts)
        return rfs_fail_memory(error);
    room_of_all += room - listing->room;
    listing->room = room;
    return 0;
}

static int make_room(struct rfs_listing *listing, size_t page_size, struct rfs_error *error)
{
    size_t needed = listing->byte_count + page_size + 1;
    size_t room = rfs_clamp(listing->room + listing->room / 2, needed, LARGEST_LISTING);

    if (listing->indexed)
        drop_index(listing);
    if (needed <= listing->room)
        return 0;
    if (needed > LARGEST_LISTING)
        return refuse_as_too_large("a directory's listing is", LARGEST_LISTING, error);
    if (room_of_all + room - listing->room > ALL_LISTINGS)
        return refuse_as_too_large("the listings in use are together", ALL_LISTINGS, error);
    return grow(listing, room, error);
}

static void append(struct rfs_listing *listing, const uint8_t *entry, size_t length)
{
    memcpy(listing->bytes + listing->byte_count, entry, length);
    listing->starts[listing->count++] = (uint32_t)listing->byte_count;
    listing->byte_count += length;
}

/* Returns false at the end of the page's entries. */
static bool decode_entry(struct rfs_listing *listing, struct rfs_decoder *page)
{
    const uint8_t *start = page->data;
    struct rfs_lookup_result entry;

    rfs_get_text(page, entry.name, sizeof(entry.name));
    if (!entry.name[0])
        return false;
    rfs_get_lookup_result(page, &entry);
    page->failed |= !rfs_name_valid(entry.name);
    if (page->failed)
        return false;
    append(listing, start, (size_t)(page->data - start));
    return true;
}

int rfs_listing_add_page(struct rfs_listing *listing, struct rfs_decoder *page, uint64_t *cookie,
                         struct rfs_error *error)
{
    size_t count_before = listing->count;
    uint64_t cookie_before = *cookie;
    struct rfs_hash inode = { 0 };
    bool more;

    assert(listing->run_count == 0);
    if (make_room(listing, page->left, error))
        return -error->code;
    while (decode_entry(listing, page))
        continue;
    more = rfs_get_u8(page);
    *cookie = rfs_get_u64(page);
    if (page->failed || (more && (listing->count == count_before || *cookie == cookie_before)))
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
    if (make_room(listing, encoded.used, error) || extend_runs(listing, entry, error))
        return -error->code;
    append(listing, bytes, encoded.used);
    return 0;
}

void rfs_listing_export(const struct rfs_listing *listing, struct rfs_encoder *page)
{
    rfs_put_bytes(page, listing->bytes, listing->byte_count);
    rfs_put_text(page, "");
    rfs_put_u8(page, 0);
    rfs_put_u64(page, listing->partial);
}

static struct rfs_decoder decoder_at(const struct rfs_listing *listing, size_t index)
{
    assert(index < listing->count);
    return (struct rfs_decoder){ .data = listing->bytes + listing->starts[index],
                                 .left = listing->byte_count - listing->starts[index] };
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

static const char *name_at(const struct rfs_listing *listing, size_t index, char *name)
{
    struct rfs_decoder decoder = decoder_at(listing, index);

    rfs_get_text(&decoder, name, NAME_MAX + 1);
    return name;
}

static uint64_t key_of(const char *name)
{
    struct rfs_hash hash = rfs_hash_of(name, strlen(name));

    return rfs_hash_key(&hash);
}

/* Gives the count if there is no such entry. */
static size_t index_of(struct rfs_listing *listing, const char *name)
{
    char other[NAME_MAX + 1];
    size_t index = 0;

    if (!listing->indexed &&
        (listing->indexed = calloc(listing->count + 1, sizeof(*listing->indexed)))) {
        for (size_t i = 0; i < listing->count; i++)
            rfs_table_insert(&listing->by_name, &listing->indexed[i],
                             key_of(name_at(listing, i, other)));
    }
    /* Without memory for the index, the search must still be right. */
    if (!listing->indexed) {
        while (index < listing->count && strcmp(name_at(listing, index, other), name) != 0)
            index++;
        return index;
    }
    for (struct rfs_table_entry *found = rfs_table_find(&listing->by_name, key_of(name)); found;
         found = rfs_table_find_next(found)) {
        index = (size_t)(found - listing->indexed);
        if (strcmp(name_at(listing, index, other), name) == 0)
            return index;
    }
    return listing->count;
}

bool rfs_listing_find(struct rfs_listing *listing, const char *name,
                      struct rfs_lookup_result *entry)
{
    size_t index = index_of(listing, name);

    if (index < listing->count && entry)
        rfs_listing_entry(listing, index, entry);
    return index < listing->count;
}
