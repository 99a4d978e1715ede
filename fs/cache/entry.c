/* What callers do with an entry, other than reading and writing. */
#include "fs/cache/io/transfer.h"
#include "fs/cache/index/catalog.h"
#include "fs/cache/index/content.h"
#include "fs/cache/index/room.h"
#include "fs/cache/io/verify.h"

#include <stdlib.h>
#include <string.h>

#define BACKING_TIMEOUT RFS_SECOND

struct backing_request {
    struct rfs_saving saving;
    struct rfs_work work;
    struct rfs_timer deadline;
    struct rfs_cache *cache;
    struct rfs_cache_backing *backing_fd; /* NULL once it is answered */
    struct rfs_cache_files files;
    uint64_t stamp;
};

struct rfs_cache_entry *rfs_cache_open(struct rfs_cache *cache, const struct rfs_cache_key *key)
{
    const char *path = key->path ? key->path : "";
    size_t path_size = strlen(path) + 1;
    struct rfs_cache_entry *entry;
    struct rfs_content *content;

    if (key->size == 0 || key->size > RFS_LARGEST_CONTENT ||
        !(rfs_hash_known(&key->identity) || rfs_hash_known(&key->digest)))
        return NULL;
    entry = calloc(1, sizeof(*entry) + path_size);
    if (!entry)
        return NULL;
    entry->cache = cache;
    entry->key = *key;
    entry->key.path = memcpy(entry->path, path, path_size);
    content = rfs_content_find(entry);
    if (content) {
        rfs_content_set_path(content, path);
        rfs_content_want_map(content);
    }
    return entry;
}

void rfs_cache_note_open(struct rfs_cache_entry *entry)
{
    struct rfs_content *content = rfs_content_find(entry);

    if (content)
        rfs_room_note_open(content);
}

void rfs_cache_close(struct rfs_cache_entry *entry)
{
    struct rfs_content *held = entry->held;

    if (held) {
        rfs_list_remove(&entry->in_holders);
        rfs_content_changed(held);
        rfs_room_note_use(held, 0);
    }
    free(entry);
}

void rfs_cache_set_digest(struct rfs_cache_entry *entry, const struct rfs_hash *digest)
{
    struct rfs_content *content;

    entry->key.digest = *digest;
    content = rfs_content_find(entry);
    if (content)
        rfs_content_want_map(content);
}

uint32_t rfs_cache_missing(struct rfs_cache_entry *entry, uint64_t extent)
{
    struct rfs_content *content = rfs_content_find(entry);
    uint32_t all = rfs_blocks_between(0, rfs_extent_length(entry->key.size, extent));

    if (!content)
        return all;
    rfs_content_want_map(content);
    return content->map ? all & ~content->map[extent] : all;
}

uint64_t rfs_cache_stored(struct rfs_cache_entry *entry)
{
    const struct rfs_content *content = rfs_content_find(entry);

    return content ? content->stored : 0;
}

bool rfs_cache_hold(struct rfs_cache_entry *entry)
{
    if (entry->held)
        return true;
    entry->held = rfs_content_obtain(entry);
    if (!entry->held)
        return false;
    rfs_list_append(&entry->held->holders, &entry->in_holders);
    rfs_content_changed(entry->held);
    return true;
}

void rfs_cache_pin(struct rfs_cache_entry *entry)
{
    entry->held->pinned = true;
    rfs_content_changed(entry->held);
}

bool rfs_cache_verified(struct rfs_cache_entry *entry)
{
    const struct rfs_content *content = rfs_content_find(entry);

    return content && content->stamp;
}

void rfs_cache_verify_when_idle(struct rfs_cache_entry *entry)
{
    struct rfs_content *content = rfs_content_obtain(entry);

    if (!content)
        return;
    content->verify_wanted = true;
    rfs_verifier_consider(content);
}

bool rfs_cache_verify_entry(struct rfs_cache_entry *entry, struct rfs_cache_check *check)
{
    struct rfs_content *content = rfs_content_find(entry);

    return content && content->stored && rfs_verifier_add(content, check);
}

static void answer_backing(struct backing_request *backing_request, int fd)
{
    struct rfs_cache_backing *backing_fd = backing_request->backing_fd;

    if (!backing_fd)
        return;
    backing_request->backing_fd = NULL;
    rfs_timer_stop(&backing_request->deadline);
    backing_fd->fd = fd;
    backing_fd->done(backing_fd);
}

static void backing_overdue(struct rfs_timer *timer)
{
    answer_backing(container_of(timer, struct backing_request, deadline), -1);
}

static void open_backing(struct rfs_work *work)
{
    struct backing_request *backing_request = container_of(work, struct backing_request, work);

    backing_request->files.data = rfs_cache_files_open_plain(&backing_request->files);
    if (backing_request->files.data < 0 ||
        rfs_cache_files_stamp(&backing_request->files) != backing_request->stamp)
        rfs_cache_files_close(&backing_request->files);
}

static void backing_opened(struct rfs_work *work)
{
    struct backing_request *backing_request = container_of(work, struct backing_request, work);
    struct rfs_content *content =
        rfs_content_by_id(backing_request->cache, backing_request->files.id);

    if (!content || content->stamp != backing_request->stamp)
        rfs_cache_files_close(&backing_request->files);
    if (content && backing_request->files.data < 0) {
        content->stamp = 0;
        rfs_verifier_consider(content);
    }
    if (backing_request->backing_fd && content && rfs_hash_known(&content->digest))
        backing_request->backing_fd->digest = content->digest;
    else
        rfs_cache_files_close(&backing_request->files);
    answer_backing(backing_request, backing_request->files.data);
    free(backing_request);
}

static void saved_for_backing(struct rfs_meta_op *op, struct rfs_content *content)
{
    struct backing_request *backing_request = container_of(op, struct backing_request, saving.op);

    if (content)
        content->passed = op->result ? RFS_NEVER_PASSED : RFS_PASSED;
    if (content && content->passed == RFS_PASSED) {
        rfs_workqueue_submit(backing_request->cache->readers, &backing_request->work);
        return;
    }
    answer_backing(backing_request, -1);
    free(backing_request);
}

bool rfs_cache_open_backing(struct rfs_cache_entry *entry, struct rfs_cache_backing *backing_fd)
{
    struct backing_request *backing_request;

    if (rfs_cache_reads_stalled(entry->cache) || !rfs_cache_verified(entry) ||
        !rfs_cache_hold(entry) || entry->held->passed == RFS_PASSED_UNSAVED)
        return false;
    backing_request = malloc(sizeof(*backing_request));
    if (!backing_request)
        return false;
    *backing_request =
        (struct backing_request){ .saving.op.done = saved_for_backing,
                                  .work = { .run = open_backing, .done = backing_opened },
                                  .deadline.fire = backing_overdue,
                                  .cache = entry->cache,
                                  .backing_fd = backing_fd,
                                  .files = rfs_content_files(entry->held),
                                  .stamp = entry->held->stamp };
    rfs_room_note_use(entry->held, entry->key.size);
    rfs_timer_start(entry->cache->loop, &backing_request->deadline, rfs_now_us() + BACKING_TIMEOUT);
    if (entry->held->passed == RFS_PASSED) {
        rfs_workqueue_submit(entry->cache->readers, &backing_request->work);
    } else {
        entry->held->passed = RFS_PASSED_UNSAVED;
        rfs_catalog_save_now(entry->held, &backing_request->saving);
    }
    return true;
}
