#include "fs/resident/landing.h"

#include "common/process.h"
#include "common/units.h"
#include "fs/client/client.h"
#include "transport/provider/user_mr.h"
#include "transport/provider/verbs/registration.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define SEGMENT_SIZE (16 * RFS_MIB)
/* Each landing gets this much whatever the others hold, so one that is stuck holds up no other. */
#define MIN_WINDOW (8 * RFS_MIB)
#define MIN_SEGMENTS 2

struct segment {
    struct rfs_landing *landing;
    struct rfs_range range;
    struct rfs_user_mr *user_mr;
    struct rfs_registration_waiter waiter;
    struct rfs_work work;
    int populate_error; /* an errno */
    bool has_small_pages;
};

static struct rfs_network *network_of(const struct rfs_landings *landings)
{
    return rfs_client_network(landings->ranges.client);
}

static void schedule_soon(struct rfs_landings *landings)
{
    rfs_timer_soon(rfs_client_loop(landings->ranges.client), &landings->schedule);
}

static void unmap(struct rfs_work *work)
{
    struct rfs_landing *landing = container_of(work, struct rfs_landing, unmap);

    munmap(landing->mapping, landing->file->size);
}

static void unmap_done(struct rfs_work *work)
{
    struct rfs_landing *landing = container_of(work, struct rfs_landing, unmap);
    struct rfs_file *file = landing->file;

    assert(landing->error.code || landing->queue.arrived_bytes == file->size);
    landing->done(landing, landing->error.code ? &landing->error : NULL);
    rfs_file_close_internal(file);
}

static void finish_if_over(struct rfs_landing *landing)
{
    if (landing->segment_count || rfs_list_linked(&landing->in_unfinished) || landing->unmap.run)
        return;
    rfs_name_watch_stop(&landing->watch);
    landing->unmap = (struct rfs_work){ .run = unmap, .done = unmap_done };
    rfs_workqueue_submit(landing->landings->workqueue, &landing->unmap);
}

static void fail(struct rfs_landing *landing, const struct rfs_error *error)
{
    if (landing->error.code)
        return;
    landing->error = *error;
    landing->landings->unbegun_bytes -= landing->file->size - landing->begun_bytes;
    rfs_list_remove(&landing->in_unfinished);
    rfs_range_queue_cancel(&landing->queue);
    schedule_soon(landing->landings);
    finish_if_over(landing);
}

static void name_gone(struct rfs_name_watch *watch)
{
    struct rfs_landing *landing = container_of(watch, struct rfs_landing, watch);
    struct rfs_error error;

    if (!landing->queue.background)
        return;
    rfs_fail(&error, RFS_IO, ESTALE, "it was deleted or replaced on the server");
    fail(landing, &error);
}

static void destroy_segment(void *owner)
{
    struct segment *segment = owner;
    struct rfs_landing *landing = segment->landing;
    struct rfs_landings *landings = landing->landings;

    landings->segment_bytes -= SEGMENT_SIZE;
    free(segment);
    landing->segment_count--;
    schedule_soon(landings);
    finish_if_over(landing);
}

static void end_segment(struct segment *segment)
{
    rfs_user_mr_end(segment->user_mr, destroy_segment, segment);
}

static void read_done(struct rfs_range *range, const struct rfs_error *error)
{
    struct segment *segment = container_of(range, struct segment, range);

    if (error)
        fail(segment->landing, error);
    end_segment(segment);
}

static uint64_t faults_of_this_thread(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return (uint64_t)usage.ru_minflt;
}

/* The kernel falls back to small pages silently, but each of them costs a fault. */
static void prepare(struct rfs_work *work)
{
    struct segment *segment = container_of(work, struct segment, work);
    const struct rfs_range *range = &segment->range;
    uint64_t faults = faults_of_this_thread();

    segment->populate_error =
        madvise(range->buffer, range->length, MADV_POPULATE_WRITE) ? errno : 0;
    faults = faults_of_this_thread() - faults;
    segment->has_small_pages = range->length >= 2 * RFS_EXTENT_SIZE &&
                               faults * (uint64_t)getpagesize() > range->length / 2;
}

static int check_prepared(struct segment *segment, struct rfs_error *error)
{
    /* EFAULT stands for the SIGBUS of a tmpfs that is full. */
    if (segment->populate_error)
        return rfs_fail(error, RFS_CAPACITY, ENOSPC,
                        "the kernel has no pages for it: free some memory, or raise resident");
    /* In small pages a landing is slower than ordinary reads. One that is further on is kept. */
    if (segment->has_small_pages && segment->range.offset == 0)
        return rfs_fail(error, RFS_RESOURCE, ENOMEM,
                        "the kernel has no free huge pages: free some memory, and see that "
                        "/sys/kernel/mm/transparent_hugepage/defrag is not 'never' or 'defer'");
    if (segment->has_small_pages)
        segment->landing->landings->small_page_bytes += segment->range.length;
    return 0;
}

static void read_once_registered(struct rfs_registration_waiter *waiter)
{
    struct segment *segment = container_of(waiter, struct segment, waiter);
    struct rfs_landing *landing = segment->landing;
    struct rfs_verbs *verbs = network_of(landing->landings)->verbs;
    struct rfs_error error;
    int result = verbs && !landing->error.code
                     ? rfs_verbs_register(verbs, segment->range.buffer, &error)
                     : 0;

    if (result == -EINPROGRESS) {
        rfs_verbs_await_registration(verbs, waiter);
        return;
    }
    if (result)
        fail(landing, &error);
    if (landing->error.code)
        end_segment(segment);
    else
        rfs_range_start(&segment->range, &landing->queue);
}

static void prepare_done(struct rfs_work *work)
{
    struct segment *segment = container_of(work, struct segment, work);
    struct rfs_error error;

    if (check_prepared(segment, &error))
        fail(segment->landing, &error);
    segment->waiter.ask_again = read_once_registered;
    read_once_registered(&segment->waiter);
}

static void begin_segment(struct rfs_landing *landing)
{
    struct rfs_landings *landings = landing->landings;
    uint64_t length = rfs_min(SEGMENT_SIZE, landing->file->size - landing->begun_bytes);
    char *buffer = landing->mapping + landing->begun_bytes;
    struct segment *segment = calloc(1, sizeof(*segment));
    struct rfs_error error;

    if (!segment)
        rfs_fail_memory(&error);
    if (!segment || rfs_user_mr_start(&network_of(landings)->memory, buffer, length,
                                      &segment->user_mr, &error)) {
        free(segment);
        fail(landing, &error);
        return;
    }
    segment->landing = landing;
    segment->range = (struct rfs_range){ .file = landing->file,
                                         .buffer = buffer,
                                         .offset = landing->begun_bytes,
                                         .length = length,
                                         .done = read_done };
    landing->segment_count++;
    landing->begun_bytes += length;
    if (landing->begun_bytes == landing->file->size)
        rfs_list_remove(&landing->in_unfinished);
    landings->unbegun_bytes -= length;
    landings->segment_bytes += SEGMENT_SIZE;
    segment->work = (struct rfs_work){ .run = prepare, .done = prepare_done };
    rfs_workqueue_submit(landings->workqueue, &segment->work);
}

/* Shares out enough segments to fill the window while each thread prepares one more. */
static void begin_segments(struct rfs_landings *landings, bool background)
{
    uint64_t wanted = landings->ranges.window.bytes / SEGMENT_SIZE + landings->thread_count;
    uint64_t count = 0;

    RFS_LIST_EACH (&landings->unfinished, landing, struct rfs_landing, in_unfinished)
        count += background || !landing->queue.background;
    RFS_LIST_EACH (&landings->unfinished, landing, struct rfs_landing, in_unfinished) {
        while (landing->queue.background == background &&
               rfs_list_linked(&landing->in_unfinished) &&
               landing->segment_count < rfs_max(wanted / rfs_max(count, 1), MIN_SEGMENTS) &&
               landings->segment_bytes + SEGMENT_SIZE <= landings->lockable_bytes)
            begin_segment(landing);
    }
}

static void schedule(struct rfs_timer *timer)
{
    struct rfs_landings *landings = container_of(timer, struct rfs_landings, schedule);

    begin_segments(landings, false);
    begin_segments(landings, true);
}

/* Segments get only what the client's own buffers leave of the limit, so those always fit. */
static int check_lock_limit(struct rfs_landings *landings, struct rfs_error *error)
{
    const struct rfs_network *network = network_of(landings);
    uint64_t lockable =
        rfs_client_may_use_verbs(landings->ranges.client)
            ? rfs_memory_lockable_for_user_mrs(&network->memory, network->ports.device_count)
            : UINT64_MAX;

    if (lockable < SEGMENT_SIZE)
        return rfs_fail(error, RFS_RESOURCE, ENOMEM,
                        "the limit on locked memory (RLIMIT_MEMLOCK) is %s, which leaves no %s "
                        "for each device beside the buffers; " RFS_LOCK_FIX,
                        rfs_size_text(rfs_process_lockable()).text,
                        rfs_size_text(SEGMENT_SIZE).text);
    landings->lockable_bytes = lockable;
    return 0;
}

int rfs_landing_start(struct rfs_landing *landing, struct rfs_landings *landings,
                      struct rfs_error *error)
{
    uint64_t size = landing->node->attributes.size;

    assert(size > 0);
    if (check_lock_limit(landings, error))
        return -error->code;
    landing->mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, landing->fd, 0);
    if (landing->mapping == MAP_FAILED)
        return rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot map its place in memory");
    landing->file = rfs_file_open_at_once(landing->node);
    if (!landing->file) {
        munmap(landing->mapping, size);
        return rfs_fail_memory(error);
    }
    /* With this advice the kernel reclaims and compacts to find huge pages. */
    madvise(landing->mapping, size, MADV_HUGEPAGE);
    madvise(landing->mapping, size, MADV_DONTDUMP);
    rfs_file_mark_internal(landing->file);
    landing->landings = landings;
    rfs_range_queue_init(&landing->queue, &landings->ranges);
    rfs_range_queue_set_background(&landing->queue, true);
    landing->queue.min_window = MIN_WINDOW;
    rfs_name_watch_start(&landing->watch, landing->node, name_gone);
    rfs_list_append(&landings->unfinished, &landing->in_unfinished);
    landings->unbegun_bytes += size;
    schedule_soon(landings);
    return 0;
}

void rfs_landing_set_wait(struct rfs_landing *landing, struct rfs_wait *wait)
{
    rfs_range_queue_set_wait(&landing->queue, wait);
    rfs_range_queue_set_background(&landing->queue, !wait);
    schedule_soon(landing->landings);
}

void rfs_landing_cancel(struct rfs_landing *landing)
{
    struct rfs_error error;

    rfs_fail(&error, RFS_REQUEST, ECANCELED, "its landing was given up");
    fail(landing, &error);
}

void rfs_landings_init(struct rfs_landings *landings, struct rfs_client *client,
                       struct rfs_workqueue *workqueue, unsigned thread_count)
{
    *landings = (struct rfs_landings){ .workqueue = workqueue,
                                       .thread_count = thread_count,
                                       .schedule.fire = schedule };
    rfs_ranges_init(&landings->ranges, client, workqueue);
    rfs_list_init(&landings->unfinished);
}

void rfs_landings_finish(struct rfs_landings *landings)
{
    assert(rfs_list_empty(&landings->unfinished) && landings->segment_bytes == 0);
    rfs_timer_stop(&landings->schedule);
    rfs_ranges_finish(&landings->ranges);
}
