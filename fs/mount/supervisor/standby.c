#include "fs/mount/supervisor/standby.h"

#include "common/log.h"
#include "common/units.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#define POLL_INTERVAL_US (50 * RFS_MILLISECOND)
/* A restart gets this long, however short the timeout. */
#define MIN_TIMEOUT_US (5 * RFS_SECOND)

static uint64_t timeout_of(const struct rfs_standby *standby)
{
    return rfs_max(standby->timeout_us, MIN_TIMEOUT_US);
}

static int receive_requests(struct rfs_inflight *inflight)
{
    struct rfs_inflight_entry *entry;
    int result = 0;

    for (size_t i = 0;
         i < RFS_INFLIGHT_ENTRIES && !(result = rfs_inflight_receive(inflight, &entry)); i++) {
        rfs_inflight_keep_forgets(inflight);
        rfs_inflight_clear_rx_buffer(inflight);
    }
    return result;
}

/* Nobody waits for these, and the next worker needs them to free what they name. */
static bool can_wait(const struct fuse_in_header *header)
{
    return rfs_is_forget(header) || header->opcode == FUSE_RELEASE ||
           header->opcode == FUSE_RELEASEDIR;
}

/* STATFS is answered at once, so that df does not hang, as in any outage. */
static void answer_statfs(struct rfs_inflight *inflight, struct rfs_inflight_entry *entry)
{
    struct fuse_statfs_out body = {
        .st = { .blocks = 1, .bsize = 4096, .frsize = 4096, .namelen = NAME_MAX }
    };

    rfs_inflight_answer(inflight, entry, 0, &body, sizeof(body));
}

/* The wait counts from the worker's end at the latest, since the kernel repeats a failed read. */
static bool has_timed_out(const struct rfs_standby *standby, const struct rfs_inflight_entry *entry)
{
    return rfs_now_us() - rfs_min(entry->arrived_us, standby->since_us) >= timeout_of(standby);
}

static void log_timeout(struct rfs_standby *standby)
{
    if (!standby->logged_timeout)
        rfs_log("requests fail: no worker has served them for %s (the 'timeout' option)",
                rfs_time_text(timeout_of(standby)).text);
    standby->logged_timeout = true;
}

static void time_out(struct rfs_standby *standby, struct rfs_inflight_entry *entry)
{
    log_timeout(standby);
    rfs_inflight_answer(standby->inflight, entry, EIO, NULL, 0);
}

/* Unanswered releases count against the kernel's limit on background requests, at which it would
 * hold reads back where they cannot time out. */
static void defer(struct rfs_standby *standby, struct rfs_inflight_entry *entry)
{
    if (!rfs_is_forget(&entry->header) && has_timed_out(standby, entry))
        rfs_inflight_acknowledge(standby->inflight, entry);
}

static void answer_what_cannot_wait(struct rfs_standby *standby)
{
    struct rfs_inflight *inflight = standby->inflight;
    uint64_t now_us = rfs_now_us();

    for (struct rfs_inflight_entry *entry = NULL; (entry = rfs_inflight_next(inflight, entry));) {
        if (can_wait(&entry->header)) {
            defer(standby, entry);
            continue;
        }
        if (rfs_callers_is_ending(&standby->callers, inflight, entry, now_us))
            rfs_inflight_answer(inflight, entry, EINTR, NULL, 0);
        else if (entry->header.opcode == FUSE_STATFS)
            answer_statfs(inflight, entry);
        else if (has_timed_out(standby, entry))
            time_out(standby, entry);
    }
}

static void poll_requests(struct rfs_timer *timer)
{
    struct rfs_standby *standby = container_of(timer, struct rfs_standby, poll);

    assert(standby->since_us && standby->inflight->shared);
    if (!standby->recovered)
        rfs_inflight_recover(standby->inflight);
    standby->recovered = true;
    if (receive_requests(standby->inflight) == -ENODEV) {
        standby->unmounted(standby);
        return;
    }
    answer_what_cannot_wait(standby);
    rfs_timer_start(standby->loop, timer, rfs_now_us() + POLL_INTERVAL_US);
}

void rfs_standby_start(struct rfs_standby *standby)
{
    if (standby->since_us)
        return;
    standby->since_us = rfs_now_us();
    standby->recovered = false;
    standby->logged_timeout = false;
    standby->poll.fire = poll_requests;
    rfs_timer_start(standby->loop, &standby->poll, standby->since_us + POLL_INTERVAL_US);
}

void rfs_standby_stop(struct rfs_standby *standby)
{
    standby->since_us = 0;
    standby->logged_timeout = false;
    rfs_timer_stop(&standby->poll);
    rfs_callers_clear(&standby->callers);
}

/* The worker may yet wake, and could not be given a request that was taken from the kernel. So each
 * is read into a table of our own, and answered at once. */
static void fail_unread_requests(struct rfs_standby *standby)
{
    struct rfs_inflight own = { .shared = calloc(1, sizeof(*own.shared)),
                                .device = standby->inflight->device };
    struct rfs_inflight_entry *entry;

    for (size_t i = 0;
         own.shared && i < RFS_INFLIGHT_ENTRIES && rfs_inflight_receive(&own, &entry) == 0; i++) {
        if (entry && entry->header.opcode == FUSE_STATFS)
            answer_statfs(&own, entry);
        else if (entry)
            rfs_inflight_answer(&own, entry, EIO, NULL, 0);
    }
    free(own.shared);
}

void rfs_standby_assist(struct rfs_standby *standby, uint64_t silent_us)
{
    struct rfs_inflight *inflight = standby->inflight;
    bool timed_out = silent_us >= timeout_of(standby);
    uint64_t now_us = rfs_now_us();
    struct rfs_inflight_entry copy;

    for (struct rfs_inflight_entry *entry = NULL; (entry = rfs_inflight_next(inflight, entry));) {
        if (!rfs_inflight_peek(entry, &copy) || can_wait(&copy.header) ||
            copy.arrived_us + POLL_INTERVAL_US > now_us)
            continue;
        if (timed_out)
            rfs_inflight_refuse(inflight, copy.header.unique, EIO);
        else if (rfs_callers_is_ending(&standby->callers, inflight, &copy, now_us))
            rfs_inflight_refuse(inflight, copy.header.unique, EINTR);
    }
    if (timed_out) {
        log_timeout(standby);
        fail_unread_requests(standby);
    } else {
        standby->logged_timeout = false;
    }
}
