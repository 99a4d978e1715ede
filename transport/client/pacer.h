/* Paces the dialing of a client that has many servers: a few of them are dialed at a time.
 *
 * A place is held until its server has answered or refused, so the pace follows that of the
 * servers. A silent server loses its place after a while. A retry that is refused keeps its place
 * for RFS_RETRY_PLACE_US, which bounds the retries of all servers together. A first attempt waits
 * for no retry, so servers that are down do not delay the reconnecting of one that is up.
 *
 * Threads:  the loop's thread only. No callback runs inside a call.
 * Lifetime: leave every place before freeing it. A pacer without places needs no cleanup.
 */
#ifndef RFS_TRANSPORT_CLIENT_PACER_H
#define RFS_TRANSPORT_CLIENT_PACER_H

#include "common/event/loop.h"

#define RFS_PACER_PLACES 4
/* The least time for which a first attempt, and a retry, may hold a place. */
#define RFS_FIRST_PLACE_US (100 * RFS_MILLISECOND)
#define RFS_RETRY_PLACE_US (250 * RFS_MILLISECOND)

struct rfs_pacer {
    struct rfs_loop *loop;
    struct rfs_list first_attempts;
    struct rfs_list retries;
    size_t held;
    size_t held_for_retries;
    uint64_t answer_us; /* set by the users: from the latest dial that worked to its session */
    struct rfs_timer admit;
};

/* It starts zeroed but for `admitted`. */
struct rfs_pacer_place {
    void (*admitted)(struct rfs_pacer_place *place);

    /* Private to the pacer. */
    struct rfs_pacer *pacer; /* NULL until it is first waited for */
    struct rfs_list in_queue;
    bool is_retry;
    bool held;
    uint64_t since_us;
    bool wanted_again;
    struct rfs_timer expiry;
};

void rfs_pacer_init(struct rfs_pacer *pacer, struct rfs_loop *loop);
/* Waits for a place: at once, or if this one is still held, from when it ends. */
void rfs_pacer_wait(struct rfs_pacer *pacer, struct rfs_pacer_place *place, bool is_retry);
/* Stops waiting, and keeps a place that is held. */
void rfs_pacer_cancel(struct rfs_pacer_place *place);
/* Stops waiting, and gives up a place that is held. */
void rfs_pacer_leave(struct rfs_pacer_place *place);
/* Ends a place that is held: a first attempt's at once, and a retry's after its least time. */
void rfs_pacer_note_refusal(struct rfs_pacer_place *place);

static inline bool rfs_pacer_awaits_first_attempt(const struct rfs_pacer_place *place)
{
    return rfs_list_linked(&place->in_queue) && !place->is_retry;
}

#endif
