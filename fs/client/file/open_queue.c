#include "fs/client/file/open_queue.h"

#define MIN_PAUSE_US (20 * RFS_MILLISECOND)
#define MAX_PAUSE_US (5 * RFS_SECOND)
/* An open that takes longer no longer counts, so that a disk that hangs holds up no other. */
#define COUNTS_FOR_US (2 * RFS_SECOND)

static struct rfs_queued_open *oldest_sent(struct rfs_open_queue *queue)
{
    return RFS_LIST_FIRST(&queue->sent, struct rfs_queued_open, in_queue);
}

static void plan_turn(struct rfs_open_queue *queue)
{
    uint64_t due_us = queue->paused_until_us;

    if (queue->sent_count >= RFS_OPENS_AT_ONCE)
        due_us = rfs_max(due_us, oldest_sent(queue)->sent_us + COUNTS_FOR_US);
    if (rfs_list_empty(&queue->waiting))
        rfs_timer_stop(&queue->timer);
    else
        rfs_timer_advance(queue->loop, &queue->timer, due_us);
}

static void take_turns(struct rfs_timer *timer)
{
    struct rfs_open_queue *queue = container_of(timer, struct rfs_open_queue, timer);
    struct rfs_queued_open *open;

    while ((open = oldest_sent(queue)) && rfs_now_us() - open->sent_us >= COUNTS_FOR_US)
        rfs_open_queue_remove(queue, open);
    while (rfs_open_queue_has_room(queue) &&
           (open = RFS_LIST_POP(&queue->waiting, struct rfs_queued_open, in_queue))) {
        open->state = RFS_OPEN_IDLE;
        queue->send(open);
    }
    rfs_timer_stop(timer);
    plan_turn(queue);
}

void rfs_open_queue_init(struct rfs_open_queue *queue, struct rfs_loop *loop,
                         void (*send)(struct rfs_queued_open *open))
{
    *queue = (struct rfs_open_queue){ .loop = loop, .send = send, .timer.fire = take_turns };
    rfs_list_init(&queue->waiting);
    rfs_list_init(&queue->sent);
}

bool rfs_open_queue_has_room(const struct rfs_open_queue *queue)
{
    return queue->sent_count < RFS_OPENS_AT_ONCE && rfs_now_us() >= queue->paused_until_us;
}

void rfs_open_queue_add(struct rfs_open_queue *queue, struct rfs_queued_open *open)
{
    if (open->state == RFS_OPEN_WAITING)
        return;
    rfs_open_queue_remove(queue, open);
    open->state = RFS_OPEN_WAITING;
    rfs_list_append(&queue->waiting, &open->in_queue);
    plan_turn(queue);
}

void rfs_open_queue_note_sent(struct rfs_open_queue *queue, struct rfs_queued_open *open)
{
    rfs_open_queue_remove(queue, open);
    open->state = RFS_OPEN_SENT;
    open->sent_us = rfs_now_us();
    rfs_list_append(&queue->sent, &open->in_queue);
    queue->sent_count++;
}

void rfs_open_queue_remove(struct rfs_open_queue *queue, struct rfs_queued_open *open)
{
    if (open->state == RFS_OPEN_IDLE)
        return;
    queue->sent_count -= open->state == RFS_OPEN_SENT;
    open->state = RFS_OPEN_IDLE;
    rfs_list_remove(&open->in_queue);
    plan_turn(queue);
}

/* The opens that were sent together are refused together, and count as one refusal. */
void rfs_open_queue_pause(struct rfs_open_queue *queue)
{
    uint64_t now = rfs_now_us();

    if (now < queue->paused_until_us)
        return;
    queue->pause_us = rfs_clamp(2 * queue->pause_us, MIN_PAUSE_US, MAX_PAUSE_US);
    queue->paused_until_us = now + queue->pause_us;
}

void rfs_open_queue_note_success(struct rfs_open_queue *queue)
{
    queue->pause_us = 0;
}
