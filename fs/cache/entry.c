/* What callers do with an entry, other than reading and writing. */
#include "fs/cache/cache_io.h"
#include "fs/cache/catalog.h"
#include "fs/cache/content.h"
#include "fs/cache/room.h"
#include "fs/cache/verify.h"

#include <stdlib.h>
#include <string.h>

#define LOAN_PATIENCE RFS_SECOND

struct lending {
    struct rfs_saving saving;
    struct rfs_work work;
    struct rfs_timer deadline;
    struct rfs_cache *cache;
    struct rfs_cache_loan *loan; /* NULL once it is answered */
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

static void answer_loan(struct lending *lending, int fd)
{
    struct rfs_cache_loan *loan = lending->loan;

    if (!loan)
        return;
    lending->loan = NULL;
    rfs_timer_stop(&lending->deadline);
    loan->fd = fd;
    loan->done(loan);
}

static void loan_overdue(struct rfs_timer *timer)
{
    answer_loan(RFS_OWNER(timer, struct lending, deadline), -1);
}

static void open_for_loan(struct rfs_work *work)
{
    struct lending *lending = RFS_OWNER(work, struct lending, work);

    lending->files.data = rfs_cache_files_open_plain(&lending->files);
    if (lending->files.data < 0 || rfs_cache_files_stamp(&lending->files) != lending->stamp)
        rfs_cache_files_close(&lending->files);
}

static void opened_for_loan(struct rfs_work *work)
{
    struct lending *lending = RFS_OWNER(work, struct lending, work);
    struct rfs_content *content = rfs_content_by_id(lending->cache, lending->files.id);

    if (!content || content->stamp != lending->stamp)
        rfs_cache_files_close(&lending->files);
    if (content && lending->files.data < 0) {
        content->stamp = 0;
        rfs_verifier_consider(content);
    }
    if (lending->loan && content && rfs_hash_known(&content->digest))
        lending->loan->digest = content->digest;
    else
        rfs_cache_files_close(&lending->files);
    answer_loan(lending, lending->files.data);
    free(lending);
}

static void saved_for_loan(struct rfs_meta_op *op, struct rfs_content *content)
{
    struct lending *lending = RFS_OWNER(op, struct lending, saving.op);

    if (content)
        content->lent = op->result ? RFS_NEVER_LENT : RFS_LENT;
    if (content && content->lent == RFS_LENT) {
        rfs_workqueue_submit(lending->cache->readers, &lending->work);
        return;
    }
    answer_loan(lending, -1);
    free(lending);
}

bool rfs_cache_lend(struct rfs_cache_entry *entry, struct rfs_cache_loan *loan)
{
    struct lending *lending;

    if (rfs_cache_reads_stalled(entry->cache) || !rfs_cache_verified(entry) ||
        !rfs_cache_hold(entry) || entry->held->lent == RFS_LENT_UNSAVED)
        return false;
    lending = malloc(sizeof(*lending));
    if (!lending)
        return false;
    *lending = (struct lending){ .saving.op.done = saved_for_loan,
                                 .work = { .run = open_for_loan, .done = opened_for_loan },
                                 .deadline.fire = loan_overdue,
                                 .cache = entry->cache,
                                 .loan = loan,
                                 .files = rfs_content_files(entry->held),
                                 .stamp = entry->held->stamp };
    rfs_room_note_use(entry->held, entry->key.size);
    rfs_timer_start(entry->cache->loop, &lending->deadline, rfs_now_us() + LOAN_PATIENCE);
    if (entry->held->lent == RFS_LENT) {
        rfs_workqueue_submit(entry->cache->readers, &lending->work);
    } else {
        entry->held->lent = RFS_LENT_UNSAVED;
        rfs_catalog_save_now(entry->held, &lending->saving);
    }
    return true;
}
