#include "transport/client/dialer.h"

#include "transport/multipath/health.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

/* A server nearby answers within this time, so it usually gets a single connection. */
#define NEXT_ADDRESS_AFTER_US (50 * RFS_MILLISECOND)
#define QUICK_ROUNDS 60

static void detach(struct rfs_dial *dial)
{
    rfs_timer_stop(&dial->timer);
    rfs_list_remove(&dial->in_dialer);
}

static void destroy(struct rfs_dial *dial)
{
    detach(dial);
    rfs_channel_close(&dial->channel);
    free(dial);
}

static void challenged(struct rfs_channel *channel)
{
    struct rfs_dial *dial = container_of(channel, struct rfs_dial, channel);

    detach(dial);
    rfs_dialer_stop(dial->dialer);
    dial->dialer->answered(dial);
}

static void ended(struct rfs_channel *channel, const struct rfs_error *cause)
{
    struct rfs_dial *dial = container_of(channel, struct rfs_dial, channel);
    struct rfs_dialer *dialer = dial->dialer;

    dialer->failed(dialer, cause);
    destroy(dial);
    if (rfs_dialer_has_failed(dialer))
        rfs_pacer_note_refusal(&dialer->place);
}

static void overdue(struct rfs_timer *timer)
{
    struct rfs_dial *dial = container_of(timer, struct rfs_dial, timer);
    struct rfs_error cause;

    rfs_fail(&cause, RFS_NETWORK, ETIMEDOUT, "control connection: no answer");
    dial->dialer->failed(dial->dialer, &cause);
    if (rfs_now_us() - dial->started_us < RFS_LONGEST_DIAL_US)
        rfs_timer_start(dial->dialer->loop, timer, dial->started_us + RFS_LONGEST_DIAL_US);
    else
        destroy(dial);
}

static int start_dial(struct rfs_dialer *dialer, const union rfs_address *address)
{
    struct rfs_dial *dial = malloc(sizeof(*dial));
    int result;

    if (!dial)
        return -ENOMEM;
    *dial = (struct rfs_dial){
        .channel = { .challenged = challenged, .ended = ended, .abilities = dialer->abilities },
        .dialer = dialer,
        .address = *address,
        .started_us = rfs_now_us(),
        .timer.fire = overdue,
    };
    result = rfs_socket_connect(address, dialer->tos);
    if (result >= 0)
        result = rfs_channel_connect(&dial->channel, dialer->loop, result, dialer->keyring);
    if (result) {
        free(dial);
        return result;
    }
    rfs_list_append(&dialer->dials, &dial->in_dialer);
    rfs_timer_start(dialer->loop, &dial->timer,
                    dial->started_us + rfs_min(dialer->overdue_after_us, RFS_LONGEST_DIAL_US));
    return 0;
}

/* An address has at most two attempts: its oldest, and one that each new attempt replaces. */
static void try_address(struct rfs_dialer *dialer, const union rfs_address *address)
{
    struct rfs_dial *newest = NULL;
    size_t count = 0;
    struct rfs_error cause;
    int code;

    RFS_LIST_EACH (&dialer->dials, dial, struct rfs_dial, in_dialer) {
        if (rfs_address_equal(&dial->address, address)) {
            newest = dial;
            count++;
        }
    }
    if (newest && rfs_now_us() - newest->started_us < dialer->overdue_after_us / 3)
        return;
    if (count > 1)
        destroy(newest);
    code = -start_dial(dialer, address);
    if (code) {
        bool ours = code == EMFILE || code == ENFILE || code == ENOMEM;

        rfs_fail_errno(&cause, ours ? RFS_RESOURCE : RFS_NETWORK, code, "control connection");
        dialer->failed(dialer, &cause);
    }
}

static void take_turn(struct rfs_dialer *dialer)
{
    try_address(dialer, &dialer->addresses[dialer->turn++]);
    if (dialer->turn < dialer->address_count) {
        rfs_timer_start(dialer->loop, &dialer->timer, rfs_now_us() + NEXT_ADDRESS_AFTER_US);
        return;
    }
    /* An address without a route fails before it has a dial. */
    if (rfs_list_empty(&dialer->dials))
        rfs_pacer_note_refusal(&dialer->place);
    dialer->rounds++;
    rfs_dialer_start(dialer);
}

static void admitted(struct rfs_pacer_place *place)
{
    struct rfs_dialer *dialer = container_of(place, struct rfs_dialer, place);

    if (!place->is_retry)
        dialer->admitted(dialer);
    take_turn(dialer);
}

static void timer_fired(struct rfs_timer *timer)
{
    struct rfs_dialer *dialer = container_of(timer, struct rfs_dialer, timer);

    if (dialer->turn || !dialer->pacer)
        take_turn(dialer);
    else
        rfs_pacer_wait(dialer->pacer, &dialer->place, dialer->rounds > 0);
}

void rfs_dialer_init(struct rfs_dialer *dialer)
{
    rfs_list_init(&dialer->dials);
    dialer->timer.fire = timer_fired;
    dialer->place.admitted = admitted;
    dialer->random = rfs_now_us() ^ (uintptr_t)dialer;
}

void rfs_dialer_start(struct rfs_dialer *dialer)
{
    assert(dialer->address_count > 0);
    dialer->turn = 0;
    rfs_timer_start(dialer->loop, &dialer->timer,
                    rfs_now_us() + rfs_backoff_us(dialer->rounds, QUICK_ROUNDS, &dialer->random));
}

void rfs_dialer_stop(struct rfs_dialer *dialer)
{
    rfs_timer_stop(&dialer->timer);
    rfs_pacer_cancel(&dialer->place);
    RFS_LIST_EACH (&dialer->dials, dial, struct rfs_dial, in_dialer)
        destroy(dial);
}
