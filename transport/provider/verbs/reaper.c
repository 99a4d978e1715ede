#include "transport/provider/verbs/reaper.h"

#include "common/event/thread.h"
#include "common/processors.h"
#include "common/text.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A core verifies about 90 Gb/s. With two threads, one can wait while the other verifies. */
enum { MIN_THREADS = 2, MAX_THREADS = 16 };

/* Verifying this much takes about as long as waking another thread. */
#define SMALL_BACKLOG (256 * RFS_KIB)

struct rfs_reaper {
    struct rfs_loop *loop;
    struct ibv_comp_channel *channel;
    int stop_fd;
    cpu_set_t processors;
    unsigned max_threads;
    atomic_uint next_vector;

    pthread_mutex_t lock; /* guards the rest, and the context of each completion queue */
    pthread_cond_t needed;
    struct rfs_list backlog; /* READs to verify */
    uint64_t backlog_bytes;
    bool has_waiter; /* a thread waits for the device, or collects from it */
    bool device_gone;
    bool stopping;
    unsigned idle_count;
    unsigned thread_count;
    pthread_t threads[MAX_THREADS];
};

static void *serve(void *argument);

/* This and the functions up to `serve` need the lock. */
static int add_thread(struct rfs_reaper *reaper)
{
    int result =
        rfs_thread_start(&reaper->threads[reaper->thread_count], "verbs-reap", serve, reaper);

    reaper->thread_count += result == 0;
    return result;
}

/* If no thread can be added, the existing ones do the work later. */
static void call_for_help(struct rfs_reaper *reaper)
{
    if (reaper->idle_count)
        pthread_cond_signal(&reaper->needed);
    else if (reaper->thread_count < reaper->max_threads)
        add_thread(reaper);
}

static void hand_over(struct rfs_reaper *reaper, struct rfs_reaped_queue *queue, struct rfs_wr *wr,
                      enum ibv_wc_status status)
{
    pthread_mutex_unlock(&reaper->lock);
    rfs_link_reap(wr, status == IBV_WC_SUCCESS ? RFS_SUCCESS : queue->translate(queue, status));
    pthread_mutex_lock(&reaper->lock);
    assert(queue->held > 0);
    if (--queue->held == 0 && queue->stopped)
        rfs_loop_post(reaper->loop, queue->stopped);
}

/* Failures are handed over here, in order, since only the first one tells the cause. */
static void collect(struct rfs_reaper *reaper, struct rfs_reaped_queue *queue)
{
    struct ibv_wc completions[RFS_LINK_DEPTH];
    int count;

    /* What completes after the request raises an event, and what did before fits one poll. */
    ibv_req_notify_cq(queue->completions, 0);
    count = ibv_poll_cq(queue->completions, RFS_LINK_DEPTH, completions);
    queue->held += count > 0 ? (unsigned)count : 0;
    for (int i = 0; i < count; i++) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carry the pointer as a number. */
        struct rfs_wr *wr = (struct rfs_wr *)(uintptr_t)completions[i].wr_id;

        if (completions[i].status != IBV_WC_SUCCESS) {
            hand_over(reaper, queue, wr, completions[i].status);
            continue;
        }
        wr->provider_queue = queue;
        rfs_list_append(&reaper->backlog, &wr->in_queue);
        reaper->backlog_bytes += wr->length;
    }
}

static void take_event(struct rfs_reaper *reaper)
{
    struct ibv_cq *completions;
    void *queue;

    if (ibv_get_cq_event(reaper->channel, &completions, &queue)) {
        /* The loop hears of a device that is gone, and ends its links. */
        reaper->device_gone = errno != EAGAIN && errno != EINTR;
        return;
    }
    ibv_ack_cq_events(completions, 1);
    if (queue)
        collect(reaper, queue);
}

static void await_device(struct rfs_reaper *reaper)
{
    struct pollfd sources[] = { { .fd = reaper->stop_fd, .events = POLLIN },
                                { .fd = reaper->channel->fd, .events = POLLIN } };

    reaper->has_waiter = true;
    pthread_mutex_unlock(&reaper->lock);
    poll(sources, RFS_COUNT_OF(sources), -1);
    pthread_mutex_lock(&reaper->lock);
    take_event(reaper);
    reaper->has_waiter = false;
}

static void verify_next(struct rfs_reaper *reaper)
{
    struct rfs_wr *wr = RFS_LIST_POP(&reaper->backlog, struct rfs_wr, in_queue);

    if (reaper->backlog_bytes > SMALL_BACKLOG &&
        (!reaper->has_waiter || !rfs_list_empty(&reaper->backlog)))
        call_for_help(reaper);
    reaper->backlog_bytes -= wr->length;
    hand_over(reaper, wr->provider_queue, wr, IBV_WC_SUCCESS);
}

static void *serve(void *argument)
{
    struct rfs_reaper *reaper = argument;

    sched_setaffinity(0, sizeof(reaper->processors), &reaper->processors);
    pthread_mutex_lock(&reaper->lock);
    while (!reaper->stopping) {
        if (!rfs_list_empty(&reaper->backlog)) {
            verify_next(reaper);
        } else if (!reaper->has_waiter && !reaper->device_gone) {
            await_device(reaper);
        } else {
            reaper->idle_count++;
            pthread_cond_wait(&reaper->needed, &reaper->lock);
            reaper->idle_count--;
        }
    }
    pthread_mutex_unlock(&reaper->lock);
    return NULL;
}

/* A software device lists no processors. An empty set leaves the threads where they are. */
static void choose_processors(struct rfs_reaper *reaper, const struct ibv_device *device)
{
    char path[sizeof(device->ibdev_path) + 32];

    sched_getaffinity(0, sizeof(reaper->processors), &reaper->processors);
    rfs_text_format(path, sizeof(path), "%s/device/local_cpulist", device->ibdev_path);
    rfs_processors_narrow(&reaper->processors, path);
    reaper->max_threads =
        (unsigned)rfs_clamp((unsigned)CPU_COUNT(&reaper->processors), MIN_THREADS, MAX_THREADS);
}

static int start(struct rfs_reaper *reaper, struct ibv_context *device)
{
    int result;

    reaper->stop_fd = eventfd(0, EFD_CLOEXEC);
    reaper->channel = reaper->stop_fd < 0 ? NULL : ibv_create_comp_channel(device);
    if (!reaper->channel || fcntl(reaper->channel->fd, F_SETFL, O_NONBLOCK))
        return -errno;
    choose_processors(reaper, device->device);
    pthread_mutex_lock(&reaper->lock);
    result = add_thread(reaper);
    pthread_mutex_unlock(&reaper->lock);
    return result;
}

int rfs_reaper_create(struct rfs_loop *loop, struct ibv_context *device, struct rfs_reaper **out)
{
    struct rfs_reaper *reaper = calloc(1, sizeof(*reaper));
    int result;

    if (!reaper)
        return -ENOMEM;
    reaper->loop = loop;
    reaper->next_vector = (unsigned)getpid();
    pthread_mutex_init(&reaper->lock, NULL);
    pthread_cond_init(&reaper->needed, NULL);
    rfs_list_init(&reaper->backlog);
    result = start(reaper, device);
    if (result)
        rfs_reaper_destroy(reaper);
    else
        *out = reaper;
    return result;
}

void rfs_reaper_destroy(struct rfs_reaper *reaper)
{
    pthread_mutex_lock(&reaper->lock);
    assert(rfs_list_empty(&reaper->backlog));
    reaper->stopping = true;
    pthread_cond_broadcast(&reaper->needed);
    pthread_mutex_unlock(&reaper->lock);
    if (reaper->stop_fd >= 0)
        eventfd_write(reaper->stop_fd, 1);
    for (unsigned i = 0; i < reaper->thread_count; i++)
        pthread_join(reaper->threads[i], NULL);
    if (reaper->channel)
        ibv_destroy_comp_channel(reaper->channel);
    if (reaper->stop_fd >= 0)
        close(reaper->stop_fd);
    pthread_cond_destroy(&reaper->needed);
    pthread_mutex_destroy(&reaper->lock);
    free(reaper);
}

/* Drivers put a card's first vectors on the processors next to it. */
static int choose_vector(struct rfs_reaper *reaper)
{
    int vectors = reaper->channel->context->num_comp_vectors;
    uint64_t near = rfs_min((unsigned)vectors, (unsigned)CPU_COUNT(&reaper->processors));

    return (int)(atomic_fetch_add(&reaper->next_vector, 1) % rfs_max(near, 1));
}

void rfs_reaped_queue_create(struct rfs_reaped_queue *queue, struct rfs_reaper *reaper)
{
    queue->reaper = reaper;
    queue->completions = ibv_create_cq(reaper->channel->context, RFS_LINK_DEPTH + 1, queue,
                                       reaper->channel, choose_vector(reaper));
    if (queue->completions)
        ibv_req_notify_cq(queue->completions, 0);
}

/* Events of the queue may still come, and find no context. */
void rfs_reaped_queue_stop(struct rfs_reaped_queue *queue, struct rfs_task *stopped)
{
    struct rfs_reaper *reaper = queue->reaper;

    pthread_mutex_lock(&reaper->lock);
    queue->completions->cq_context = NULL;
    queue->stopped = stopped;
    if (queue->held == 0)
        rfs_loop_post(reaper->loop, stopped);
    pthread_mutex_unlock(&reaper->lock);
}

/* ibv_destroy_cq drops the events that nobody has read, and waits until the rest are acknowledged.
 */
void rfs_reaped_queue_destroy(struct rfs_reaped_queue *queue)
{
    if (queue->completions)
        ibv_destroy_cq(queue->completions);
}
