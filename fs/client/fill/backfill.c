#include "fs/client/fill/backfill.h"

#include "fs/client/core/context.h"

#define IDLE_AFTER_US (200 * RFS_MILLISECOND)

enum { MAX_FILES = 65536 };

static void remove_first(struct rfs_backfill *backfill)
{
    struct rfs_file *file = RFS_LIST_POP(&backfill->files, struct rfs_file, in_backfill);

    backfill->count--;
    rfs_node_put(file->node, 1);
}

static void pause_work(struct rfs_backfill *backfill)
{
    if (backfill->state == RFS_BACKFILL_OPENING)
        rfs_opening_cancel(&backfill->opening);
    if (backfill->state == RFS_BACKFILL_COPYING) {
        backfill->made_up += backfill->copy.extents_copied;
        rfs_copy_cancel(&backfill->copy);
        rfs_file_close(backfill->copy.file);
    }
    backfill->state = RFS_BACKFILL_WAITING;
}

/* Each file gets one try, even if it could not be read or the cache had no room for it. */
static void move_on(struct rfs_backfill *backfill)
{
    remove_first(backfill);
    rfs_timer_soon(backfill->copier->client->loop, &backfill->timer);
}

static void copied(struct rfs_copy *copy, int result)
{
    struct rfs_backfill *backfill = container_of(copy, struct rfs_backfill, copy);

    (void)result;
    pause_work(backfill);
    move_on(backfill);
}

static void opened(struct rfs_opening *opening, int result)
{
    struct rfs_backfill *backfill = container_of(opening, struct rfs_backfill, opening);

    backfill->state = result ? RFS_BACKFILL_WAITING : RFS_BACKFILL_COPYING;
    if (result) {
        move_on(backfill);
        return;
    }
    backfill->copy =
        (struct rfs_copy){ .file = opening->file, .only_dropped = true, .done = copied };
    rfs_copy_start(&backfill->copy, backfill->copier);
}

static void check_for_readers(struct rfs_timer *timer)
{
    struct rfs_backfill *backfill = container_of(timer, struct rfs_backfill, timer);
    struct rfs_client *client = backfill->copier->client;
    struct rfs_file *first = RFS_LIST_FIRST(&backfill->files, struct rfs_file, in_backfill);
    bool busy = backfill->delivered_bytes != client->counters.delivered_bytes;

    if (!first)
        return;
    backfill->delivered_bytes = client->counters.delivered_bytes;
    rfs_timer_start(client->loop, timer, rfs_now_us() + IDLE_AFTER_US);
    if (busy) {
        pause_work(backfill);
    } else if (backfill->state == RFS_BACKFILL_WAITING) {
        backfill->state = RFS_BACKFILL_OPENING;
        backfill->opening = (struct rfs_opening){ .done = opened };
        rfs_file_open(&backfill->opening, first->node);
    }
}

void rfs_backfill_init(struct rfs_backfill *backfill, struct rfs_copier *copier)
{
    backfill->copier = copier;
    rfs_list_init(&backfill->files);
    backfill->timer.fire = check_for_readers;
}

void rfs_backfill_finish(struct rfs_backfill *backfill)
{
    pause_work(backfill);
    while (backfill->count)
        remove_first(backfill);
    rfs_timer_stop(&backfill->timer);
    backfill->state = RFS_BACKFILL_FINISHED;
}

void rfs_backfill_add(struct rfs_backfill *backfill, struct rfs_extent *extent, uint32_t blocks)
{
    struct rfs_file *file = extent->file;

    extent->dropped |= blocks;
    if (backfill->state == RFS_BACKFILL_COPYING && backfill->copy.file == file)
        backfill->copy.next_extent = rfs_min(backfill->copy.next_extent, extent->entry.key);
    if (rfs_list_linked(&file->in_backfill) || backfill->count == MAX_FILES ||
        backfill->state == RFS_BACKFILL_FINISHED)
        return;
    rfs_node_get(file->node);
    rfs_list_append(&backfill->files, &file->in_backfill);
    backfill->count++;
    rfs_timer_advance(file->client->loop, &backfill->timer, rfs_now_us() + IDLE_AFTER_US);
}
