#include "fs/mount/admin/warm_check.h"

#include "fs/client/client.h"

static void open_entry(struct rfs_warm_file *file)
{
    if (file->entry)
        rfs_cache_close(file->entry);
    file->entry = rfs_caching_open_entry(file->node);
}

static void opened(struct rfs_opening *opening, int result)
{
    struct rfs_warm_check *check = container_of(opening, struct rfs_warm_check, opening);

    check->is_opening = false;
    if (result == 0) {
        open_entry(check->file);
        rfs_file_close(opening->file);
    }
    check->file->done(check->file, NULL);
}

static void look(struct rfs_timer *timer)
{
    struct rfs_warm_check *check = container_of(timer, struct rfs_warm_check, start);
    struct rfs_warm_file *file = check->file;

    open_entry(file);
    if (!file->entry || rfs_cache_stored(file->entry) == file->node->attributes.size ||
        rfs_client_is_cut_off(file->node->client)) {
        file->done(file, NULL);
        return;
    }
    /* The content may be cached under its digest, which only an open learns. */
    check->is_opening = true;
    check->opening.done = opened;
    rfs_file_open(&check->opening, file->node);
}

void rfs_warm_check_start(struct rfs_warm_check *check, struct rfs_warm_file *file)
{
    check->file = file;
    check->start.fire = look;
    rfs_timer_soon(rfs_client_loop(file->node->client), &check->start);
}

void rfs_warm_check_cancel(struct rfs_warm_check *check)
{
    rfs_timer_stop(&check->start);
    if (check->is_opening)
        rfs_opening_cancel(&check->opening);
    check->is_opening = false;
}
