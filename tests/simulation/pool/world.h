/* A pool between simulated links and simulated readers, in simulated time.
 *
 * The links and readers keep their own account of what happened, and check each of the pool's
 * actions against it. One seed decides everything.
 */
#ifndef RFS_TESTS_SIMULATION_POOL_WORLD_H
#define RFS_TESTS_SIMULATION_POOL_WORLD_H

#include "transport/multipath/pool.h"

enum { MAX_LINKS = 6, MAX_READERS = 12, DOMAINS = 3 };

/* What is wrong with a link's path. It outlasts connections. */
struct ailments {
    uint64_t extra_latency_us;
    bool stalled;
    enum { CONNECT_WORKS, CONNECT_FAILS_AT_ONCE, CONNECT_REFUSED, CONNECT_UNANSWERED } connect;
    int post_errno;
    unsigned refusals;
    enum rfs_status status;
    unsigned bad_statuses;
    unsigned corruptions;
};

/* A READ that the device holds. */
struct flight {
    struct rfs_wr *wr;
    struct reader *reader; /* NULL for a probe */
    uint32_t blocks;
    uint64_t due_us;
};

struct link {
    struct rfs_pool_link pooled;
    struct world *world;
    uint32_t domain;
    uint64_t latency_us;
    struct ailments ailments;
    uint64_t breaks_told;

    struct connection {
        enum { GONE, CONNECTING, UP, HUNG_UP } state;
        uint64_t due_us; /* when it connects, breaks or closes */
        bool doomed;     /* it breaks then, and meanwhile READs are flushed */
        bool suspect;    /* it has given the pool a reason to end it */
        bool had_fatal_error;
        bool was_up;
        unsigned failures_told;
        size_t flight_count;
    } connection;
    struct flight flights[RFS_LINK_DEPTH];
};

/* Wants some blocks of an extent, and submits transfers until it has them. */
struct reader {
    struct rfs_transfer transfer;
    struct rfs_grant grant;
    struct world *world;
    char *buffer;
    uint32_t length;
    uint32_t wanted;
    uint64_t due_us; /* of its next submission */

    struct attempt {
        bool submitted;
        uint32_t posted;
        uint32_t settled; /* not to be posted again */
        uint32_t delivered;
        unsigned excuses; /* a bit for each outcome that events would justify */
    } attempt;
};

struct world {
    uint64_t seed;
    uint64_t random;
    uint64_t now_us;
    struct rfs_pool pool;
    uint64_t pool_due_us;
    bool in_run;
    bool suspended;
    bool stopping;
    bool renewing_session;
    bool calm; /* no new faults, and leases are long and have every key */

    struct link links[MAX_LINKS];
    size_t link_count;
    struct reader readers[MAX_READERS];
    size_t reader_count;
    struct rfs_grant last_grant;
    struct coverage *coverage;
};

/* What happened over all seeds, to show that the schedules reach it. */
struct coverage {
    uint64_t outcomes[RFS_TRANSFER_FATAL + 1];
    uint64_t event[RFS_LINK_CORRUPTED_DATA + 1];
    uint64_t statuses[RFS_STATUS_COUNT];
    uint64_t probes;
    uint64_t fallback_reads;
    uint64_t full_queues;
};

/* Unlike ck_assert, it costs no system call when it holds. */
#define REQUIRE(world, condition)                                                                  \
    ((condition) ? (void)0 : world_fail(world, __FILE__, __LINE__, #condition))

_Noreturn void world_fail(const struct world *world, const char *file, int line, const char *what);
uint64_t world_below(struct world *world, uint64_t limit);
bool world_one_in(struct world *world, uint64_t odds);
/* From 1 up to about `max_us`, with every order of magnitude as likely as the next. */
uint64_t world_duration_us(struct world *world, uint64_t max_us);
bool world_has_path(const struct world *world);
void world_wake_pool(struct world *world);

extern const struct rfs_pool_actions link_actions;
void link_add(struct world *world);
void link_afflict(struct link *link);
void link_heal(struct link *link);
uint64_t link_due_us(const struct link *link);
/* Delivers its next event. */
void link_act(struct link *link);

void reader_add(struct world *world, char *buffer);
/* Makes an idle reader want something. */
void reader_start(struct reader *reader);
uint64_t reader_due_us(const struct reader *reader);
void reader_submit(struct reader *reader);
void reader_excuse(struct reader *reader, enum rfs_outcome outcome);
/* Checks a READ that the pool posts, and notes whose it is. */
struct flight reader_identify(struct world *world, struct rfs_wr *wr, uint32_t domain);
/* `good` are the blocks that arrived intact. */
void reader_note_completion(const struct flight *flight, uint32_t good);

#endif
