#include "fs/mount/supervisor/standby.h"

#include "common/log.h"
#include "common/units.h"

#include <errno.h>
#include <limits.h>

#define ROUND_EVERY_US (50 * RFS_MILLISECOND)
/* A restart gets this long, however short the timeout. */
#define LEAST_PATIENCE_US (5 * RFS_SECOND)

static int take_requests(struct rfs_inbox *inbox)
{
    struct rfs_slot *slot;
    int result = 0;

    for (size_t i = 0; i < RFS_INBOX_SLOTS && !(result = rfs_inbox_receive(inbox, &slot)); i++) {
        rfs_inbox_keep_forgets(inbox);
        rfs_inbox_clear_landing(inbox);
    }
    return result;
}

/* Nobody waits for these, and the next worker needs them to free what they name. */
static bool can_wait(const struct fuse_in_header *header)
{
    return rfs_is_forget(header) || header->opcode == FUSE_RELEASE ||
           header->opcode == FUSE_RELEASEDIR;
}

/* As in any outage, df does not hang. */
static void answer_statfs(struct rfs_inbox *inbox, struct rfs_slot *slot)
{
    struct fuse_statfs_out body = {
        .st = { .blocks = 1, .bsize = 4096, .frsize = 4096, .namelen = NAME_MAX }
    };

    rfs_inbox_answer(inbox, slot, 0, &body, sizeof(body));
}

/* The wait counts from the worker's end at the latest, since the kernel repeats a failed read. */
static bool has_timed_out(const struct rfs_caretaker *caretaker, const struct rfs_slot *slot)
{
    return rfs_now_us() - rfs_min(slot->arrived_us, caretaker->since_us) >=
           rfs_max(caretaker->timeout_us, LEAST_PATIENCE_US);
}

static void time_out(struct rfs_caretaker *caretaker, struct rfs_slot *slot)
{
    if (!caretaker->complained)
        rfs_log("requests fail: no worker has served them for %s (the 'timeout' option)",
                rfs_time_text(rfs_max(caretaker->timeout_us, LEAST_PATIENCE_US)).text);
    caretaker->complained = true;
    rfs_inbox_answer(caretaker->inbox, slot, EIO, NULL, 0);
}

/* Unanswered releases count against the kernel's limit on background requests, at which it would
 * hold reads back where they cannot time out. */
static void put_off(struct rfs_caretaker *caretaker, struct rfs_slot *slot)
{
    if (!rfs_is_forget(&slot->header) && has_timed_out(caretaker, slot))
        rfs_inbox_acknowledge(caretaker->inbox, slot);
}

static void review(struct rfs_caretaker *caretaker)
{
    struct rfs_inbox *inbox = caretaker->inbox;
    uint32_t last_caller = 0;
    bool killed = false;

    for (struct rfs_slot *slot = NULL; (slot = rfs_inbox_next(inbox, slot));) {
        if (can_wait(&slot->header)) {
            put_off(caretaker, slot);
            continue;
        }
        if (slot->header.pid != last_caller)
            killed = rfs_inbox_caller_killed(inbox, (pid_t)slot->header.pid);
        last_caller = slot->header.pid;
        if (killed)
            rfs_inbox_answer(inbox, slot, EINTR, NULL, 0);
        else if (slot->header.opcode == FUSE_STATFS)
            answer_statfs(inbox, slot);
        else if (has_timed_out(caretaker, slot))
            time_out(caretaker, slot);
    }
}

static void make_round(struct rfs_timer *timer)
{
    struct rfs_caretaker *caretaker = RFS_OWNER(timer, struct rfs_caretaker, round);

    if (!caretaker->recovered)
        rfs_inbox_recover(caretaker->inbox);
    caretaker->recovered = true;
    if (take_requests(caretaker->inbox) == -ENODEV) {
        caretaker->unmounted(caretaker);
        return;
    }
    review(caretaker);
    rfs_timer_start(caretaker->loop, timer, rfs_now_us() + ROUND_EVERY_US);
}

void rfs_caretaker_start(struct rfs_caretaker *caretaker)
{
    if (caretaker->since_us)
        return;
    caretaker->since_us = rfs_now_us();
    caretaker->recovered = false;
    caretaker->complained = false;
    caretaker->round.fire = make_round;
    rfs_timer_start(caretaker->loop, &caretaker->round, caretaker->since_us + ROUND_EVERY_US);
}

void rfs_caretaker_stop(struct rfs_caretaker *caretaker)
{
    caretaker->since_us = 0;
    rfs_timer_stop(&caretaker->round);
}
