/* What reads and writes share: a queue that bounds how many run, and the descriptors that they use.
 *
 * Transfers of one content that overlap in time share one pair of descriptors. The last of them
 * closes the pair, so an idle cache holds no file open and notices files that were replaced.
 *
 * Threads: open and close block, so they belong on a worker thread. The rest is the loop's.
 */
#ifndef RFS_FS_CACHE_IO_TRANSFER_H
#define RFS_FS_CACHE_IO_TRANSFER_H

#include "fs/cache/disk/disk.h"
#include "fs/cache/io/request.h"

#include <pthread.h>

struct rfs_shared_files {
    struct rfs_cache_files files;
    unsigned users; /* 0 while the slot is free */
};

struct rfs_cache_io {
    struct rfs_cache_request *request;
    struct rfs_cache_files files;
    uint32_t blocks;
    int result;
    struct rfs_work work;
    struct rfs_disk_call call;

    /* The queue sets the rest. */
    struct rfs_cache_queue *queue;
    struct rfs_shared_files *shared;
    struct rfs_list in_queue;
};

struct rfs_cache_queue {
    /* The transfer's `files` are already open if a running transfer has opened them. Either way it
     * must call rfs_cache_io_close, and then rfs_cache_queue_leave. */
    void (*start)(struct rfs_cache_io *transfer);
    unsigned max;
    unsigned count; /* running */
    struct rfs_list waiting;
    pthread_mutex_t lock; /* guards `shared`, and is never held across a system call */
    struct rfs_shared_files shared[RFS_CACHE_MAX_TRANSFERS];
};

void rfs_cache_queue_init(struct rfs_cache_queue *queue, unsigned max,
                          void (*start)(struct rfs_cache_io *transfer));
/* The queue must be empty. */
void rfs_cache_queue_destroy(struct rfs_cache_queue *queue);
/* Starts the transfer, now or when its turn comes. */
void rfs_cache_queue_enter(struct rfs_cache_queue *queue, struct rfs_cache_io *transfer);
void rfs_cache_queue_leave(struct rfs_cache_io *transfer);

/* Opens `files` unless they are open. A data file that is opened to be created gets its full size.
 * All of a queue's transfers must ask for the same access. Returns 0 or -errno. */
int rfs_cache_io_open(struct rfs_cache_io *transfer, enum rfs_cache_files_access access);
/* Returns whether this was the last transfer to use the files. */
bool rfs_cache_io_close(struct rfs_cache_io *transfer);

/* The length of the request's extent. */
static inline uint32_t rfs_cache_io_length(const struct rfs_cache_io *transfer)
{
    return rfs_extent_length(transfer->files.size, transfer->request->extent);
}

#endif
