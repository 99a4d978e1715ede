#include "tools/ctl/copy/intake.h"

#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define PENDING INT64_MIN

int rfs_intake_parse_words(const struct rfs_option *table, void *settings, char **words, int count,
                           struct rfs_error *error)
{
    static char long_form[] = "--options";

    for (int i = 0; i < count && strcmp(words[i], "--") != 0; i++) {
        if (strcmp(words[i], "-o") == 0)
            words[i] = long_form;
    }
    return rfs_options_parse_words(table, settings, words, count, error);
}

int rfs_intake_check(int result, struct rfs_error *error)
{
    if (result < 0)
        rfs_fail(error, result == -EINVAL ? RFS_REQUEST : RFS_IO, -result, "%s",
                 rdmafs_last_error());
    return result;
}

static int locate(struct rfs_intake *intake, const char *name,
                  const struct rfs_option_list *options, struct rfs_error *error)
{
    char list[2 * PATH_MAX] = "";

    for (size_t i = 0; i < options->count; i++) {
        size_t used = strlen(list);

        if (!rfs_text_format(list + used, sizeof(list) - used, "%s,", options->values[i]))
            return rfs_fail(error, RFS_REQUEST, EINVAL, "the options are too long");
    }
    return rfs_intake_check(rdmafs_locate(name, list, &intake->location), error);
}

int rfs_intake_connect(struct rfs_intake *intake, const char *name,
                       const struct rfs_option_list *options, uint64_t ring_size,
                       struct rfs_error *error)
{
    struct rfs_memory *ring = &intake->ring;

    if (locate(intake, name, options, error) ||
        rfs_intake_check(
            rdmafs_connect(intake->location->source, intake->location->options, &intake->client),
            error) ||
        rfs_memory_create(ring, ring_size, error))
        return -error->code;
    intake->results = calloc(ring->slot_count, sizeof(*intake->results));
    if (!intake->results)
        return rfs_fail_memory(error);
    if (rdmafs_register(intake->client, ring->base, ring->slot_count * RFS_EXTENT_SIZE, 0))
        rfs_log("every byte is copied once more: %s", rdmafs_last_error());
    return 0;
}

void rfs_intake_disconnect(struct rfs_intake *intake)
{
    rdmafs_disconnect(intake->client);
    rdmafs_location_free(intake->location);
    rfs_memory_destroy(&intake->ring);
    free(intake->results);
}

int rfs_intake_start(struct rfs_intake *intake, struct rdmafs_file *file, uint64_t offset,
                     bool repeats, struct rfs_error *error)
{
    struct rdmafs_attributes attributes;

    rdmafs_queue_destroy(intake->queue);
    intake->queue = NULL;
    if (rfs_intake_check(rdmafs_fstat(file, &attributes, sizeof(attributes)), error))
        return -error->code;
    intake->file = file;
    intake->size = attributes.size;
    intake->next_offset = offset;
    intake->repeats = repeats;
    intake->submitted = 0;
    intake->taken = 0;
    return rfs_intake_check(rdmafs_queue_create(intake->client, 0, &intake->queue), error);
}

static int fill_ring(struct rfs_intake *intake)
{
    int result = 0;

    while (result == 0 && intake->next_offset < intake->size &&
           intake->submitted - intake->taken < intake->ring.slot_count) {
        size_t slot = intake->submitted++ % intake->ring.slot_count;
        struct rdmafs_range range = { .file = intake->file,
                                      .buffer = rfs_memory_slot(&intake->ring, slot),
                                      .offset = intake->next_offset,
                                      .length = RFS_EXTENT_SIZE,
                                      .tag = slot };

        intake->results[slot] = PENDING;
        intake->next_offset += RFS_EXTENT_SIZE;
        if (intake->repeats && intake->next_offset >= intake->size)
            intake->next_offset = 0;
        result = rdmafs_submit(intake->queue, &range, 1, sizeof(range));
    }
    return result;
}

static int reap(struct rfs_intake *intake)
{
    struct rdmafs_completion completions[32];
    int count = rdmafs_reap(intake->queue, completions, RFS_COUNT_OF(completions),
                            sizeof(completions[0]), -1);

    for (int i = 0; i < count; i++) {
        if (completions[i].result < 0)
            return (int)completions[i].result;
        intake->results[completions[i].tag] = completions[i].result;
    }
    return count < 0 ? count : 0;
}

int rfs_intake_next(struct rfs_intake *intake, struct iovec *bytes, struct rfs_error *error)
{
    size_t slot = intake->taken % intake->ring.slot_count;
    int result = fill_ring(intake);

    *bytes = (struct iovec){ rfs_memory_slot(&intake->ring, slot), 0 };
    if (result || intake->taken == intake->submitted)
        return rfs_intake_check(result, error);
    while (result == 0 && intake->results[slot] == PENDING)
        result = reap(intake);
    if (result == 0)
        bytes->iov_len = (size_t)intake->results[slot];
    intake->taken++;
    return rfs_intake_check(result, error);
}
