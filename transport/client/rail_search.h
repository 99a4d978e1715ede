/* Finds the verbs rails to one server: tries a pairing's guesses, each by a connection that is
 * closed at once.
 *
 * A round tries the likeliest guesses first, and soon all others beside them. A guess that fails is
 * not reported as an error. While a port has no rail, further rounds follow at doubling pauses.
 * They end once there is some rail, and begin again when a port changes.
 *
 * Threads:  the loop's thread only. No callback runs inside a call.
 * Lifetime: embedded in its owner. Pause it, and turn the loop until it is idle, before freeing it.
 */
#ifndef RFS_TRANSPORT_CLIENT_RAIL_SEARCH_H
#define RFS_TRANSPORT_CLIENT_RAIL_SEARCH_H

#include "transport/client/pairing.h"
#include "transport/client/session.h"

struct rfs_rail_search;

struct rfs_rail_search_events {
    /* The results may have changed. */
    void (*changed)(struct rfs_rail_search *search);
    /* Whether a link of the owner's has this slot of the session, and so a trial may not. */
    bool (*uses_slot)(struct rfs_rail_search *search, uint16_t slot);
};

struct rfs_rail_search {
    bool has_fallback; /* set by the owner: it can read without a rail */

    /* Results. */
    struct rfs_rails rails;
    struct rfs_pairing pairing;
    bool searching;                /* a round is under way */
    bool hopeful;                  /* it is a first round, and has only just begun */
    struct rfs_error last_failure; /* of a guess; its code is 0 if none has failed */

    /* Private to the search. */
    struct rfs_session *session;
    const struct rfs_rail_search_events *events;
    struct rfs_provider *provider;           /* NULL while it is paused */
    struct rfs_guess *trials[RFS_MAX_LINKS]; /* by slot */
    size_t trial_count;
    struct rfs_timer timer;
    unsigned rounds;     /* that have ended since a port changed */
    uint64_t started_us; /* the current round */
    uint64_t retry_us;   /* when the next begins */
};

void rfs_rail_search_init(struct rfs_rail_search *search, struct rfs_session *session,
                          const struct rfs_rail_search_events *events);
/* Call it when the session comes up, and when the offer or the ports change. The results are
 * current when it returns. */
void rfs_rail_search_update(struct rfs_rail_search *search, struct rfs_provider *provider,
                            const struct rfs_ports *ports, const struct rfs_rail_rules *rules);
/* Abandons the trials until the next update, and keeps what was learnt. */
void rfs_rail_search_pause(struct rfs_rail_search *search);
bool rfs_rail_search_idle(const struct rfs_rail_search *search);

/* Why it has no rail. The code is ENODEV if no trial can change that. */
void rfs_rail_search_explain(const struct rfs_rail_search *search, struct rfs_error *why);
/* The addresses that rfs_pairing_unpaired gives, with commas. Returns whether there is one. */
bool rfs_rail_search_list_unpaired(const struct rfs_rail_search *search, char *text, size_t size);

/* The pause after this many rounds, or RFS_NEVER. */
uint64_t rfs_rail_search_backoff_us(unsigned rounds, bool has_rail, bool has_fallback);

#endif
