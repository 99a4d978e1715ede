#include "fs/mount/admin/warm.h"

#include "common/units.h"
#include "fs/mount/admin/warm_check.h"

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
    struct rfs_warm_check check;
    bool has_no_model;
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
    uint64_t cached_files; /* these two leave out the running files */
    uint64_t cached_bytes;
    struct rfs_warm_models models;
    enum { ADDING, RUNNING, SETTLING, FINISHED, ENDED } stage;
    bool resident;
    enum rfs_warm_mode mode;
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
    rfs_warm_check_cancel(&item->check);
    rfs_warm_file_finish(&item->file);
    free(item);
}

static uint64_t bytes_present(const struct item *item)
{
    if (item->warming->resident)
        return rfs_resident_look_up(item->warming->mount->resident, item->file.node).landed_bytes;
    return item->file.entry ? rfs_cache_stored(item->file.entry) : 0;
}

static void notify_watcher(struct rfs_warming *warming)
{
    rfs_warm_watcher *watcher = warming->watcher;
    struct rfs_warm_progress progress = { .files = warming->items.count,
                                          .bytes = warming->bytes,
                                          .cached_files = warming->cached_files,
                                          .cached_bytes = warming->cached_bytes,
                                          .small_files = warming->small_files,
                                          .finished = warming->stage == FINISHED,
                                          .error = warming->error.code ? &warming->error : NULL };

    RFS_LIST_EACH (&warming->running, item, struct item, in_stage)
        progress.cached_bytes += bytes_present(item);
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
    rfs_warm_models_clear(&warming->models);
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

static struct item *item_after(const struct rfs_warming *warming, const struct item *item)
{
    return rfs_table_owner(rfs_table_walk(&warming->items, item ? &item->by_node : NULL),
                           offsetof(struct item, by_node));
}

static void finish_check(struct rfs_warming *warming)
{
    for (const struct item *item = NULL; (item = item_after(warming, item));) {
        uint64_t present = bytes_present(item);

        warming->cached_files += present == item->file.node->attributes.size;
        warming->cached_bytes += present;
    }
    finish(warming);
}

static void settled(struct rfs_cache_wait *wait)
{
    struct rfs_warming *warming = container_of(wait, struct rfs_warming, settle);

    if (warming->stage == ENDED) {
        free(warming);
    } else if (warming->mode == RFS_WARM_CHECK) {
        finish_check(warming);
    } else {
        if (warming->mode == RFS_WARM_PIN && !warming->error.code)
            rfs_cache_check_commit(rfs_caching_cache(warming->mount->client), &warming->error);
        finish(warming);
    }
}

static void commit(struct rfs_warming *warming)
{
    struct rfs_cache *cache = rfs_caching_cache(warming->mount->client);
    bool pin = warming->mode == RFS_WARM_PIN;

    if (warming->mode != RFS_WARM_CHECK &&
        rfs_warm_models_record(&warming->models, cache, pin, &warming->error)) {
        finish(warming);
        return;
    }
    for (struct item *item = NULL; pin && (item = item_after(warming, item));) {
        if (item->has_no_model)
            rfs_cache_pin(item->file.entry);
    }
    warming->stage = SETTLING;
    if (!rfs_cache_commit(cache, &warming->settle)) {
        rfs_fail_memory(&warming->error);
        finish(warming);
    }
}

/* Returns 0 or -ENOMEM. */
static int start_item(struct item *item)
{
    const struct rfs_warming *warming = item->warming;

    if (warming->resident)
        return rfs_resident_request_start(&item->request, warming->mount->resident,
                                          item->file.node);
    if (warming->mode != RFS_WARM_CHECK)
        return rfs_warm_file_start(&item->file);
    rfs_warm_check_start(&item->check, &item->file);
    return 0;
}

static void advance(struct rfs_warming *warming)
{
    while (warming->running_count < FILES_AT_ONCE && !rfs_list_empty(&warming->waiting)) {
        struct item *item = RFS_LIST_POP(&warming->waiting, struct item, in_stage);

        rfs_list_append(&warming->running, &item->in_stage);
        warming->running_count++;
        if (start_item(item)) {
            rfs_fail_memory(&warming->error);
            finish(warming);
            return;
        }
    }
    if (warming->running_count)
        return;
    if (warming->resident)
        finish(warming);
    else
        commit(warming);
}

static void names_walked(struct rfs_warm_models *models, const struct rfs_error *error)
{
    struct rfs_warming *warming = container_of(models, struct rfs_warming, models);

    if (!error) {
        advance(warming);
        return;
    }
    warming->error = *error;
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
    if (warming->mode != RFS_WARM_CHECK) {
        warming->cached_files++;
        warming->cached_bytes += file->node->attributes.size;
    }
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

static int check_resident_room(const struct rfs_warming *warming, struct rfs_error *error)
{
    uint64_t limit = warming->mount->settings->resident.limit;
    uint64_t cost = 0;

    if (warming->mode == RFS_WARM_PIN)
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
    uint64_t promised;

    if (rfs_cache_is_read_only(cache)) {
        *error = *rfs_cache_failure(cache);
        return -error->code;
    }
    RFS_LIST_EACH (&warming->waiting, item, struct item, in_stage) {
        if (rfs_warm_file_hold(&item->file, error))
            return -error->code;
    }
    promised = rfs_cache_promised(cache) + warming->models.record_bytes;
    if (promised <= capacity)
        return 0;
    return rfs_fail(error, RFS_CAPACITY, ENOSPC,
                    "this needs %s more of the cache, which has room for %s (of %s, beside what is "
                    "pinned or in use): raise cache_size, free its disk or unpin something",
                    rfs_size_text(promised - taken).text, rfs_size_text(capacity - taken).text,
                    rfs_size_text(capacity).text);
}

static int prepare(struct rfs_warming *warming, enum rfs_warm_mode mode, struct rfs_error *error)
{
    warming->mode = mode;
    if (mode == RFS_WARM_CHECK)
        return 0;
    return warming->resident ? check_resident_room(warming, error)
                             : reserve_cache_room(warming, error);
}

int rfs_warming_watch(struct rfs_warming *warming, enum rfs_warm_mode mode,
                      rfs_warm_watcher *watcher, void *context, struct rfs_error *error)
{
    if (warming->watcher)
        return rfs_fail(error, RFS_REQUEST, EBUSY, "another caller waits for this warming");
    if (warming->stage == ADDING && prepare(warming, mode, error)) {
        end(warming);
        return -error->code;
    }
    warming->watcher = watcher;
    warming->context = context;
    rfs_timer_start(warming->mount->loop, &warming->timer,
                    rfs_now_us() + (warming->stage == FINISHED ? 0 : PROGRESS_EVERY_US));
    if (warming->stage != ADDING)
        return 0;
    warming->stage = RUNNING;
    if (warming->resident && mode == RFS_WARM_CHECK)
        finish_check(warming);
    else if (warming->resident || mode == RFS_WARM_CHECK ||
             !rfs_warm_models_walk(&warming->models, warming->mount->client))
        advance(warming);
    return 0;
}

static struct item *obtain_item(struct rfs_warming *warming, struct rfs_node *node,
                                struct rfs_error *error)
{
    struct item *item = RFS_TABLE_FIND(&warming->items, node->id, struct item, by_node);

    if (item)
        return item;
    if (warming->items.count == MAX_FILES) {
        rfs_fail(error, RFS_CAPACITY, ENOSPC, "at most %d files can be warmed at once", MAX_FILES);
        return NULL;
    }
    item = malloc(sizeof(*item));
    if (!item) {
        rfs_fail_memory(error);
        return NULL;
    }
    *item = (struct item){ .file = { .node = rfs_node_get(node), .done = file_warmed },
                           .request = { .claim = RFS_CLAIM_WARM, .done = file_landed },
                           .warming = warming };
    rfs_table_insert(&warming->items, &item->by_node, node->id);
    rfs_list_append(&warming->waiting, &item->in_stage);
    warming->bytes += node->attributes.size;
    return item;
}

int rfs_warming_add(struct rfs_warming *warming, struct rfs_node *node,
                    const struct rfs_warm_route *route, struct rfs_error *error)
{
    struct item *item;

    if (warming->stage != ADDING)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "this warming has started already");
    rfs_timer_start(rfs_client_loop(node->client), &warming->timer,
                    rfs_now_us() + ADDING_TIMEOUT_US);
    if (node->attributes.size == 0)
        return route ? rfs_warm_models_add(&warming->models, route, NULL, error) : 0;
    if (warming->resident && !rfs_resident_accepts(warming->mount->resident, node)) {
        warming->small_files++;
        return 0;
    }
    item = obtain_item(warming, node, error);
    if (!item)
        return -error->code;
    item->has_no_model |= !route;
    return route ? rfs_warm_models_add(&warming->models, route, &item->file, error) : 0;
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
    rfs_warm_models_init(&warming->models);
    warming->models.walked = names_walked;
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
