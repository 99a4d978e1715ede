#include "transport/client/pacer.h"

#include <assert.h>

/* Where answers are slow, because the machines or the network are loaded, places last longer. */
#define ANSWERS_A_PLACE 4
#define LONGEST_PLACE_US (2 * RFS_SECOND)

static void plan_admission(struct rfs_pacer *pacer)
{
    if (rfs_list_empty(&pacer->first_attempts) && rfs_list_empty(&pacer->retries))
        rfs_timer_stop(&pacer->admit);
    else
        rfs_timer_soon(pacer->loop, &pacer->admit);
}

static void end_place(struct rfs_pacer_place *place)
{
    if (!place->held)
        return;
    place->held = false;
    place->pacer->held--;
    place->pacer->held_for_retries -= place->is_retry;
    rfs_timer_stop(&place->expiry);
    if (place->wanted_again)
        rfs_pacer_wait(place->pacer, place, true);
    plan_admission(place->pacer);
}

void rfs_pacer_cancel(struct rfs_pacer_place *place)
{
    place->wanted_again = false;
    rfs_list_remove(&place->in_queue);
    if (place->pacer)
        plan_admission(place->pacer);
}

void rfs_pacer_leave(struct rfs_pacer_place *place)
{
    rfs_pacer_cancel(place);
    end_place(place);
}

void rfs_pacer_note_refusal(struct rfs_pacer_place *place)
{
    if (!place->is_retry)
        end_place(place);
    else if (place->held)
        rfs_timer_advance(place->pacer->loop, &place->expiry, place->since_us + RFS_RETRY_PLACE_US);
}

static void expire(struct rfs_timer *timer)
{
    end_place(container_of(timer, struct rfs_pacer_place, expiry));
}

/* Returns NULL if none may begin now. */
static struct rfs_pacer_place *take_next(struct rfs_pacer *pacer)
{
    bool is_retry = rfs_list_empty(&pacer->first_attempts);
    struct rfs_list *queue = is_retry ? &pacer->retries : &pacer->first_attempts;
    size_t in_the_way = is_retry ? pacer->held : pacer->held - pacer->held_for_retries;

    return in_the_way < RFS_PACER_PLACES ? RFS_LIST_POP(queue, struct rfs_pacer_place, in_queue)
                                         : NULL;
}

static void admit(struct rfs_timer *timer)
{
    struct rfs_pacer *pacer = container_of(timer, struct rfs_pacer, admit);
    struct rfs_pacer_place *place;

    while ((place = take_next(pacer))) {
        uint64_t lasts_us =
            rfs_clamp(ANSWERS_A_PLACE * pacer->answer_us,
                      place->is_retry ? RFS_RETRY_PLACE_US : RFS_FIRST_PLACE_US, LONGEST_PLACE_US);

        pacer->held++;
        pacer->held_for_retries += place->is_retry;
        place->held = true;
        place->since_us = rfs_now_us();
        rfs_timer_start(pacer->loop, &place->expiry, place->since_us + lasts_us);
        place->admitted(place);
    }
}

void rfs_pacer_wait(struct rfs_pacer *pacer, struct rfs_pacer_place *place, bool is_retry)
{
    assert(rfs_loop_is_current(pacer->loop) && !rfs_list_linked(&place->in_queue));
    place->wanted_again = place->held;
    if (place->held)
        return;
    place->pacer = pacer;
    place->is_retry = is_retry;
    place->expiry.fire = expire;
    rfs_list_append(is_retry ? &pacer->retries : &pacer->first_attempts, &place->in_queue);
    rfs_timer_soon(pacer->loop, &pacer->admit);
}

void rfs_pacer_init(struct rfs_pacer *pacer, struct rfs_loop *loop)
{
    *pacer = (struct rfs_pacer){ .loop = loop, .admit.fire = admit };
    rfs_list_init(&pacer->first_attempts);
    rfs_list_init(&pacer->retries);
}
