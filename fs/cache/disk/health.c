#include "fs/cache/disk/health.h"

#include "common/error.h"
#include "common/log.h"

#include <assert.h>

#define QUICK_PROBE_US (150 * RFS_MILLISECOND)
#define PROBE_EVERY_US (250 * RFS_MILLISECOND)
/* A disk that stalls again and again is logged this often. Stats count every stall. */
#define LOG_EVERY_US (60 * RFS_SECOND)

enum { CHECKS_PER_LIMIT = 8, BUSY_DISK_FACTOR = 5 };

/* A change may have to sync, and no reader waits for it. */
static const uint64_t limits_us[RFS_DISK_CALL_KINDS] = {
    [RFS_DISK_READ] = 400 * RFS_MILLISECOND,
    [RFS_DISK_CHANGE] = 2 * RFS_SECOND,
};

static void check_soon(struct rfs_disk_health *health, enum rfs_disk_call_kind kind)
{
    rfs_timer_advance(health->loop, &health->timer,
                      rfs_now_us() + limits_us[kind] / CHECKS_PER_LIMIT);
}

void rfs_disk_call_begin(struct rfs_disk_health *health, struct rfs_disk_call *call)
{
    call->started_us = health->clocks_us[call->kind];
    rfs_list_append(&health->calls[call->kind], &call->in_health);
    check_soon(health, call->kind);
}

void rfs_disk_call_end(struct rfs_disk_health *health, struct rfs_disk_call *call)
{
    rfs_list_remove(&call->in_health);
    health->ended_us[call->kind] = health->clocks_us[call->kind];
}

static const struct rfs_disk_call *oldest_call(struct rfs_disk_health *health,
                                               enum rfs_disk_call_kind kind)
{
    return RFS_LIST_FIRST(&health->calls[kind], struct rfs_disk_call, in_health);
}

/* A check that comes late counts for no more than one that comes in time. */
static void advance_clocks(struct rfs_disk_health *health)
{
    uint64_t elapsed_us = rfs_now_us() - health->checked_us;

    health->checked_us += elapsed_us;
    for (enum rfs_disk_call_kind kind = 0; kind < RFS_DISK_CALL_KINDS; kind++) {
        const struct rfs_disk_call *oldest = oldest_call(health, kind);

        if (oldest && (!oldest->work || rfs_work_is_blocked(oldest->work)))
            health->clocks_us[kind] += rfs_min(elapsed_us, limits_us[kind] / CHECKS_PER_LIMIT);
    }
}

/* A disk that keeps finishing other calls may only have a long queue, and gets more time. */
static const struct rfs_disk_call *overdue_call(struct rfs_disk_health *health,
                                                enum rfs_disk_call_kind kind)
{
    const struct rfs_disk_call *oldest = oldest_call(health, kind);
    uint64_t now = health->clocks_us[kind];
    uint64_t limit_us = limits_us[kind];

    if (now - health->ended_us[kind] < limit_us / 2)
        limit_us *= BUSY_DISK_FACTOR;
    return oldest && now - oldest->started_us >= limit_us ? oldest : NULL;
}

static void set_stalled(struct rfs_disk_health *health, enum rfs_disk_call_kind kind, bool stalled)
{
    struct rfs_error error;

    health->stalls += stalled && !rfs_disk_is_stalled(health);
    health->stalled[kind] = stalled;
    if (stalled && !health->announced && rfs_now_us() >= health->quiet_until_us) {
        health->announced = true;
        health->quiet_until_us = rfs_now_us() + LOG_EVERY_US;
        rfs_fail(&error, RFS_IO, ETIMEDOUT,
                 "the disk of cache_dir %s hangs or crawls, and is passed over until it recovers",
                 health->path);
        error.recoverable = true;
        rfs_error_report(&error);
    } else if (health->announced && !rfs_disk_is_stalled(health)) {
        health->announced = false;
        rfs_log("the disk of cache_dir %s has recovered", health->path);
    }
}

static void run_probe(struct rfs_work *work)
{
    struct rfs_disk_call *probe = &container_of(work, struct rfs_disk_health, probe_work)->probe;

    if (rfs_cache_files_open(&probe->files, RFS_CACHE_FILES_READ) == 0)
        rfs_cache_files_try_read(&probe->files, probe->extent, probe->blocks);
    rfs_cache_files_close(&probe->files);
}

/* A quick error counts too, since it holds up no reader. */
static void probe_done(struct rfs_work *work)
{
    struct rfs_disk_health *health = container_of(work, struct rfs_disk_health, probe_work);

    rfs_disk_call_end(health, &health->probe);
    health->probe_due_us = rfs_now_us() + PROBE_EVERY_US;
    if (health->clocks_us[RFS_DISK_READ] - health->probe.started_us < QUICK_PROBE_US)
        set_stalled(health, RFS_DISK_READ, false);
}

static void check_reads(struct rfs_disk_health *health)
{
    const struct rfs_disk_call *slow = overdue_call(health, RFS_DISK_READ);

    if (slow && !health->stalled[RFS_DISK_READ])
        health->probe = (struct rfs_disk_call){ .kind = RFS_DISK_READ,
                                                .work = &health->probe_work,
                                                .files = slow->files,
                                                .extent = slow->extent,
                                                .blocks = slow->blocks };
    if (slow) {
        set_stalled(health, RFS_DISK_READ, true);
    } else if (health->stalled[RFS_DISK_READ] && health->threads &&
               !rfs_list_linked(&health->probe.in_health) && rfs_now_us() >= health->probe_due_us) {
        rfs_disk_call_begin(health, &health->probe);
        rfs_workqueue_submit(health->threads, &health->probe_work);
    }
}

static void check(struct rfs_timer *timer)
{
    struct rfs_disk_health *health = container_of(timer, struct rfs_disk_health, timer);

    advance_clocks(health);
    check_reads(health);
    set_stalled(health, RFS_DISK_CHANGE, overdue_call(health, RFS_DISK_CHANGE) != NULL);
    for (enum rfs_disk_call_kind kind = 0; kind < RFS_DISK_CALL_KINDS; kind++) {
        if (health->stalled[kind] || !rfs_list_empty(&health->calls[kind]))
            check_soon(health, kind);
    }
}

void rfs_disk_health_init(struct rfs_disk_health *health, struct rfs_loop *loop, const char *path,
                          struct rfs_workqueue *threads)
{
    *health = (struct rfs_disk_health){ .loop = loop,
                                        .path = path,
                                        .threads = threads,
                                        .timer.fire = check,
                                        .probe_work = { .run = run_probe, .done = probe_done } };
    for (size_t i = 0; i < RFS_DISK_CALL_KINDS; i++)
        rfs_list_init(&health->calls[i]);
}

void rfs_disk_health_finish(struct rfs_disk_health *health)
{
    assert(rfs_list_empty(&health->calls[RFS_DISK_READ]) &&
           rfs_list_empty(&health->calls[RFS_DISK_CHANGE]));
    rfs_timer_stop(&health->timer);
}
