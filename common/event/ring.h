/* File writes through io_uring, or through threads where io_uring is refused.
 *
 * Threads:  call in only from the loop's thread; `done` runs there, never inside submit.
 * Lifetime: the request, its buffer and its descriptor must last until `done`.
 */
#ifndef RFS_COMMON_EVENT_RING_H
#define RFS_COMMON_EVENT_RING_H

#include "common/event/workqueue.h"

#include <jansson.h>
#include <sys/types.h>

struct rfs_ring;

struct rfs_io {
    int fd;
    const void *buffer;
    size_t length;
    uint64_t offset;
    /* `result` is -errno or `length`. */
    void (*done)(struct rfs_io *io, ssize_t result);

    /* The ring's own. */
    size_t moved;
    int error;
    struct rfs_list in_backlog;
    struct rfs_work work;
};

int rfs_ring_create(struct rfs_loop *loop, struct rfs_ring **out);
/* Turns the loop until every request is done, so do not call it from a callback. */
void rfs_ring_destroy(struct rfs_ring *ring);

/* Call it at most once. The file stays open, with its flock(2), until the ring is destroyed or, if
 * the process is killed, until the kernel has finished the ring's last request. */
void rfs_ring_hold_file(struct rfs_ring *ring, int fd);

/* Requests made in one turn of the loop go to the kernel together. */
void rfs_ring_submit(struct rfs_ring *ring, struct rfs_io *io);

/* {"engine": "io_uring" or "threads", "reason": why not io_uring, or null} */
json_t *rfs_ring_stats(const struct rfs_ring *ring);

#endif
