#include "transport/provider/fault.h"

#include <assert.h>
#include <errno.h>

#define REGISTERING_RETRY_US (2 * RFS_MILLISECOND)

bool rfs_faulty_triggers(struct rfs_faulty_link *faulty, enum rfs_fault_kind kind)
{
    struct rfs_fault *fault = &faulty->faults[kind];

    if (!(faulty->armed >> kind & 1))
        return false;
    if (fault->count != RFS_UNTIL_CLEARED && --fault->count == 0)
        faulty->armed &= ~(1U << kind);
    return true;
}

static void connected(void *owner, uint32_t domain)
{
    struct rfs_faulty_link *faulty = owner;

    assert(faulty->phase == RFS_FAULTY_CONNECTING);
    faulty->phase = RFS_FAULTY_UP;
    faulty->events->connected(faulty->owner, domain);
}

static void broken(void *owner, const struct rfs_error *cause)
{
    struct rfs_faulty_link *faulty = owner;

    faulty->events->broken(faulty->owner, cause);
}

static void completed(void *owner, struct rfs_wr *wr)
{
    struct rfs_faulty_link *faulty = owner;

    if (wr->landed_next)
        wr->landed = wr->landed_next;
    if (wr->status == RFS_SUCCESS)
        wr->status = wr->forced_status;
    faulty->events->completed(faulty->owner, wr);
}

static void flush(struct rfs_faulty_link *faulty, struct rfs_wr *wr)
{
    wr->status = RFS_WR_FLUSH_ERR;
    completed(faulty, wr);
}

static void closed(void *owner)
{
    struct rfs_faulty_link *faulty = owner;
    struct rfs_wr *wr;

    assert(faulty->phase == RFS_FAULTY_CLOSING);
    while ((wr = RFS_LIST_POP(&faulty->held, struct rfs_wr, in_link)))
        flush(faulty, wr);
    faulty->link = NULL;
    faulty->phase = RFS_FAULTY_IDLE;
    faulty->events->closed(faulty->owner);
}

static void dropped_connect_closed(struct rfs_timer *timer)
{
    closed(container_of(timer, struct rfs_faulty_link, closed));
}

static void hold(struct rfs_faulty_link *faulty, struct rfs_wr *wr, uint64_t until_us)
{
    wr->held_until_us = until_us;
    rfs_list_append(&faulty->held, &wr->in_link);
    rfs_timer_advance(faulty->provider->loop, &faulty->release, until_us);
}

/* A READ that has taken a fault is held while its memory is being registered, or the fault would be
 * lost. */
static int post_or_hold(struct rfs_faulty_link *faulty, struct rfs_wr *wr)
{
    int result = faulty->provider->operations->post(faulty->link, wr);

    if (result != -EINPROGRESS)
        return result;
    hold(faulty, wr, rfs_now_us() + REGISTERING_RETRY_US);
    return 0;
}

static void release_due_reads(struct rfs_timer *timer)
{
    struct rfs_faulty_link *faulty = container_of(timer, struct rfs_faulty_link, release);
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&faulty->held, wr, struct rfs_wr, in_link) {
        if (faulty->phase != RFS_FAULTY_UP)
            return;
        if (wr->held_until_us > now) {
            rfs_timer_advance(faulty->provider->loop, timer, wr->held_until_us);
            continue;
        }
        rfs_list_remove(&wr->in_link);
        if (post_or_hold(faulty, wr))
            flush(faulty, wr);
    }
}

void rfs_faulty_init(struct rfs_faulty_link *faulty, struct rfs_provider *provider,
                     const struct rfs_link_events *events, void *owner)
{
    *faulty = (struct rfs_faulty_link){ .provider = provider, .events = events, .owner = owner };
    faulty->release.fire = release_due_reads;
    faulty->closed.fire = dropped_connect_closed;
    rfs_list_init(&faulty->held);
}

int rfs_faulty_connect(struct rfs_faulty_link *faulty, const struct rfs_rail *rail,
                       const struct rfs_ticket *ticket, struct rfs_error *error)
{
    static const struct rfs_link_events events = { connected, broken, completed, closed };
    const struct rfs_connect_params params = { *rail, *ticket, &events, faulty };
    int result = 0;

    assert(faulty->phase == RFS_FAULTY_IDLE && !faulty->link);
    if (!rfs_faulty_triggers(faulty, RFS_FAULT_UNREACHABLE))
        result =
            faulty->provider->operations->connect(faulty->provider, &params, &faulty->link, error);
    if (result == 0)
        faulty->phase = RFS_FAULTY_CONNECTING;
    return result;
}

static void land_corrupted(struct rfs_wr *wr)
{
    ((uint8_t *)wr->local)[wr->length / 2] ^= 0x40;
    wr->landed_next(wr);
}

/* A delay holds the READ back before it is posted, so that it meets the server's memory as it
 * is by then, as on a slow path. */
static int post_with_faults(struct rfs_faulty_link *faulty, struct rfs_wr *wr)
{
    if (rfs_faulty_triggers(faulty, RFS_FAULT_POST_ERROR))
        return -faulty->faults[RFS_FAULT_POST_ERROR].post_errno;
    if (rfs_faulty_triggers(faulty, RFS_FAULT_COMPLETION))
        wr->forced_status = faulty->faults[RFS_FAULT_COMPLETION].status;
    else if (rfs_faulty_triggers(faulty, RFS_FAULT_CORRUPT))
        wr->landed_next = wr->landed;
    if (wr->landed_next)
        wr->landed = land_corrupted;

    if (rfs_faulty_triggers(faulty, RFS_FAULT_STALL))
        hold(faulty, wr, RFS_NEVER);
    else if (rfs_faulty_triggers(faulty, RFS_FAULT_DELAY))
        hold(faulty, wr, rfs_now_us() + faulty->faults[RFS_FAULT_DELAY].delay_us);
    else
        return post_or_hold(faulty, wr);
    return 0;
}

int rfs_faulty_post(struct rfs_faulty_link *faulty, struct rfs_wr *wr)
{
    assert(faulty->phase == RFS_FAULTY_UP);
    wr->forced_status = RFS_SUCCESS;
    wr->landed_next = NULL;
    if (faulty->armed)
        return post_with_faults(faulty, wr);
    return faulty->provider->operations->post(faulty->link, wr);
}

void rfs_faulty_disconnect(struct rfs_faulty_link *faulty)
{
    assert(faulty->phase == RFS_FAULTY_CONNECTING || faulty->phase == RFS_FAULTY_UP);
    faulty->phase = RFS_FAULTY_CLOSING;
    rfs_timer_stop(&faulty->release);
    if (faulty->link)
        faulty->provider->operations->disconnect(faulty->link);
    else
        rfs_timer_soon(faulty->provider->loop, &faulty->closed);
}

static void clear(struct rfs_faulty_link *faulty)
{
    faulty->armed = 0;
    if (faulty->phase != RFS_FAULTY_UP)
        return;
    RFS_LIST_EACH (&faulty->held, wr, struct rfs_wr, in_link)
        wr->held_until_us = 0;
    rfs_timer_soon(faulty->provider->loop, &faulty->release);
}

static void disrupt(struct rfs_faulty_link *faulty)
{
    if (faulty->link && faulty->phase != RFS_FAULTY_CLOSING)
        faulty->provider->operations->disrupt(faulty->link);
}

void rfs_faulty_inject(struct rfs_faulty_link *faulty, const struct rfs_fault *fault, bool idle)
{
    struct rfs_wr synthesized = { .status = fault->status };

    if (fault->kind == RFS_FAULT_CLEAR) {
        clear(faulty);
        return;
    }
    if (fault->kind == RFS_FAULT_QP_ERROR || fault->kind == RFS_FAULT_UNREACHABLE)
        disrupt(faulty);
    if (fault->kind == RFS_FAULT_QP_ERROR)
        return;
    faulty->faults[fault->kind] = *fault;
    faulty->armed |= 1U << fault->kind;
    if (fault->synthesize && idle && faulty->phase == RFS_FAULTY_UP &&
        rfs_faulty_triggers(faulty, fault->kind))
        faulty->events->completed(faulty->owner, &synthesized);
}

json_t *rfs_faulty_stats(const struct rfs_faulty_link *faulty)
{
    json_t *names = json_array();

    for (size_t kind = 0; kind < RFS_FAULT_KIND_COUNT; kind++) {
        if (faulty->armed >> kind & 1)
            json_array_append_new(names, json_string(rfs_fault_names[kind]));
    }
    return names;
}
