#include "fs/mount/admin/warm.h"

#include "common/units.h"
#include "fs/client/fill/warm_file.h"

#include <errno.h>
#include <stdlib.h>

#define PROGRESS_EVERY_US (200 * RFS_MILLISECOND)
/* A caller may take a while to find the next file to add, but polls for progress promptly. */
#define ADDING_TIMEOUT_US (600 * RFS_SECOND)
#define RUNNING_TIMEOUT_US (5 * RFS_SECOND)

enum { MAX_WARMINGS = 64, MAX_FILES = 250000, FILES_AT_ONCE = 16 };

struct item {
    struct rfs_warm_file file; /* has the node; the rest of it is for the disk cache */
    struct rfs_resident_request request;
    struct rfs_warming *warming;
    struct rfs_table_entry by_node;
    struct rfs_list in_stage;
};

struct rfs_warming {
    struct rfs_mount *mount;
    struct rfs_list in_mount;
    uint64_t id;
    struct rfs_table items;
    struct rfs_list waiting;
    struct rfs_list running;
    unsigned running_count;
    uint64_t bytes;
    uint64_t finished_bytes;
    enum { ADDING, RUNNING, SETTLING, FINISHED, ENDED } stage;
    bool resident;
    bool pin;
    uint64_t small_files;
    struct rfs_error error; /* if its code is set */
    struct rfs_cache_wait settle;
    struct rfs_timer timer;
    rfs_warm_watcher *watcher;
    void *context;
};

static void release_item(struct rfs_table_entry *by_node)
{
    struct item *item = container_of(by_node, struct item, by_node);

    rfs_resident_request_end(&item->request);
    rfs_warm_file_finish(&item->file);
    free(item);
}

static void notify_watcher(struct rfs_warming *warming)
{
    rfs_warm_watcher *watcher = warming->watcher;
    struct rfs_warm_progress progress = { .files = warming->items.count,
                                          .bytes = warming->bytes,
                                          .cached_bytes = warming->finished_bytes,
                                          .small_files = warming->small_files,
                                          .finished = warming->stage == FINISHED,
                                          .error = warming->error.code ? &warming->error : NULL };

    RFS_LIST_EACH (&warming->running, item, struct item, in_stage)
        progress.cached_bytes +=
            warming->resident
                ? rfs_resident_look_up(warming->mount->resident, item->file.node).landed_bytes
                : rfs_cache_stored(item->file.entry);
    warming->watcher = NULL;
    if (watcher)
        watcher(warming->context, &progress);
}

static void end(struct rfs_warming *warming)
{
    bool awaited = warming->stage == SETTLING;

    rfs_timer_stop(&warming->timer);
    rfs_list_remove(&warming->in_mount);
    rfs_table_clear(&warming->items, release_item);
    warming->stage = ENDED;
    if (!awaited)
        free(warming);
}

static void timer_expired(struct rfs_timer *timer)
{
    struct rfs_warming *warming = container_of(timer, struct rfs_warming, timer);
    bool over = !warming->watcher || warming->stage == FINISHED;

    notify_watcher(warming);
    if (over)
        end(warming);
    else
        rfs_timer_start(warming->mount->loop, timer, rfs_now_us() + RUNNING_TIMEOUT_US);
}

static void finish(struct rfs_warming *warming)
{
    warming->stage = FINISHED;
    if (warming->watcher)
        rfs_timer_soon(warming->mount->loop, &warming->timer);
}

static void settled(struct rfs_cache_wait *wait)
{
    struct rfs_warming *warming = container_of(wait, struct rfs_warming, settle);

    if (warming->stage == ENDED)
        free(warming);
    else
        finish(warming);
}

static struct item *item_after(const struct rfs_warming *warming, const struct item *item)
{
    return rfs_table_owner(rfs_table_walk(&warming->items, item ? &item->by_node : NULL),
                           offsetof(struct item, by_node));
}

static void advance(struct rfs_warming *warming)
{
    while (warming->running_count < FILES_AT_ONCE && !rfs_list_empty(&warming->waiting)) {
        struct item *item = RFS_LIST_POP(&warming->waiting, struct item, in_stage);

        rfs_list_append(&warming->running, &item->in_stage);
        warming->running_count++;
        if (warming->resident ? rfs_resident_request_start(&item->request, warming->mount->resident,
                                                           item->file.node)
                              : rfs_warm_file_start(&item->file)) {
            rfs_fail_memory(&warming->error);
            finish(warming);
            return;
        }
    }
    if (warming->running_count)
        return;
    for (struct item *item = NULL; warming->pin && (item = item_after(warming, item));)
        rfs_cache_pin(item->file.entry);
    warming->stage = SETTLING;
    if (warming->resident ||
        !rfs_cache_settle(rfs_caching_cache(warming->mount->client), &warming->settle))
        finish(warming);
}

static void file_warmed(struct rfs_warm_file *file, const struct rfs_error *error)
{
    struct item *item = container_of(file, struct item, file);
    struct rfs_warming *warming = item->warming;

    if (warming->stage != RUNNING)
        return;
    if (error) {
        warming->error = *error;
        finish(warming);
        return;
    }
    rfs_list_remove(&item->in_stage);
    warming->running_count--;
    warming->finished_bytes += file->node->attributes.size;
    advance(warming);
}

static void file_landed(struct rfs_resident_request *request, const struct rfs_error *error)
{
    struct item *item = container_of(request, struct item, request);
    struct rfs_error named;
    char path[PATH_MAX];

    if (error) {
        named = *error;
        rfs_node_path(item->file.node, NULL, path);
        rfs_error_prefix(&named, "cannot warm %s", path);
    }
    file_warmed(&item->file, error ? &named : NULL);
}

static int check_resident_room(const struct rfs_warming *warming, bool pin, struct rfs_error *error)
{
    uint64_t limit = warming->mount->settings->resident.limit;
    uint64_t cost = 0;

    if (pin)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "only the disk cache has pins");
    RFS_LIST_EACH (&warming->waiting, item, struct item, in_stage)
        cost += rfs_resident_cost(item->file.node->attributes.size);
    if (cost <= limit)
        return 0;
    return rfs_fail(error, RFS_CAPACITY, ENOSPC,
                    "this needs %s of resident memory, and the whole budget is %s: raise resident",
                    rfs_size_text(cost).text, rfs_size_text(limit).text);
}

static int reserve_cache_room(struct rfs_warming *warming, struct rfs_error *error)
{
    const struct rfs_cache *cache = rfs_caching_cache(warming->mount->client);
    uint64_t capacity = rfs_cache_capacity(cache);
    uint64_t taken = rfs_min(rfs_cache_promised(cache), capacity);

    RFS_LIST_EACH (&warming->waiting, item, struct item, in_stage) {
        if (rfs_warm_file_hold(&item->file, error))
            return -error->code;
    }
    if (rfs_cache_promised(cache) <= capacity)
        return 0;
    return rfs_fail(error, RFS_CAPACITY, ENOSPC,
                    "this needs %s more of the cache, which has room for %s (of %s, beside what is "
                    "pinned or in use): raise cache_size, free its disk or unpin something",
                    rfs_size_text(rfs_cache_promised(cache) - taken).text,
                    rfs_size_text(capacity - taken).text, rfs_size_text(capacity).text);
}

int rfs_warming_watch(struct rfs_warming *warming, bool pin, rfs_warm_watcher *watcher,
                      void *context, struct rfs_error *error)
{
    if (warming->watcher)
        return rfs_fail(error, RFS_REQUEST, EBUSY, "another caller waits for this warming");
    if (warming->stage == ADDING && (warming->resident ? check_resident_room(warming, pin, error)
                                                       : reserve_cache_room(warming, error))) {
        end(warming);
        return -error->code;
    }
    warming->watcher = watcher;
    warming->context = context;
    rfs_timer_start(warming->mount->loop, &warming->timer,
                    rfs_now_us() + (warming->stage == FINISHED ? 0 : PROGRESS_EVERY_US));
    if (warming->stage == ADDING) {
        warming->stage = RUNNING;
        warming->pin = pin;
        advance(warming);
    }
    return 0;
}

int rfs_warming_add(struct rfs_warming *warming, struct rfs_node *node, struct rfs_error *error)
{
    struct item *item;

    if (warming->stage != ADDING)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "this warming has started already");
    rfs_timer_start(rfs_client_loop(node->client), &warming->timer,
                    rfs_now_us() + ADDING_TIMEOUT_US);
    if (node->attributes.size == 0 || rfs_table_find(&warming->items, node->id))
        return 0;
    if (warming->resident && !rfs_resident_accepts(warming->mount->resident, node)) {
        warming->small_files++;
        return 0;
    }
    if (warming->items.count == MAX_FILES)
        return rfs_fail(error, RFS_CAPACITY, ENOSPC, "at most %d files can be warmed at once",
                        MAX_FILES);
    item = malloc(sizeof(*item));
    if (!item)
        return rfs_fail_memory(error);
    *item = (struct item){ .file = { .node = rfs_node_get(node), .done = file_warmed },
                           .request = { .claim = RFS_CLAIM_WARM, .done = file_landed },
                           .warming = warming };
    rfs_table_insert(&warming->items, &item->by_node, node->id);
    rfs_list_append(&warming->waiting, &item->in_stage);
    warming->bytes += node->attributes.size;
    return 0;
}

int rfs_warming_create(struct rfs_mount *mount, bool resident, struct rfs_warming **out,
                       struct rfs_error *error)
{
    struct rfs_warming *warming;
    unsigned count = 0;

    RFS_LIST_EACH (&mount->warmings, other, struct rfs_warming, in_mount)
        count++;
    if (count == MAX_WARMINGS)
        return rfs_fail(error, RFS_CAPACITY, EAGAIN, "%u warmings are under way: try again later",
                        count);
    warming = calloc(1, sizeof(*warming));
    if (!warming)
        return rfs_fail_memory(error);
    warming->mount = mount;
    warming->resident = resident;
    /* From the clock, so that an id from before a restart names nothing. */
    warming->id = mount->last_warming = rfs_max(mount->last_warming + 1, rfs_now_us());
    warming->settle.done = settled;
    warming->timer.fire = timer_expired;
    rfs_list_init(&warming->waiting);
    rfs_list_init(&warming->running);
    rfs_list_append(&mount->warmings, &warming->in_mount);
    rfs_timer_start(mount->loop, &warming->timer, rfs_now_us() + ADDING_TIMEOUT_US);
    *out = warming;
    return 0;
}

struct rfs_warming *rfs_warming_find(struct rfs_mount *mount, uint64_t id)
{
    RFS_LIST_EACH (&mount->warmings, warming, struct rfs_warming, in_mount) {
        if (warming->id == id)
            return warming;
    }
    return NULL;
}

uint64_t rfs_warming_id(const struct rfs_warming *warming)
{
    return warming->id;
}

bool rfs_warming_is_resident(const struct rfs_warming *warming)
{
    return warming->resident;
}

void rfs_warmings_end(struct rfs_mount *mount)
{
    RFS_LIST_EACH (&mount->warmings, warming, struct rfs_warming, in_mount) {
        rfs_fail(&warming->error, RFS_IPC, ENOTCONN, "the mount is ending");
        notify_watcher(warming);
        end(warming);
    }
}
