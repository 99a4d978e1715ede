#include "fs/client/fill/backfill.h"

#include "fs/client/fill/caching.h"

#define IDLE_AFTER_US (200 * RFS_MILLISECOND)

enum { MOST_FILES = 65536 };

static struct rfs_client *client_of(struct rfs_debts *debts)
{
    return RFS_OWNER(debts, struct rfs_caching, debts)->client;
}

static void strike_first(struct rfs_debts *debts)
{
    struct rfs_cached_file *cached = RFS_LIST_POP(&debts->files, struct rfs_cached_file, in_debts);

    debts->count--;
    rfs_node_put(cached->file->node, 1);
}

static void pause_work(struct rfs_debts *debts)
{
    if (debts->state == RFS_DEBTS_OPENING)
        rfs_opening_cancel(&debts->opening);
    if (debts->state == RFS_DEBTS_COPYING) {
        debts->made_up += debts->copy.extents_copied;
        rfs_copy_cancel(&debts->copy);
        rfs_file_close(debts->copy.file);
    }
    debts->state = RFS_DEBTS_WAITING;
}

/* A file that cannot be read, or that the cache has no room for, is forgiven too. */
static void settle_first(struct rfs_debts *debts)
{
    strike_first(debts);
    rfs_timer_soon(client_of(debts)->loop, &debts->timer);
}

static void copied(struct rfs_copy *copy, int result)
{
    struct rfs_debts *debts = RFS_OWNER(copy, struct rfs_debts, copy);

    (void)result;
    pause_work(debts);
    settle_first(debts);
}

static void opened(struct rfs_opening *opening, int result)
{
    struct rfs_debts *debts = RFS_OWNER(opening, struct rfs_debts, opening);

    debts->state = result ? RFS_DEBTS_WAITING : RFS_DEBTS_COPYING;
    if (result) {
        settle_first(debts);
        return;
    }
    debts->copy = (struct rfs_copy){ .file = opening->file, .only_owed = true, .done = copied };
    rfs_copy_start(&debts->copy);
}

static void look(struct rfs_timer *timer)
{
    struct rfs_debts *debts = RFS_OWNER(timer, struct rfs_debts, timer);
    struct rfs_client *client = client_of(debts);
    struct rfs_cached_file *first = RFS_LIST_FIRST(&debts->files, struct rfs_cached_file, in_debts);
    bool busy = debts->delivered_bytes != client->counters.delivered_bytes;

    if (!first)
        return;
    debts->delivered_bytes = client->counters.delivered_bytes;
    rfs_timer_start(client->loop, timer, rfs_now_us() + IDLE_AFTER_US);
    if (busy) {
        pause_work(debts);
    } else if (debts->state == RFS_DEBTS_WAITING) {
        debts->state = RFS_DEBTS_OPENING;
        debts->opening = (struct rfs_opening){ .done = opened };
        rfs_file_open(&debts->opening, first->file->node);
    }
}

void rfs_debts_init(struct rfs_debts *debts)
{
    rfs_list_init(&debts->files);
    debts->timer.fire = look;
}

void rfs_debts_finish(struct rfs_debts *debts)
{
    pause_work(debts);
    while (debts->count)
        strike_first(debts);
    rfs_timer_stop(&debts->timer);
    debts->state = RFS_DEBTS_FINISHED;
}

void rfs_debts_add(struct rfs_debts *debts, struct rfs_extent *extent, uint32_t blocks)
{
    struct rfs_file *file = extent->file;

    extent->owed |= blocks;
    if (debts->state == RFS_DEBTS_COPYING && debts->copy.file == file)
        debts->copy.next_extent = rfs_min(debts->copy.next_extent, extent->entry.key);
    if (rfs_list_linked(&file->cached->in_debts) || debts->count == MOST_FILES ||
        debts->state == RFS_DEBTS_FINISHED)
        return;
    rfs_node_get(file->node);
    rfs_list_append(&debts->files, &file->cached->in_debts);
    debts->count++;
    rfs_timer_advance(file->client->loop, &debts->timer, rfs_now_us() + IDLE_AFTER_US);
}
