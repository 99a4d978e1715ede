#include "transport/proto/wire.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

enum {
    ADDRESS_VERBS = 1,
    ADDRESS_THIS_CONNECTION = 2,
    ATTRIBUTES_UNEXAMINED = 1,
    NANOSECONDS = 1000000000,
    HIGHEST_ERRNO = 511
};

bool rfs_subset_add(struct rfs_subset *subset, uint64_t number)
{
    if (!subset->mask)
        subset->first = number;
    if (number < subset->first || number - subset->first >= 64)
        return false;
    subset->mask |= (uint64_t)1 << (number - subset->first);
    return true;
}

uint64_t rfs_subset_pop(struct rfs_subset *subset)
{
    uint64_t mask = subset->mask;

    assert(mask);
    subset->mask &= mask - 1;
    return subset->first + (unsigned)__builtin_ctzll(mask);
}

const struct rfs_key *rfs_keys_find(const struct rfs_keys *keys, uint32_t domain)
{
    for (size_t i = 0; i < keys->count; i++) {
        if (keys->each[i].domain == domain)
            return &keys->each[i];
    }
    return NULL;
}

bool rfs_name_valid(const char *name)
{
    return name[0] && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static size_t get_count(struct rfs_decoder *decoder, size_t max)
{
    size_t count = rfs_get_u8(decoder);

    if (count > max)
        decoder->failed = true;
    return decoder->failed ? 0 : count;
}

static void put_time(struct rfs_encoder *encoder, const struct timespec *time)
{
    rfs_put_u64(encoder, (uint64_t)time->tv_sec);
    rfs_put_u32(encoder, (uint32_t)time->tv_nsec);
}

static void get_time(struct rfs_decoder *decoder, struct timespec *time)
{
    time->tv_sec = (time_t)rfs_get_u64(decoder);
    time->tv_nsec = rfs_get_u32(decoder);
    if (time->tv_nsec >= NANOSECONDS)
        decoder->failed = true;
}

void rfs_put_attributes(struct rfs_encoder *encoder, const struct rfs_attributes *attributes,
                        const char *target)
{
    size_t start = rfs_begin_record(encoder);

    rfs_put_u32(encoder, attributes->mode);
    rfs_put_u32(encoder, attributes->links);
    rfs_put_u32(encoder, attributes->uid);
    rfs_put_u32(encoder, attributes->gid);
    rfs_put_u64(encoder, attributes->size);
    put_time(encoder, &attributes->modified);
    put_time(encoder, &attributes->changed);
    rfs_put_hash(encoder, &attributes->version);
    rfs_put_text(encoder, target);
    rfs_put_hash(encoder, &attributes->inode);
    if (attributes->unexamined)
        rfs_put_u8(encoder, ATTRIBUTES_UNEXAMINED);
    rfs_end_record(encoder, start);
}

void rfs_get_attributes(struct rfs_decoder *decoder, struct rfs_attributes *attributes,
                        char *target)
{
    struct rfs_decoder record = rfs_get_record(decoder);

    attributes->mode = rfs_get_u32(&record);
    attributes->links = rfs_get_u32(&record);
    attributes->uid = rfs_get_u32(&record);
    attributes->gid = rfs_get_u32(&record);
    attributes->size = rfs_get_u64(&record);
    get_time(&record, &attributes->modified);
    get_time(&record, &attributes->changed);
    attributes->version = rfs_get_hash(&record);
    rfs_get_text(&record, target, PATH_MAX);
    attributes->inode = record.left ? rfs_get_hash(&record) : (struct rfs_hash){ 0 };
    attributes->unexamined = record.left && rfs_get_u8(&record) & ATTRIBUTES_UNEXAMINED;
    decoder->failed |= record.failed || attributes->size > RFS_LARGEST_FILE;
}

void rfs_put_space(struct rfs_encoder *encoder, const struct rfs_space *space)
{
    rfs_put_u64(encoder, space->total_bytes);
    rfs_put_u64(encoder, space->free_bytes);
    rfs_put_u64(encoder, space->total_files);
    rfs_put_u64(encoder, space->free_files);
}

void rfs_get_space(struct rfs_decoder *decoder, struct rfs_space *space)
{
    space->total_bytes = rfs_get_u64(decoder);
    space->free_bytes = rfs_get_u64(decoder);
    space->total_files = rfs_get_u64(decoder);
    space->free_files = rfs_get_u64(decoder);
}

static void put_address(struct rfs_encoder *encoder, const union rfs_address *address)
{
    bool v6 = address->any.sa_family == AF_INET6;

    rfs_put_u8(encoder, v6 ? 6 : 4);
    if (v6)
        rfs_put_bytes(encoder, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
    else
        rfs_put_bytes(encoder, &address->v4.sin_addr, sizeof(address->v4.sin_addr));
    rfs_put_u16(encoder, rfs_address_port(address));
}

/* Returns whether it is of a family that we know. */
static bool get_address(struct rfs_decoder *decoder, union rfs_address *address)
{
    uint8_t family = rfs_get_u8(decoder);

    memset(address, 0, sizeof(*address));
    address->any.sa_family = family == 6 ? AF_INET6 : AF_INET;
    if (family == 6)
        rfs_get_bytes(decoder, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
    else if (family == 4)
        rfs_get_bytes(decoder, &address->v4.sin_addr, sizeof(address->v4.sin_addr));
    else
        return false;
    rfs_address_set_port(address, rfs_get_u16(decoder));
    return true;
}

void rfs_put_offer(struct rfs_encoder *encoder, const struct rfs_offer *offer)
{
    rfs_put_u8(encoder, (uint8_t)offer->count);
    for (size_t i = 0; i < offer->count; i++) {
        const struct rfs_offered_address *entry = &offer->addresses[i];
        size_t start = rfs_begin_record(encoder);

        put_address(encoder, &entry->address);
        rfs_put_u8(encoder, (entry->verbs ? ADDRESS_VERBS : 0) |
                                (entry->this_connection ? ADDRESS_THIS_CONNECTION : 0));
        rfs_put_u8(encoder, (uint8_t)entry->traits.link_layer);
        rfs_put_u32(encoder, entry->traits.speed_mbps);
        rfs_put_text(encoder, entry->device);
        rfs_end_record(encoder, start);
    }
    rfs_put_text(encoder, offer->why_no_verbs);
    rfs_put_u8(encoder, offer->ucx);
    rfs_put_text(encoder, offer->why_no_ucx);
}

static void get_port(struct rfs_decoder *record, struct rfs_offered_address *entry)
{
    uint8_t link_layer = rfs_get_u8(record);

    entry->traits.link_layer = link_layer <= RFS_LAYER_ETHERNET ? link_layer : RFS_LAYER_UNKNOWN;
    entry->traits.speed_mbps = rfs_get_u32(record);
    rfs_get_text(record, entry->device, sizeof(entry->device));
}

void rfs_get_offer(struct rfs_decoder *decoder, struct rfs_offer *offer)
{
    offer->count = 0;
    for (size_t left = get_count(decoder, RFS_MAX_ADDRESSES); left > 0; left--) {
        struct rfs_offered_address *entry = &offer->addresses[offer->count];
        struct rfs_decoder record = rfs_get_record(decoder);
        bool known = get_address(&record, &entry->address);
        uint8_t flags = known ? rfs_get_u8(&record) : 0;

        entry->verbs = flags & ADDRESS_VERBS;
        entry->this_connection = flags & ADDRESS_THIS_CONNECTION;
        entry->traits = (struct rfs_port_traits){ 0 };
        entry->device[0] = '\0';
        if (known && record.left)
            get_port(&record, entry);
        offer->count += known;
        decoder->failed |= record.failed;
    }
    rfs_get_text(decoder, offer->why_no_verbs, sizeof(offer->why_no_verbs));
    offer->ucx = false;
    offer->why_no_ucx[0] = '\0';
    if (decoder->left == 0)
        return;
    offer->ucx = rfs_get_u8(decoder);
    rfs_get_text(decoder, offer->why_no_ucx, sizeof(offer->why_no_ucx));
}

static void put_grant(struct rfs_encoder *encoder, const struct rfs_grant *grant, size_t key_count)
{
    rfs_put_u64(encoder, grant->address);
    rfs_put_u64(encoder, grant->lasts_us);
    rfs_put_hash(encoder, &grant->sums.hash);
    for (size_t i = 0; i < RFS_EXTENT_BLOCKS; i++)
        rfs_put_u32(encoder, grant->sums.blocks[i]);
    rfs_put_u8(encoder, (uint8_t)key_count);
    for (size_t i = 0; i < key_count; i++) {
        size_t start = rfs_begin_record(encoder);

        rfs_put_u32(encoder, grant->keys.each[i].domain);
        rfs_put_u32(encoder, grant->keys.each[i].key);
        rfs_end_record(encoder, start);
    }
}

void rfs_put_grant(struct rfs_encoder *encoder, const struct rfs_grant *grant)
{
    put_grant(encoder, grant, grant->keys.count);
}

void rfs_get_grant(struct rfs_decoder *decoder, struct rfs_grant *grant)
{
    grant->address = rfs_get_u64(decoder);
    grant->lasts_us = rfs_min(rfs_get_u64(decoder), INT64_MAX);
    grant->sums.hash = rfs_get_hash(decoder);
    for (size_t i = 0; i < RFS_EXTENT_BLOCKS; i++)
        grant->sums.blocks[i] = rfs_get_u32(decoder);
    grant->keys.count = get_count(decoder, RFS_MAX_KEYS);
    for (size_t i = 0; i < grant->keys.count; i++) {
        struct rfs_decoder record = rfs_get_record(decoder);

        grant->keys.each[i].domain = rfs_get_u32(&record);
        grant->keys.each[i].key = rfs_get_u32(&record);
        decoder->failed |= record.failed;
    }
}

void rfs_put_grant_times(struct rfs_encoder *encoder, const struct rfs_grant_times *times)
{
    rfs_put_u64(encoder, times->held_us);
    rfs_put_u64(encoder, times->disk_us);
}

struct rfs_grant_times rfs_peek_grant_times(const struct rfs_decoder *decoder)
{
    struct rfs_decoder rest = *decoder;
    struct rfs_grant_times times;

    times.held_us = rfs_get_u64(&rest);
    times.disk_us = rfs_get_u64(&rest);
    times.known = !rest.failed;
    return times;
}

void rfs_put_subset(struct rfs_encoder *encoder, const struct rfs_subset *subset)
{
    rfs_put_u64(encoder, subset->first);
    rfs_put_u64(encoder, subset->mask);
}

struct rfs_subset rfs_get_subset(struct rfs_decoder *decoder)
{
    struct rfs_subset subset;

    subset.first = rfs_get_u64(decoder);
    subset.mask = rfs_get_u64(decoder);
    return subset;
}

void rfs_put_lease_range(struct rfs_encoder *encoder, const struct rfs_lease_range *range)
{
    rfs_put_u64(encoder, range->handle);
    rfs_put_subset(encoder, &range->extents);
    rfs_put_u8(encoder, (uint8_t)range->need);
}

void rfs_get_lease_range(struct rfs_decoder *decoder, struct rfs_lease_range *range)
{
    range->handle = rfs_get_u64(decoder);
    range->extents = rfs_get_subset(decoder);
    range->need = rfs_get_u8(decoder);
    decoder->failed |= !range->extents.mask || range->extents.first > UINT64_MAX - 64;
}

void rfs_put_granted(struct rfs_encoder *encoder, const struct rfs_granted *granted,
                     struct rfs_keys *keys)
{
    const struct rfs_keys *own = &granted->grant.keys;
    bool are_same = own->count == keys->count &&
                    memcmp(own->each, keys->each, own->count * sizeof(own->each[0])) == 0;
    size_t start = rfs_begin_record(encoder);

    rfs_put_u64(encoder, granted->id);
    put_grant(encoder, &granted->grant, are_same ? 0 : own->count);
    rfs_put_grant_times(encoder, &granted->times);
    rfs_end_record(encoder, start);
    if (!are_same)
        *keys = *own;
}

void rfs_get_granted(struct rfs_decoder *decoder, struct rfs_granted *granted,
                     struct rfs_keys *keys)
{
    struct rfs_decoder record = rfs_get_record(decoder);

    granted->id = rfs_get_u64(&record);
    rfs_get_grant(&record, &granted->grant);
    granted->times = rfs_peek_grant_times(&record);
    decoder->failed |= record.failed;
    if (granted->grant.keys.count)
        *keys = granted->grant.keys;
    else
        granted->grant.keys = *keys;
}

void rfs_put_error(struct rfs_encoder *encoder, const struct rfs_error *error)
{
    rfs_put_u8(encoder, (uint8_t)error->category);
    rfs_put_u8(encoder, error->recoverable);
    rfs_put_u16(encoder, (uint16_t)error->code);
    rfs_put_text(encoder, error->message);
}

void rfs_get_error(struct rfs_decoder *decoder, struct rfs_error *error)
{
    uint8_t category = rfs_get_u8(decoder);

    error->category = category < RFS_CATEGORY_COUNT ? category : RFS_INTERNAL;
    error->recoverable = rfs_get_u8(decoder);
    error->code = rfs_get_u16(decoder);
    rfs_get_text(decoder, error->message, sizeof(error->message));
    if (decoder->failed || error->code == 0 || error->code > HIGHEST_ERRNO)
        rfs_fail_malformed(error, "error message");
}

int rfs_fail_malformed(struct rfs_error *error, const char *what)
{
    rfs_fail(error, RFS_SESSION, EPROTO, "the peer sent a malformed %s", what);
    error->recoverable = false;
    return -EPROTO;
}
