#include "transport/proto/wire.h"

#include <errno.h>
#include <string.h>

enum {
    ADDRESS_VERBS = 1,
    ADDRESS_THIS_CONNECTION = 2,
    NANOSECONDS = 1000000000,
    HIGHEST_ERRNO = 511
};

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

static size_t get_count(struct rfs_reader *reader, size_t most)
{
    size_t count = rfs_get_u8(reader);

    if (count > most)
        reader->failed = true;
    return reader->failed ? 0 : count;
}

static void put_time(struct rfs_writer *writer, const struct timespec *time)
{
    rfs_put_u64(writer, (uint64_t)time->tv_sec);
    rfs_put_u32(writer, (uint32_t)time->tv_nsec);
}

static void get_time(struct rfs_reader *reader, struct timespec *time)
{
    time->tv_sec = (time_t)rfs_get_u64(reader);
    time->tv_nsec = rfs_get_u32(reader);
    if (time->tv_nsec >= NANOSECONDS)
        reader->failed = true;
}

void rfs_put_attributes(struct rfs_writer *writer, const struct rfs_attributes *attributes,
                        const char *target)
{
    size_t start = rfs_begin_record(writer);

    rfs_put_u32(writer, attributes->mode);
    rfs_put_u32(writer, attributes->links);
    rfs_put_u32(writer, attributes->uid);
    rfs_put_u32(writer, attributes->gid);
    rfs_put_u64(writer, attributes->size);
    put_time(writer, &attributes->modified);
    put_time(writer, &attributes->changed);
    rfs_put_hash(writer, &attributes->version);
    rfs_put_text(writer, target);
    rfs_end_record(writer, start);
}

void rfs_get_attributes(struct rfs_reader *reader, struct rfs_attributes *attributes, char *target)
{
    struct rfs_reader record = rfs_get_record(reader);

    attributes->mode = rfs_get_u32(&record);
    attributes->links = rfs_get_u32(&record);
    attributes->uid = rfs_get_u32(&record);
    attributes->gid = rfs_get_u32(&record);
    attributes->size = rfs_get_u64(&record);
    get_time(&record, &attributes->modified);
    get_time(&record, &attributes->changed);
    attributes->version = rfs_get_hash(&record);
    rfs_get_text(&record, target, PATH_MAX);
    reader->failed |= record.failed || attributes->size > RFS_LARGEST_FILE;
}

void rfs_put_space(struct rfs_writer *writer, const struct rfs_space *space)
{
    rfs_put_u64(writer, space->total_bytes);
    rfs_put_u64(writer, space->free_bytes);
    rfs_put_u64(writer, space->total_files);
    rfs_put_u64(writer, space->free_files);
}

void rfs_get_space(struct rfs_reader *reader, struct rfs_space *space)
{
    space->total_bytes = rfs_get_u64(reader);
    space->free_bytes = rfs_get_u64(reader);
    space->total_files = rfs_get_u64(reader);
    space->free_files = rfs_get_u64(reader);
}

static void put_address(struct rfs_writer *writer, const union rfs_address *address)
{
    bool v6 = address->any.sa_family == AF_INET6;

    rfs_put_u8(writer, v6 ? 6 : 4);
    if (v6)
        rfs_put_bytes(writer, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
    else
        rfs_put_bytes(writer, &address->v4.sin_addr, sizeof(address->v4.sin_addr));
    rfs_put_u16(writer, rfs_address_port(address));
}

/* Returns whether it is of a family that we know. */
static bool get_address(struct rfs_reader *reader, union rfs_address *address)
{
    uint8_t family = rfs_get_u8(reader);

    memset(address, 0, sizeof(*address));
    address->any.sa_family = family == 6 ? AF_INET6 : AF_INET;
    if (family == 6)
        rfs_get_bytes(reader, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
    else if (family == 4)
        rfs_get_bytes(reader, &address->v4.sin_addr, sizeof(address->v4.sin_addr));
    else
        return false;
    rfs_address_set_port(address, rfs_get_u16(reader));
    return true;
}

void rfs_put_offer(struct rfs_writer *writer, const struct rfs_offer *offer)
{
    rfs_put_u8(writer, (uint8_t)offer->count);
    for (size_t i = 0; i < offer->count; i++) {
        const struct rfs_offered_address *entry = &offer->addresses[i];
        size_t start = rfs_begin_record(writer);

        put_address(writer, &entry->address);
        rfs_put_u8(writer, (entry->verbs ? ADDRESS_VERBS : 0) |
                               (entry->this_connection ? ADDRESS_THIS_CONNECTION : 0));
        rfs_end_record(writer, start);
    }
    rfs_put_text(writer, offer->why_no_verbs);
    rfs_put_u8(writer, offer->ucx);
    rfs_put_text(writer, offer->why_no_ucx);
}

void rfs_get_offer(struct rfs_reader *reader, struct rfs_offer *offer)
{
    offer->count = 0;
    for (size_t left = get_count(reader, RFS_MOST_ADDRESSES); left > 0; left--) {
        struct rfs_offered_address *entry = &offer->addresses[offer->count];
        struct rfs_reader record = rfs_get_record(reader);
        bool known = get_address(&record, &entry->address);
        uint8_t flags = known ? rfs_get_u8(&record) : 0;

        entry->verbs = flags & ADDRESS_VERBS;
        entry->this_connection = flags & ADDRESS_THIS_CONNECTION;
        offer->count += known;
        reader->failed |= record.failed;
    }
    rfs_get_text(reader, offer->why_no_verbs, sizeof(offer->why_no_verbs));
    offer->ucx = false;
    offer->why_no_ucx[0] = '\0';
    if (reader->left == 0)
        return;
    offer->ucx = rfs_get_u8(reader);
    rfs_get_text(reader, offer->why_no_ucx, sizeof(offer->why_no_ucx));
}

void rfs_put_grant(struct rfs_writer *writer, const struct rfs_grant *grant)
{
    rfs_put_u64(writer, grant->address);
    rfs_put_u64(writer, grant->lasts_us);
    rfs_put_hash(writer, &grant->sums.hash);
    for (size_t i = 0; i < RFS_EXTENT_BLOCKS; i++)
        rfs_put_u32(writer, grant->sums.blocks[i]);
    rfs_put_u8(writer, (uint8_t)grant->keys.count);
    for (size_t i = 0; i < grant->keys.count; i++) {
        size_t start = rfs_begin_record(writer);

        rfs_put_u32(writer, grant->keys.each[i].domain);
        rfs_put_u32(writer, grant->keys.each[i].key);
        rfs_end_record(writer, start);
    }
}

void rfs_get_grant(struct rfs_reader *reader, struct rfs_grant *grant)
{
    grant->address = rfs_get_u64(reader);
    grant->lasts_us = rfs_min(rfs_get_u64(reader), INT64_MAX);
    grant->sums.hash = rfs_get_hash(reader);
    for (size_t i = 0; i < RFS_EXTENT_BLOCKS; i++)
        grant->sums.blocks[i] = rfs_get_u32(reader);
    grant->keys.count = get_count(reader, RFS_MOST_KEYS);
    for (size_t i = 0; i < grant->keys.count; i++) {
        struct rfs_reader record = rfs_get_record(reader);

        grant->keys.each[i].domain = rfs_get_u32(&record);
        grant->keys.each[i].key = rfs_get_u32(&record);
        reader->failed |= record.failed;
    }
}

void rfs_put_grant_times(struct rfs_writer *writer, const struct rfs_grant_times *times)
{
    rfs_put_u64(writer, times->held_us);
    rfs_put_u64(writer, times->disk_us);
}

struct rfs_grant_times rfs_peek_grant_times(const struct rfs_reader *reader)
{
    struct rfs_reader rest = *reader;
    struct rfs_grant_times times;

    times.held_us = rfs_get_u64(&rest);
    times.disk_us = rfs_get_u64(&rest);
    times.known = !rest.failed;
    return times;
}

void rfs_put_error(struct rfs_writer *writer, const struct rfs_error *error)
{
    rfs_put_u8(writer, (uint8_t)error->category);
    rfs_put_u8(writer, error->recoverable);
    rfs_put_u16(writer, (uint16_t)error->code);
    rfs_put_text(writer, error->message);
}

void rfs_get_error(struct rfs_reader *reader, struct rfs_error *error)
{
    uint8_t category = rfs_get_u8(reader);

    error->category = category < RFS_CATEGORY_COUNT ? category : RFS_INTERNAL;
    error->recoverable = rfs_get_u8(reader);
    error->code = rfs_get_u16(reader);
    rfs_get_text(reader, error->message, sizeof(error->message));
    if (reader->failed || error->code == 0 || error->code > HIGHEST_ERRNO)
        rfs_fail_malformed(error, "error message");
}

int rfs_fail_malformed(struct rfs_error *error, const char *what)
{
    rfs_fail(error, RFS_SESSION, EPROTO, "the peer sent a malformed %s", what);
    error->recoverable = false;
    return -EPROTO;
}
