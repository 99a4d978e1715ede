#include "fs/client/fill/warm_file.h"

#include "fs/client/core/context.h"

#include <errno.h>
#include <stdlib.h>

/* A round of copying may leave gaps. The file can fail over to another version, its entry can merge
 * with one that has the same digest, and the entries to be evicted may still have writes pending.
 */
enum { MAX_ROUNDS = 4 };

struct rfs_warm_work {
    struct rfs_warm_file *owner; /* NULL if the owner finished during the stage WITH_CACHE */
    enum { STARTING, OPENING, WITH_CACHE, COPYING, CLOSED } stage;
    unsigned rounds;
    struct rfs_timer start;
    struct rfs_opening opening;
    struct rfs_cache_check check;
    struct rfs_cache_wait settle;
    struct rfs_copy copy;
};

static void copy_the_rest(struct rfs_warm_work *work);

static int name_the_file(const struct rfs_warm_file *file, struct rfs_error *error)
{
    char path[PATH_MAX];

    rfs_node_path(file->node, NULL, path);
    return rfs_error_prefix(error, "cannot warm %s", path);
}

int rfs_warm_file_hold(struct rfs_warm_file *file, struct rfs_error *error)
{
    struct rfs_cache_entry *entry = rfs_caching_open_entry(file->node);

    if (!entry || !rfs_cache_hold(entry)) {
        if (entry)
            rfs_cache_close(entry);
        rfs_fail(error, RFS_CAPACITY, ENOSPC, "it is too large, or the cache has too many entries");
        return name_the_file(file, error);
    }
    if (file->entry)
        rfs_cache_close(file->entry);
    file->entry = entry;
    return 0;
}

static void stop_work(struct rfs_warm_file *file)
{
    struct rfs_warm_work *work = file->work;

    if (!work)
        return;
    file->work = NULL;
    work->owner = NULL;
    rfs_timer_stop(&work->start);
    rfs_copy_cancel(&work->copy);
    if (work->stage == OPENING)
        rfs_opening_cancel(&work->opening);
    if (work->stage == WITH_CACHE || work->stage == COPYING)
        rfs_file_close(work->opening.file);
    if (work->stage != WITH_CACHE)
        free(work);
}

static void conclude(struct rfs_warm_work *work, const struct rfs_error *error)
{
    struct rfs_warm_file *file = work->owner;

    stop_work(file);
    file->done(file, error);
}

static void give_up(struct rfs_warm_work *work, int result)
{
    const struct rfs_error *failure =
        rfs_cache_failure(rfs_caching_cache(work->owner->node->client));
    struct rfs_error error;

    if (result == -ENOSPC && failure)
        error = *failure;
    else if (result == -ENOSPC)
        rfs_fail(&error, RFS_CAPACITY, ENOSPC, "the cache has run out of room");
    else if (result == -ESTALE)
        rfs_fail(&error, RFS_IO, ESTALE, "it has changed on the server; try again");
    else
        rfs_fail_errno(&error, RFS_IO, -result, "reading it failed");
    name_the_file(work->owner, &error);
    conclude(work, &error);
}

static bool is_complete(const struct rfs_warm_file *file)
{
    return rfs_cache_stored(file->entry) == file->node->attributes.size;
}

static void copied(struct rfs_copy *copy, int result)
{
    struct rfs_warm_work *work = container_of(copy, struct rfs_warm_work, copy);
    struct rfs_error error;

    if (result && result != -ENOSPC)
        give_up(work, result);
    else if (rfs_warm_file_hold(work->owner, &error))
        conclude(work, &error);
    else if (is_complete(work->owner))
        conclude(work, NULL);
    else if (++work->rounds == MAX_ROUNDS)
        give_up(work, result ? result : -ESTALE);
    else
        copy_the_rest(work);
}

/* Returns whether the work is still wanted; else it is freed. */
static bool back_from_cache(struct rfs_warm_work *work)
{
    work->stage = COPYING;
    if (work->owner)
        return true;
    free(work);
    return false;
}

static void settled(struct rfs_cache_wait *wait)
{
    struct rfs_warm_work *work = container_of(wait, struct rfs_warm_work, settle);

    if (!back_from_cache(work))
        return;
    work->copy = (struct rfs_copy){ .file = work->opening.file, .done = copied };
    rfs_copy_start(&work->copy, rfs_caching_copier(work->copy.file->client));
}

/* What is missing is known only once the cache has settled. */
static void copy_the_rest(struct rfs_warm_work *work)
{
    work->settle.done = settled;
    if (rfs_cache_settle(rfs_caching_cache(work->owner->node->client), &work->settle))
        work->stage = WITH_CACHE;
    else
        give_up(work, -ENOMEM);
}

static void checked(struct rfs_cache_check *check)
{
    struct rfs_warm_work *work = container_of(check, struct rfs_warm_work, check);

    if (back_from_cache(work))
        copy_the_rest(work);
}

static void opened(struct rfs_opening *opening, int result)
{
    struct rfs_warm_work *work = container_of(opening, struct rfs_warm_work, opening);
    struct rfs_cache_entry *entry = work->owner->entry;

    work->stage = result ? CLOSED : COPYING;
    work->check.done = checked;
    if (result)
        give_up(work, result);
    else if (rfs_cache_verify_entry(entry, &work->check))
        work->stage = WITH_CACHE;
    else
        copy_the_rest(work);
}

static void open_file(struct rfs_timer *timer)
{
    struct rfs_warm_work *work = container_of(timer, struct rfs_warm_work, start);

    work->stage = OPENING;
    work->opening.done = opened;
    rfs_file_open(&work->opening, work->owner->node);
}

int rfs_warm_file_start(struct rfs_warm_file *file)
{
    file->work = calloc(1, sizeof(*file->work));
    if (!file->work)
        return -ENOMEM;
    file->work->owner = file;
    file->work->start.fire = open_file;
    rfs_timer_soon(file->node->client->loop, &file->work->start);
    return 0;
}

void rfs_warm_file_finish(struct rfs_warm_file *file)
{
    stop_work(file);
    if (file->entry)
        rfs_cache_close(file->entry);
    rfs_node_put(file->node, 1);
}
