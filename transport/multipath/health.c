#include "transport/multipath/health.h"

#include "common/clock.h"

#define FIRST_PAUSE_US (20 * RFS_MILLISECOND)
#define MAX_QUICK_PAUSE_US (700 * RFS_MILLISECOND)
#define SLOW_PAUSE_US (3 * RFS_SECOND)
#define QUICK_CONNECTS 8
/* After this many good READs, or this long up, a link's next fault restarts the backoff from its
 * shortest pause. */
#define PROOF_READS 8
#define PROOF_UPTIME_US (5 * RFS_SECOND)

static const struct edge {
    bool taken;
    enum rfs_phase next;
    enum rfs_health_action action;
    bool is_fault;
} edges[RFS_PHASE_COUNT][RFS_HEALTH_EVENT_COUNT] = {
    [RFS_RESTING][RFS_HEALTH_DUE] = { true, RFS_CONNECTING, RFS_DO_CONNECT, false },
    [RFS_CONNECTING][RFS_HEALTH_CONNECTED] = { true, RFS_UP, RFS_DO_NOTHING, false },
    [RFS_CONNECTING][RFS_HEALTH_DUE] = { true, RFS_CLOSING, RFS_DO_DISCONNECT, true },
    [RFS_CONNECTING][RFS_HEALTH_FAULT] = { true, RFS_CLOSING, RFS_DO_DISCONNECT, true },
    [RFS_CONNECTING][RFS_HEALTH_RETIRE] = { true, RFS_CLOSING, RFS_DO_DISCONNECT, false },
    [RFS_UP][RFS_HEALTH_FAULT] = { true, RFS_CLOSING, RFS_DO_DISCONNECT, true },
    [RFS_UP][RFS_HEALTH_RETIRE] = { true, RFS_CLOSING, RFS_DO_DISCONNECT, false },
    /* While a link closes, other events may still arrive late, and are ignored. */
    [RFS_CLOSING][RFS_HEALTH_CLOSED] = { true, RFS_RESTING, RFS_DO_NOTHING, false },
};

uint64_t rfs_backoff_us(unsigned attempts, unsigned attempt_limit, uint64_t *random)
{
    uint64_t pause = rfs_min(FIRST_PAUSE_US << rfs_min(attempts, 16) >> 1, MAX_QUICK_PAUSE_US);

    if (attempts == 0)
        return 0;
    if (attempts > attempt_limit)
        pause = SLOW_PAUSE_US;
    return pause / 2 + rfs_random(random) % (pause / 2);
}

static uint64_t connect_timeout_us(unsigned attempts)
{
    return attempts < QUICK_CONNECTS ? RFS_SECOND : 3 * RFS_SECOND;
}

void rfs_health_init(struct rfs_health *health, unsigned attempt_limit, uint64_t seed)
{
    *health =
        (struct rfs_health){ .attempt_limit = attempt_limit, .random = seed, .fresh_start = true };
}

bool rfs_health_is_proven(const struct rfs_health *health, uint64_t now_us)
{
    return health->phase == RFS_UP && (health->attempts == 0 || health->good_reads >= PROOF_READS ||
                                       now_us - health->up_since_us >= PROOF_UPTIME_US);
}

static void count_fault(struct rfs_health *health, uint64_t now_us)
{
    bool was_up = health->phase == RFS_UP;

    if (rfs_health_is_proven(health, now_us))
        health->attempts = 0;
    health->attempts++;
    health->after_fault = true;
    health->fresh_start = was_up && health->attempts == 1;
    health->due_us =
        now_us + rfs_backoff_us(health->attempts, health->attempt_limit, &health->random);
}

enum rfs_health_action rfs_health_step(struct rfs_health *health, enum rfs_health_event event,
                                       uint64_t now_us)
{
    const struct edge *edge = &edges[health->phase][event];

    if (!edge->taken)
        return RFS_DO_NOTHING;
    if (edge->is_fault)
        count_fault(health, now_us);
    if (event == RFS_HEALTH_RETIRE)
        rfs_health_skip_backoff(health);
    if (edge->next == RFS_CONNECTING)
        health->due_us = now_us + connect_timeout_us(health->attempts);
    if (edge->next == RFS_UP) {
        health->up_since_us = now_us;
        health->good_reads = 0;
        health->after_fault = false;
    }
    health->draining = health->phase == RFS_UP;
    health->phase = edge->next;
    health->since_us = now_us;
    return edge->action;
}

void rfs_health_skip_backoff(struct rfs_health *health)
{
    health->fresh_start = true;
    health->due_us = 0;
}

bool rfs_health_expected_up(const struct rfs_health *health)
{
    return health->phase != RFS_UP && health->fresh_start;
}

bool rfs_health_failed(const struct rfs_health *health)
{
    return health->phase != RFS_UP && health->attempts > health->attempt_limit;
}

const char *rfs_health_name(const struct rfs_health *health)
{
    if (health->phase == RFS_UP)
        return "ok";
    if (health->draining)
        return "draining";
    if (rfs_health_failed(health))
        return "failed";
    return health->after_fault ? "recovering" : "connecting";
}
