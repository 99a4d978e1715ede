#include "common/event/ring.h"

#include "common/error.h"
#include "common/log.h"

#include <assert.h>
#include <errno.h>
#include <liburing.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEPTH = 128, MAX_THREADS = 64 };

/* All the rings of a thread share the kernel's workers, and one ring must not take them all. */
enum { MAX_KERNEL_WORKERS = 16 * DEPTH };

struct rfs_ring {
    struct rfs_loop *loop;
    struct rfs_workqueue *workqueue; /* set when io_uring is refused */
    struct rfs_error refusal;
    struct io_uring uring;
    struct rfs_watch completions;
    struct rfs_timer flush;
    struct rfs_list backlog;
    unsigned in_kernel;
};

/* Takes the result of one system call, and returns whether another is needed. */
static bool advance(struct rfs_io *io, ssize_t result)
{
    if (result == -EINTR)
        return true;
    if (result < 0) {
        io->error = (int)result;
        return false;
    }
    io->moved += (size_t)result;
    if (result == 0 && io->moved < io->length)
        io->error = -EIO;
    return result > 0 && io->moved < io->length;
}

static void finish(struct rfs_io *io)
{
    io->done(io, io->error ? io->error : (ssize_t)io->moved);
}

static void work_in_thread(struct rfs_work *work)
{
    struct rfs_io *io = container_of(work, struct rfs_io, work);
    ssize_t result;

    do {
        const char *next = (const char *)io->buffer + io->moved;
        size_t left = io->length - io->moved;
        off_t offset = (off_t)(io->offset + io->moved);

        result = pwrite(io->fd, next, left, offset);
    } while (advance(io, result < 0 ? -errno : result));
}

static void thread_done(struct rfs_work *work)
{
    finish(container_of(work, struct rfs_io, work));
}

static void prepare(struct io_uring_sqe *entry, struct rfs_io *io)
{
    const char *next = (const char *)io->buffer + io->moved;
    unsigned left = (unsigned)(io->length - io->moved);

    io_uring_prep_write(entry, io->fd, next, left, io->offset + io->moved);
    /* Otherwise the loop's own thread copies the data, and waits for a slow filesystem. */
    io_uring_sqe_set_flags(entry, IOSQE_ASYNC);
    io_uring_sqe_set_data(entry, io);
}

static void flush(struct rfs_timer *timer)
{
    struct rfs_ring *ring = container_of(timer, struct rfs_ring, flush);

    while (ring->in_kernel < DEPTH && !rfs_list_empty(&ring->backlog)) {
        prepare(io_uring_get_sqe(&ring->uring),
                RFS_LIST_POP(&ring->backlog, struct rfs_io, in_backlog));
        ring->in_kernel++;
    }
    io_uring_submit(&ring->uring);
    if (io_uring_sq_ready(&ring->uring))
        rfs_timer_start(ring->loop, timer, rfs_now_us() + RFS_MILLISECOND);
}

static void reap(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_ring *ring = container_of(watch, struct rfs_ring, completions);
    struct io_uring_cqe *completion;

    (void)events;
    while (io_uring_peek_cqe(&ring->uring, &completion) == 0) {
        struct rfs_io *io = io_uring_cqe_get_data(completion);
        int result = completion->res;

        io_uring_cqe_seen(&ring->uring, completion);
        assert(ring->in_kernel > 0);
        ring->in_kernel--;
        if (advance(io, result))
            rfs_list_append(&ring->backlog, &io->in_backlog);
        else
            finish(io);
    }
    if (!rfs_list_empty(&ring->backlog))
        rfs_timer_soon(ring->loop, &ring->flush);
}

static int start_uring(struct rfs_ring *ring)
{
    unsigned workers[2] = { MAX_KERNEL_WORKERS, 0 };
    int result = io_uring_queue_init(DEPTH, &ring->uring, 0);

    if (result)
        return result;
    ring->completions.fd = ring->uring.ring_fd;
    ring->completions.ready = reap;
    ring->flush.fire = flush;
    /* Kernels before 5.7 cannot do our requests. */
    result = ring->uring.features & IORING_FEAT_FAST_POLL ? 0 : -ENOSYS;
    if (result == 0)
        result = rfs_watch_start(ring->loop, &ring->completions, EPOLLIN);
    if (result) {
        io_uring_queue_exit(&ring->uring);
        return result;
    }
    io_uring_register_iowq_max_workers(&ring->uring, workers);
    return 0;
}

int rfs_ring_create(struct rfs_loop *loop, struct rfs_ring **out)
{
    struct rfs_ring *ring = calloc(1, sizeof(*ring));
    int result;

    if (!ring)
        return -ENOMEM;
    ring->loop = loop;
    rfs_list_init(&ring->backlog);
    result = start_uring(ring);
    if (result) {
        rfs_fail_errno(&ring->refusal, RFS_RESOURCE, -result, "cannot set up io_uring");
        rfs_log("%s; file I/O goes through threads", ring->refusal.message);
        result = rfs_workqueue_create(loop, "file-io", MAX_THREADS, &ring->workqueue);
    }
    if (result) {
        free(ring);
        return result;
    }
    *out = ring;
    return 0;
}

void rfs_ring_destroy(struct rfs_ring *ring)
{
    if (ring->workqueue) {
        rfs_workqueue_destroy(ring->workqueue);
    } else {
        while (ring->in_kernel || !rfs_list_empty(&ring->backlog))
            rfs_loop_turn(ring->loop);
        rfs_timer_stop(&ring->flush);
        rfs_watch_stop(ring->loop, &ring->completions);
        /* The kernel frees a ring, and would close its files, only a while later. */
        io_uring_unregister_files(&ring->uring);
        io_uring_queue_exit(&ring->uring);
    }
    free(ring);
}

void rfs_ring_hold_file(struct rfs_ring *ring, int fd)
{
    /* A thread that is writing keeps all descriptors open by itself. */
    if (!ring->workqueue)
        io_uring_register_files(&ring->uring, &fd, 1);
}

void rfs_ring_submit(struct rfs_ring *ring, struct rfs_io *io)
{
    assert(rfs_loop_is_current(ring->loop) && io->done);
    io->moved = 0;
    io->error = 0;
    if (ring->workqueue) {
        io->work = (struct rfs_work){ .run = work_in_thread, .done = thread_done };
        rfs_workqueue_submit(ring->workqueue, &io->work);
        return;
    }
    rfs_list_append(&ring->backlog, &io->in_backlog);
    rfs_timer_soon(ring->loop, &ring->flush);
}

json_t *rfs_ring_stats(const struct rfs_ring *ring)
{
    return json_pack("{s:s, s:s?}", "engine", ring->workqueue ? "threads" : "io_uring", "reason",
                     ring->workqueue ? ring->refusal.message : NULL);
}
