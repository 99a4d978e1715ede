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

void rfs_listing_put(struct rfs_listing *listing)
{
    assert(listing->references > 0);
    if (--listing->references)
        return;
    room_of_all -= listing->room;
    free(listing->bytes);
    free(listing->starts);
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

    if (needed <= listing->room)
        return 0;
    if (needed > LARGEST_LISTING)
        return refuse_as_too_large("a directory's listing is", LARGEST_LISTING, error);
    if (room_of_all + room - listing->room > ALL_LISTINGS)
        return refuse_as_too_large("the listings in use are together", ALL_LISTINGS, error);
    return grow(listing, room, error);
}

/* Returns false at the end of the page's entries. */
static bool decode_entry(struct rfs_listing *listing, struct rfs_decoder *page)
{
    const uint8_t *start = page->data;
    struct rfs_lookup_result entry;
    size_t length;

    rfs_get_text(page, entry.name, sizeof(entry.name));
    if (!entry.name[0])
        return false;
    rfs_get_lookup_result(page, &entry);
    page->failed |= !rfs_name_valid(entry.name);
    if (page->failed)
        return false;
    length = (size_t)(page->data - start);
    memcpy(listing->bytes + listing->byte_count, start, length);
    listing->starts[listing->count++] = (uint32_t)listing->byte_count;
    listing->byte_count += length;
    return true;
}

int rfs_listing_add_page(struct rfs_listing *listing, struct rfs_decoder *page, uint64_t *cookie,
                         struct rfs_error *error)
{
    size_t count_before = listing->count;
    uint64_t cookie_before = *cookie;
    bool more;

    if (make_room(listing, page->left, error))
        return -error->code;
    while (decode_entry(listing, page))
        continue;
    more = rfs_get_u8(page);
    *cookie = rfs_get_u64(page);
    if (page->failed || (more && (listing->count == count_before || *cookie == cookie_before)))
        return rfs_fail_malformed(error, "directory listing");
    return more;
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

    rfs_get_text(&decoder, entry->name, sizeof(entry->name));
    rfs_get_lookup_result(&decoder, entry);
    entry->server = listing->server;
    entry->asked_us = listing->asked_us;
}

bool rfs_listing_find(const struct rfs_listing *listing, const char *name,
                      struct rfs_lookup_result *entry)
{
    for (size_t i = 0; i < listing->count; i++) {
        struct rfs_decoder decoder = decoder_at(listing, i);

        rfs_get_text(&decoder, entry->name, sizeof(entry->name));
        if (strcmp(entry->name, name) == 0) {
            rfs_listing_entry(listing, i, entry);
            return true;
        }
    }
    return false;
}
