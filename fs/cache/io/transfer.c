#include "fs/cache/io/transfer.h"

#include <assert.h>

void rfs_cache_queue_init(struct rfs_cache_queue *queue, unsigned max,
                          void (*start)(struct rfs_cache_io *transfer))
{
    assert(max <= RFS_CACHE_MAX_TRANSFERS);
    *queue = (struct rfs_cache_queue){ .start = start, .max = max };
    rfs_list_init(&queue->waiting);
    pthread_mutex_init(&queue->lock, NULL);
}

void rfs_cache_queue_destroy(struct rfs_cache_queue *queue)
{
    assert(queue->count == 0 && rfs_list_empty(&queue->waiting));
    pthread_mutex_destroy(&queue->lock);
}

/* Finds the slot that has the transfer's files, or takes a free one. */
static void share_files(struct rfs_cache_queue *queue, struct rfs_cache_io *transfer)
{
    struct rfs_shared_files *shared = NULL;

    pthread_mutex_lock(&queue->lock);
    for (struct rfs_shared_files *slot = queue->shared; slot < queue->shared + queue->max; slot++) {
        if (slot->users == 0) {
            shared = slot;
        } else if (slot->files.id == transfer->files.id) {
            shared = slot;
            break;
        }
    }
    /* There are as many slots as transfers may run. */
    assert(shared);
    if (shared->users++ == 0)
        shared->files = transfer->files;
    transfer->files = shared->files;
    transfer->shared = shared;
    pthread_mutex_unlock(&queue->lock);
}

static void start_next(struct rfs_cache_queue *queue)
{
    struct rfs_cache_io *transfer;

    if (queue->count == queue->max || rfs_list_empty(&queue->waiting))
        return;
    transfer = RFS_LIST_POP(&queue->waiting, struct rfs_cache_io, in_queue);
    queue->count++;
    share_files(queue, transfer);
    queue->start(transfer);
}

void rfs_cache_queue_enter(struct rfs_cache_queue *queue, struct rfs_cache_io *transfer)
{
    assert(transfer->blocks && transfer->files.data < 0);
    transfer->queue = queue;
    rfs_list_append(&queue->waiting, &transfer->in_queue);
    start_next(queue);
}

void rfs_cache_queue_leave(struct rfs_cache_io *transfer)
{
    assert(transfer->queue->count > 0 && !transfer->shared);
    transfer->queue->count--;
    start_next(transfer->queue);
}

int rfs_cache_io_open(struct rfs_cache_io *transfer, enum rfs_cache_files_access access)
{
    pthread_mutex_t *lock = &transfer->queue->lock;
    struct rfs_cache_files opened;
    bool first;
    int result;

    pthread_mutex_lock(lock);
    transfer->files = transfer->shared->files;
    pthread_mutex_unlock(lock);
    if (transfer->files.data >= 0)
        return 0;

    opened = transfer->files;
    result = rfs_cache_files_open(&opened, access);
    if (result == 0 && access == RFS_CACHE_FILES_CREATE)
        result = rfs_cache_files_fit(&opened);

    /* Another thread may have opened them meanwhile, and its descriptors are then the ones used. */
    pthread_mutex_lock(lock);
    first = result == 0 && transfer->shared->files.data < 0;
    if (first)
        transfer->shared->files = opened;
    transfer->files = transfer->shared->files;
    pthread_mutex_unlock(lock);
    if (!first)
        rfs_cache_files_close(&opened);
    return result;
}

bool rfs_cache_io_close(struct rfs_cache_io *transfer)
{
    struct rfs_cache_files files;
    bool last;

    pthread_mutex_lock(&transfer->queue->lock);
    assert(transfer->shared->users > 0);
    last = --transfer->shared->users == 0;
    files = transfer->shared->files;
    pthread_mutex_unlock(&transfer->queue->lock);
    transfer->shared = NULL;
    transfer->files.data = -1;
    transfer->files.sums = -1;
    if (last)
        rfs_cache_files_close(&files);
    return last;
}
