#include "tools/ctl/copy/reader.h"

#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define PENDING INT64_MIN

int rfs_copy_reader_parse_words(const struct rfs_option *table, void *settings, char **words,
                                int count, struct rfs_error *error)
{
    static char long_form[] = "--options";

    for (int i = 0; i < count && strcmp(words[i], "--") != 0; i++) {
        if (strcmp(words[i], "-o") == 0)
            words[i] = long_form;
    }
    return rfs_options_parse_words(table, settings, words, count, error);
}

int rfs_copy_reader_check(int result, struct rfs_error *error)
{
    if (result < 0)
        rfs_fail(error, result == -EINVAL ? RFS_REQUEST : RFS_IO, -result, "%s",
                 rdmafs_last_error());
    return result;
}

bool rfs_copy_is_examined(const struct rdmafs_attributes *listed)
{
    static const uint8_t none[sizeof(listed->version)];

    return memcmp(listed->version, none, sizeof(none)) != 0;
}

static int locate(const char *name, const struct rfs_option_list *options,
                  struct rdmafs_location **location, struct rfs_error *error)
{
    char list[2 * PATH_MAX] = "";

    for (size_t i = 0; i < options->count; i++) {
        size_t used = strlen(list);

        if (!rfs_text_format(list + used, sizeof(list) - used, "%s,", options->values[i]))
            return rfs_fail(error, RFS_REQUEST, EINVAL, "the options are too long");
    }
    return rfs_copy_reader_check(rdmafs_locate(name, list, location), error);
}

int rfs_copy_connect_uncached(const char *name, const struct rfs_option_list *options,
                              struct rdmafs_location **location, struct rdmafs_client **client,
                              struct rfs_error *error)
{
    char *list;
    int result;

    if (locate(name, options, location, error))
        return -error->code;
    if (asprintf(&list, "timeout=30s,%s,attr_timeout=0", (*location)->options) < 0)
        return rfs_fail_memory(error);
    result = rdmafs_connect((*location)->source, list, client);
    free(list);
    return rfs_copy_reader_check(result, error);
}

int rfs_copy_reader_add_ring(struct rfs_copy_reader *reader, uint64_t ring_size,
                             struct rfs_error *error)
{
    struct rfs_memory *ring = &reader->ring;

    if (rfs_memory_create(ring, ring_size, error))
        return -error->code;
    reader->results = calloc(ring->slot_count, sizeof(*reader->results));
    if (!reader->results)
        return rfs_fail_memory(error);
    if (rdmafs_register(reader->client, ring->base, ring->slot_count * RFS_EXTENT_SIZE, 0))
        rfs_log("every byte is copied once more: %s", rdmafs_last_error());
    return 0;
}

int rfs_copy_reader_connect(struct rfs_copy_reader *reader, const char *name,
                            const struct rfs_option_list *options, uint64_t ring_size,
                            struct rfs_error *error)
{
    if (locate(name, options, &reader->location, error) ||
        rfs_copy_reader_check(
            rdmafs_connect(reader->location->source, reader->location->options, &reader->client),
            error))
        return -error->code;
    return ring_size ? rfs_copy_reader_add_ring(reader, ring_size, error) : 0;
}

void rfs_copy_reader_disconnect(struct rfs_copy_reader *reader)
{
    rdmafs_disconnect(reader->client);
    rdmafs_location_free(reader->location);
    rfs_memory_destroy(&reader->ring);
    free(reader->results);
}

int rfs_copy_reader_start(struct rfs_copy_reader *reader, struct rdmafs_file *file, uint64_t offset,
                          bool repeats, struct rfs_error *error)
{
    struct rdmafs_attributes attributes;

    rdmafs_queue_destroy(reader->queue);
    reader->queue = NULL;
    if (rfs_copy_reader_check(rdmafs_fstat(file, &attributes, sizeof(attributes)), error))
        return -error->code;
    reader->file = file;
    reader->size = attributes.size;
    reader->next_offset = offset;
    reader->repeats = repeats;
    reader->submitted = 0;
    reader->taken = 0;
    return rfs_copy_reader_check(rdmafs_queue_create(reader->client, 0, &reader->queue), error);
}

static int fill_ring(struct rfs_copy_reader *reader)
{
    int result = 0;

    while (result == 0 && reader->next_offset < reader->size &&
           reader->submitted - reader->taken < reader->ring.slot_count) {
        size_t slot = reader->submitted++ % reader->ring.slot_count;
        struct rdmafs_range range = { .file = reader->file,
                                      .buffer = rfs_memory_slot(&reader->ring, slot),
                                      .offset = reader->next_offset,
                                      .length = RFS_EXTENT_SIZE,
                                      .tag = slot };

        reader->results[slot] = PENDING;
        reader->next_offset += RFS_EXTENT_SIZE;
        if (reader->repeats && reader->next_offset >= reader->size)
            reader->next_offset = 0;
        result = rdmafs_submit(reader->queue, &range, 1, sizeof(range));
    }
    return result;
}

static int reap(struct rfs_copy_reader *reader)
{
    struct rdmafs_completion completions[32];
    int count = rdmafs_reap(reader->queue, completions, RFS_COUNT_OF(completions),
                            sizeof(completions[0]), -1);

    for (int i = 0; i < count; i++) {
        if (completions[i].result < 0)
            return (int)completions[i].result;
        reader->results[completions[i].tag] = completions[i].result;
    }
    return count < 0 ? count : 0;
}

int rfs_copy_reader_next(struct rfs_copy_reader *reader, struct iovec *bytes,
                         struct rfs_error *error)
{
    size_t slot = reader->taken % reader->ring.slot_count;
    int result = fill_ring(reader);

    *bytes = (struct iovec){ rfs_memory_slot(&reader->ring, slot), 0 };
    if (result || reader->taken == reader->submitted)
        return rfs_copy_reader_check(result, error);
    while (result == 0 && reader->results[slot] == PENDING)
        result = reap(reader);
    if (result == 0)
        bytes->iov_len = (size_t)reader->results[slot];
    reader->taken++;
    return rfs_copy_reader_check(result, error);
}
