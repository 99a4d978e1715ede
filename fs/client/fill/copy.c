#include "fs/client/fill/copy.h"

#include "fs/client/core/context.h"
#include "fs/client/io/read.h"

#include <errno.h>
#include <stdlib.h>

enum { MAX_STEPS = 16 };

/* One extent: read through the client's buffers, then written from them. */
struct step {
    struct rfs_copier *copier;
    struct rfs_copy *copy; /* NULL once that is cancelled */
    struct rfs_list in_copier;
    struct rfs_read read;
    struct rfs_cache_request request;
    struct rfs_work sum;
    bool writing; /* other threads have the buffer, to checksum it or to write it */
};

static void wake(struct rfs_copier *copier)
{
    if (!rfs_list_empty(&copier->copies))
        rfs_timer_soon(copier->client->loop, &copier->timer);
}

static bool may_pin_another(const struct rfs_copier *copier)
{
    return copier->step_count + copier->fill_count <
           rfs_max(copier->client->network.memory.slot_count / 4, 1);
}

bool rfs_copier_begin_fill(struct rfs_copier *copier)
{
    if (!may_pin_another(copier))
        return false;
    copier->fill_count++;
    return true;
}

void rfs_copier_end_fill(struct rfs_copier *copier)
{
    assert(copier->fill_count > 0);
    copier->fill_count--;
    wake(copier);
}

static void end_step(struct step *step, int result)
{
    struct rfs_copy *copy = step->copy;

    if (copy) {
        copy->steps--;
        copy->result = copy->result ? copy->result : result;
    }
    if (copy && result == 0) {
        copy->extents_copied++;
        step->read.parts[0].extent->dropped &= ~step->request.blocks;
    }
    rfs_list_remove(&step->in_copier);
    step->copier->step_count--;
    wake(step->copier);
    rfs_read_release(&step->read);
    free(step);
}

static void written(struct rfs_cache_request *request)
{
    struct step *step = container_of(request, struct step, request);

    /* Blocks also come back unstored when the entry has merged with an equal one. */
    end_step(step, request->blocks || !rfs_cache_failure(step->copier->cache) ? 0 : -ENOSPC);
}

static void write_step(struct step *step)
{
    struct rfs_cache_entry *entry = step->read.file->cache_entry;
    struct rfs_cache_request *request = &step->request;

    if (!entry)
        end_step(step, -ENOMEM);
    else if (!rfs_cache_write(entry, request))
        end_step(step, rfs_cache_missing(entry, request->extent) & request->blocks ? -ENOSPC : 0);
}

static void sum(struct rfs_work *work)
{
    struct step *step = container_of(work, struct step, sum);
    struct rfs_cache_request *request = &step->request;

    rfs_extent_sum_blocks(request->buffer, step->read.parts[0].end, request->blocks,
                          &request->sums);
}

static void summed(struct rfs_work *work)
{
    struct step *step = container_of(work, struct step, sum);

    if (step->copy)
        write_step(step);
    else
        end_step(step, -ECANCELED);
}

static void start_summing(struct step *step)
{
    struct rfs_copier *copier = step->copier;

    if (!copier->checksummers &&
        rfs_workqueue_create(copier->client->loop, "cache-checksum", rfs_processor_count(),
                             &copier->checksummers)) {
        end_step(step, -ENOMEM);
        return;
    }
    step->request.sums.hash = step->read.parts[0].extent->hash;
    step->sum = (struct rfs_work){ .run = sum, .done = summed };
    rfs_workqueue_submit(copier->checksummers, &step->sum);
}

static void read_done(struct rfs_read *read, int result)
{
    struct step *step = container_of(read, struct step, read);

    if (result) {
        end_step(step, result);
        return;
    }
    step->request.buffer = read->parts[0].buffer->data;
    step->writing = true;
    /* Blocks that were in a buffer already came without the server's sums. */
    if (rfs_hash_known(&step->request.sums.hash))
        write_step(step);
    else
        start_summing(step);
}

static void start_step(struct rfs_copy *copy, uint64_t extent, uint32_t blocks)
{
    struct rfs_file *file = copy->file;
    struct rfs_copier *copier = copy->copier;
    uint32_t start = rfs_blocks_start(blocks);
    uint32_t end = rfs_blocks_end(blocks, rfs_extent_length(file->size, extent));
    struct step *step = malloc(sizeof(*step));

    if (!step) {
        copy->result = -ENOMEM;
        return;
    }
    *step = (struct step){
        .copier = copier,
        .copy = copy,
        .read = { .file = file,
                  .offset = extent * RFS_EXTENT_SIZE + start,
                  .length = end - start,
                  .reader = RFS_READER_INTERNAL,
                  .done = read_done },
        .request = { .extent = extent, .blocks = blocks, .done = written },
    };
    copy->steps++;
    copier->step_count++;
    rfs_list_append(&copier->steps, &step->in_copier);
    rfs_read_start(&step->read);
}

static uint32_t blocks_wanted(const struct rfs_copy *copy, uint64_t number)
{
    struct rfs_cache_entry *entry = copy->file->cache_entry;
    struct rfs_extent *extent =
        RFS_TABLE_FIND(&copy->file->extents, number, struct rfs_extent, entry);

    if (!entry || (copy->only_dropped && !(extent && extent->dropped)))
        return 0;
    if (!copy->only_dropped)
        return rfs_cache_missing(entry, number);
    extent->dropped &= rfs_cache_missing(entry, number);
    return extent->dropped;
}

/* Starts the steps that there is room for. Returns whether the copy needs no more. */
static bool feed(struct rfs_copy *copy)
{
    while (copy->result == 0 && copy->next_extent < rfs_extent_count(copy->file->size)) {
        uint32_t blocks = blocks_wanted(copy, copy->next_extent);

        if (blocks && (copy->copier->step_count == MAX_STEPS || !may_pin_another(copy->copier)))
            return false;
        if (blocks)
            start_step(copy, copy->next_extent, blocks);
        copy->next_extent++;
    }
    return true;
}

static struct rfs_copy *feed_until_one_ends(struct rfs_copier *copier)
{
    RFS_LIST_EACH (&copier->copies, copy, struct rfs_copy, in_copier) {
        if (feed(copy) && copy->steps == 0)
            return copy;
    }
    return NULL;
}

static void run(struct rfs_timer *timer)
{
    struct rfs_copier *copier = container_of(timer, struct rfs_copier, timer);
    struct rfs_copy *copy;

    /* A `done` may cancel other copies, so the walk starts afresh after each. */
    while ((copy = feed_until_one_ends(copier))) {
        rfs_copy_cancel(copy);
        copy->done(copy, copy->result);
    }
}

void rfs_copier_init(struct rfs_copier *copier, struct rfs_client *client, struct rfs_cache *cache)
{
    *copier = (struct rfs_copier){ .client = client, .cache = cache, .timer.fire = run };
    rfs_list_init(&copier->copies);
    rfs_list_init(&copier->steps);
}

void rfs_copier_stop(struct rfs_copier *copier)
{
    assert(rfs_list_empty(&copier->copies));
    rfs_timer_stop(&copier->timer);
}

void rfs_copier_finish(struct rfs_copier *copier)
{
    if (copier->checksummers)
        rfs_workqueue_destroy(copier->checksummers);
}

uint32_t rfs_copier_claim(struct rfs_copier *copier, const struct rfs_extent *extent,
                          const struct rfs_extent_sums *sums)
{
    uint32_t claimed = 0;

    RFS_LIST_EACH (&copier->steps, step, struct step, in_copier) {
        if (step->writing || step->read.parts[0].extent != extent)
            continue;
        step->request.sums = *sums;
        claimed |= step->request.blocks;
    }
    return claimed;
}

static void name_gone(struct rfs_name_watch *watch)
{
    struct rfs_copy *copy = container_of(watch, struct rfs_copy, watch);

    rfs_copy_cancel(copy);
    copy->done(copy, -ESTALE);
}

void rfs_copy_start(struct rfs_copy *copy, struct rfs_copier *copier)
{
    assert(copy->file->opens > 0);
    *copy = (struct rfs_copy){
        .file = copy->file, .only_dropped = copy->only_dropped, .done = copy->done, .copier = copier
    };
    rfs_list_append(&copier->copies, &copy->in_copier);
    rfs_name_watch_start(&copy->watch, copy->file->node, name_gone);
    wake(copier);
}

void rfs_copy_cancel(struct rfs_copy *copy)
{
    if (!rfs_list_linked(&copy->in_copier))
        return;
    rfs_list_remove(&copy->in_copier);
    rfs_name_watch_stop(&copy->watch);
    RFS_LIST_EACH (&copy->copier->steps, step, struct step, in_copier) {
        if (step->copy != copy)
            continue;
        step->copy = NULL;
        if (!step->writing)
            end_step(step, -ECANCELED);
    }
}
