/* One link's health: events and time in, actions out. No I/O. */
#ifndef RFS_TRANSPORT_MULTIPATH_HEALTH_H
#define RFS_TRANSPORT_MULTIPATH_HEALTH_H

#include "common/basics.h"

enum rfs_phase { RFS_RESTING, RFS_CONNECTING, RFS_UP, RFS_CLOSING, RFS_PHASE_COUNT };

enum rfs_health_event {
    RFS_HEALTH_DUE, /* `due_us` has come */
    RFS_HEALTH_CONNECTED,
    RFS_HEALTH_FAULT,
    RFS_HEALTH_RETIRE, /* close the link without counting a fault */
    RFS_HEALTH_CLOSED,
    RFS_HEALTH_EVENT_COUNT
};

enum rfs_health_action { RFS_DO_NOTHING, RFS_DO_CONNECT, RFS_DO_DISCONNECT };

struct rfs_health {
    unsigned attempt_limit;
    uint64_t random;

    enum rfs_phase phase;
    uint64_t due_us;   /* resting: when to connect; connecting: when to give up */
    uint64_t since_us; /* when the phase began */
    unsigned attempts; /* faults since the link last did real work */
    bool fresh_start;  /* no connect has failed since it was up or skipped its backoff */
    bool draining;     /* closing after being up */
    bool after_fault;  /* it has had a fault since it was last up */
    uint64_t up_since_us;
    uint64_t good_reads; /* since it came up; counted by the owner */
};

void rfs_health_init(struct rfs_health *health, unsigned attempt_limit, uint64_t seed);
enum rfs_health_action rfs_health_step(struct rfs_health *health, enum rfs_health_event event,
                                       uint64_t now_us);
/* Lets the next connect start at once. Call it when the cause of the faults may have gone. */
void rfs_health_skip_backoff(struct rfs_health *health);

/* Whether the link is not up, but no connect has failed since it was or since it skipped its
 * backoff. */
bool rfs_health_expected_up(const struct rfs_health *health);
/* Whether the link is up, and has worked for a while if it has had a fault. */
bool rfs_health_is_proven(const struct rfs_health *health, uint64_t now_us);
bool rfs_health_failed(const struct rfs_health *health);
/* connecting, ok, draining, recovering or failed. */
const char *rfs_health_name(const struct rfs_health *health);

/* The jittered pause after `attempts` failures in a row. */
uint64_t rfs_backoff_us(unsigned attempts, unsigned attempt_limit, uint64_t *random);

#endif
