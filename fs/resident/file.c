/* The life of one resident file: it waits, lands, is written to the disk cache, and is removed. */
#include "fs/resident/state.h"

#include "fs/client/fill/caching.h"
#include "fs/resident/tmpfs.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

void rfs_resident_review_soon(struct rfs_resident *resident)
{
    rfs_timer_soon(rfs_client_loop(resident->client), &resident->review);
}

uint64_t rfs_resident_cost(uint64_t size)
{
    return rfs_divide_up(size, (uint64_t)getpagesize()) * (uint64_t)getpagesize();
}

void rfs_resident_request_end(struct rfs_resident_request *request)
{
    struct rfs_resident_file *file = request->file;

    if (!file)
        return;
    request->file = NULL;
    rfs_list_remove(&request->in_file);
    if (request->claim >= RFS_CLAIM_WARM)
        file->used_us = rfs_now_us();
    rfs_resident_review_soon(file->resident);
}

struct rfs_resident_file *rfs_resident_file_create(struct rfs_resident *resident,
                                                   struct rfs_node *node)
{
    struct rfs_resident_file *file = calloc(1, sizeof(*file));

    if (!file)
        return NULL;
    file->resident = resident;
    file->node = rfs_node_get(node);
    file->cost = rfs_resident_cost(node->attributes.size);
    file->fd = -1;
    /* Evicting one shard can request the next, after the victims have been ranked. */
    file->eviction_rank = RFS_NOT_EVICTABLE;
    rfs_list_init(&file->requests);
    rfs_table_insert(&resident->files, &file->by_node, node->id);
    rfs_list_append(&resident->lru, &file->in_lru);
    return file;
}

static void unlist(struct rfs_resident_file *file)
{
    rfs_table_remove(&file->resident->files, &file->by_node);
    rfs_list_remove(&file->in_lru);
    rfs_list_remove(&file->in_pending);
}

static void destroy(struct rfs_resident_file *file)
{
    assert(rfs_list_empty(&file->requests) && !file->is_awaited);
    if (file->node)
        rfs_node_put(file->node, 1);
    free(file);
}

static void close_file(struct rfs_work *work)
{
    const struct rfs_resident_file *file = container_of(work, struct rfs_resident_file, release);

    if (file->fd >= 0)
        close(file->fd);
}

static void close_done(struct rfs_work *work)
{
    struct rfs_resident_file *file = container_of(work, struct rfs_resident_file, release);
    struct rfs_resident *resident = file->resident;

    resident->reserved_bytes -= file->cost;
    rfs_list_remove(&file->in_lru);
    rfs_resident_review_soon(resident);
    destroy(file);
}

/* The last close of an unlinked file frees its pages, which is too slow for the loop. */
static void release_pages(struct rfs_resident_file *file)
{
    assert(file->state == RFS_RESIDENT_REMOVED);
    file->release = (struct rfs_work){ .run = close_file, .done = close_done };
    rfs_workqueue_submit(file->resident->workqueue, &file->release);
}

enum rfs_claim rfs_resident_file_claim(const struct rfs_resident_file *file)
{
    enum rfs_claim claim = RFS_CLAIM_NONE;

    RFS_LIST_EACH (&file->requests, request, struct rfs_resident_request, in_file)
        claim = request->claim > claim ? request->claim : claim;
    return claim;
}

static struct rfs_resident_request *first_request(const struct rfs_resident_file *file,
                                                  enum rfs_claim weakest)
{
    RFS_LIST_EACH (&file->requests, request, struct rfs_resident_request, in_file) {
        if (request->claim >= weakest)
            return request;
    }
    return NULL;
}

void rfs_resident_file_refuse(struct rfs_resident_file *file, enum rfs_claim weakest,
                              const struct rfs_error *error)
{
    struct rfs_resident_request *request;

    rfs_resident_file_set_awaited(file, false);
    /* A `done` may end other requests, so the search starts afresh after each. */
    while ((request = first_request(file, weakest))) {
        rfs_resident_request_end(request);
        if (!request->answered && request->done)
            request->done(request, error);
    }
}

/* Removes a file that nothing writes to, or whose landing is still to say `done`. */
static void remove_file(struct rfs_resident_file *file, const struct rfs_error *error, bool lands)
{
    struct rfs_resident *resident = file->resident;
    bool has_room = file->state != RFS_RESIDENT_WAITING;

    assert(file->state != RFS_RESIDENT_REMOVED);
    rfs_resident_file_set_awaited(file, false);
    if (file->state == RFS_RESIDENT_COMPLETE) {
        if (file->fd < 0)
            file->fd = rfs_tmpfs_open(resident->tmpfs, file->node->id);
        rfs_tmpfs_unlink(resident->tmpfs, file->node->id);
    }
    unlist(file);
    file->state = RFS_RESIDENT_REMOVED;
    rfs_resident_file_refuse(file, RFS_CLAIM_NONE, error);
    if (!has_room) {
        destroy(file);
        return;
    }
    file->removed_us = rfs_now_us();
    rfs_list_append(&resident->removed, &file->in_lru);
    if (lands)
        rfs_landing_cancel(&file->landing);
    else if (file == resident->written)
        rfs_writeback_cancel(&resident->writeback);
    else
        release_pages(file);
}

void rfs_resident_file_remove(struct rfs_resident_file *file, const struct rfs_error *error)
{
    remove_file(file, error, file->state == RFS_RESIDENT_LANDING);
}

void rfs_resident_file_forget(struct rfs_resident_file *file)
{
    assert(file->state == RFS_RESIDENT_COMPLETE && file->fd < 0);
    file->resident->reserved_bytes -= file->cost;
    unlist(file);
    destroy(file);
}

void rfs_resident_file_set_awaited(struct rfs_resident_file *file, bool awaited)
{
    struct rfs_client *client = file->resident->client;
    bool lands = file->state == RFS_RESIDENT_LANDING;

    if (awaited == file->is_awaited)
        return;
    file->is_awaited = awaited;
    file->progress_us = rfs_now_us();
    if (lands)
        rfs_landing_set_wait(&file->landing, awaited ? &file->wait : NULL);
    /* Reads charge their own steps. Room is slow to come only when the cache's disk is. */
    if (awaited)
        rfs_wait_begin(rfs_client_account(client), &file->wait, file->progress_us);
    else if (lands)
        rfs_wait_end(rfs_client_account(client), &file->wait, RFS_CAUSE_DELIVERY,
                     file->progress_us);
    else
        rfs_wait_end(rfs_client_account(client), &file->wait,
                     rfs_caching_cache(client) ? RFS_CAUSE_CACHE_DISK : RFS_CAUSE_BUFFERS,
                     file->progress_us);
}

static void mark_complete(struct rfs_resident_file *file)
{
    file->state = RFS_RESIDENT_COMPLETE;
    file->used_us = rfs_now_us();
    file->is_uncached = rfs_caching_cache(file->resident->client) != NULL;
    rfs_resident_review_soon(file->resident);
}

static void landing_done(struct rfs_landing *landing, const struct rfs_error *error)
{
    struct rfs_resident_file *file = container_of(landing, struct rfs_resident_file, landing);
    struct rfs_resident *resident = file->resident;
    struct rfs_error link_error;

    if (file->state == RFS_RESIDENT_REMOVED) {
        release_pages(file);
        return;
    }
    if (!error) {
        int result;

        resident->record(resident->context, file->node);
        result = rfs_tmpfs_link(resident->tmpfs, file->fd, file->node->id);
        if (result) {
            rfs_fail_errno(&link_error, RFS_RESOURCE, -result, "cannot name it in the tmpfs");
            error = &link_error;
        }
    }
    /* With a short `timeout`, the landing may time out before its opens are found to stall. */
    if (error && error->category == RFS_NETWORK && file->is_awaited)
        rfs_file_note_vain_wait(landing->file,
                                rfs_max(file->progress_us, rfs_file_advanced_us(landing->file)));
    if (error) {
        remove_file(file, error, false);
        return;
    }
    close(file->fd);
    file->fd = -1;
    resident->counters.landings++;
    resident->counters.landings_ahead += rfs_resident_file_claim(file) == RFS_CLAIM_AHEAD;
    rfs_resident_file_set_awaited(file, false);
    mark_complete(file);
}

void rfs_resident_file_land(struct rfs_resident_file *file)
{
    struct rfs_resident *resident = file->resident;
    int fd = rfs_tmpfs_create_file(resident->tmpfs, file->node->attributes.size);
    bool awaited = file->is_awaited;
    struct rfs_error error;

    assert(file->state == RFS_RESIDENT_WAITING);
    file->landing = (struct rfs_landing){ .node = file->node, .fd = fd, .done = landing_done };
    if (fd < 0)
        rfs_fail_errno(&error, RFS_RESOURCE, -fd, "cannot make a file in the tmpfs");
    if (fd < 0 || rfs_landing_start(&file->landing, &resident->landings, &error)) {
        if (fd >= 0)
            close(fd);
        rfs_resident_file_remove(file, &error);
        return;
    }
    /* The wait for room ends, and the wait for the landing begins. */
    rfs_resident_file_set_awaited(file, false);
    file->fd = fd;
    file->state = RFS_RESIDENT_LANDING;
    resident->reserved_bytes += file->cost;
    rfs_resident_file_set_awaited(file, awaited);
}

static bool is_bound_to_its_bytes(const struct rfs_node *node)
{
    for (uint64_t number = 0; number < rfs_extent_count(node->attributes.size); number++) {
        const struct rfs_extent *extent =
            RFS_TABLE_FIND(&node->file->extents, number, struct rfs_extent, entry);

        if (!extent || !rfs_hash_known(&extent->hash))
            return false;
    }
    return true;
}

void rfs_resident_file_adopt(struct rfs_resident *resident, uint64_t id)
{
    struct rfs_node *node = rfs_node_with_id(resident->client, id);
    struct rfs_resident_file *file = node && node->file && is_bound_to_its_bytes(node)
                                         ? rfs_resident_file_create(resident, node)
                                         : NULL;

    if (file) {
        resident->reserved_bytes += file->cost;
        file->may_be_in_use = true;
        file->was_opened = true;
        mark_complete(file);
        return;
    }
    /* It has no cost of its own: the tmpfs's usage shows its pages until they are free. */
    file = calloc(1, sizeof(*file));
    if (file) {
        file->resident = resident;
        file->state = RFS_RESIDENT_REMOVED;
        file->fd = rfs_tmpfs_open(resident->tmpfs, id);
        rfs_list_init(&file->requests);
    }
    rfs_tmpfs_unlink(resident->tmpfs, id);
    if (file)
        release_pages(file);
}

bool rfs_resident_file_is_in_use(struct rfs_resident_file *file)
{
    int fd;

    assert(file->state == RFS_RESIDENT_COMPLETE);
    if (!file->may_be_in_use)
        return false;
    /* A writeback's descriptor and mapping are no use, so the question goes through that one. */
    fd = file->fd >= 0 ? file->fd : rfs_tmpfs_open(file->resident->tmpfs, file->node->id);
    file->may_be_in_use = fd < 0 || rfs_tmpfs_is_in_use(fd);
    file->used_us = rfs_now_us();
    if (fd >= 0 && fd != file->fd)
        close(fd);
    return file->may_be_in_use;
}

static void end_writeback(struct rfs_resident_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
    file->is_uncached = false;
}

static void writeback_done(struct rfs_writeback *writeback)
{
    struct rfs_resident *resident = container_of(writeback, struct rfs_resident, writeback);
    struct rfs_resident_file *file = resident->written;

    resident->written = NULL;
    if (file->state == RFS_RESIDENT_REMOVED)
        release_pages(file);
    else
        end_writeback(file);
    rfs_resident_review_soon(resident);
}

void rfs_resident_write_next(struct rfs_resident *resident)
{
    if (resident->written || !rfs_caching_cache(resident->client))
        return;
    RFS_LIST_EACH (&resident->lru, file, struct rfs_resident_file, in_lru) {
        if (!file->is_uncached)
            continue;
        file->fd = rfs_tmpfs_open(resident->tmpfs, file->node->id);
        resident->writeback = (struct rfs_writeback){ .file = file->node->file,
                                                      .fd = file->fd,
                                                      .workqueue = resident->workqueue,
                                                      .done = writeback_done };
        if (file->fd >= 0 && rfs_writeback_start(&resident->writeback)) {
            resident->written = file;
            return;
        }
        end_writeback(file);
    }
}
