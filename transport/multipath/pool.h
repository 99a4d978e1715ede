/* The links to one server: cuts transfers into stripes, posts them, and fails over.
 *
 * The pool does no I/O and reads no clock. Its driver reports events to it and performs its
 * actions. The driver calls rfs_pool_run after each batch of events, and again at the time that
 * the last run returned. An action must not call back into the pool. A transfer's `done` may
 * submit, and nothing else.
 */
#ifndef RFS_TRANSPORT_MULTIPATH_POOL_H
#define RFS_TRANSPORT_MULTIPATH_POOL_H

#include "transport/multipath/health.h"
#include "transport/multipath/scheduler.h"
#include "transport/proto/wire.h"
#include "transport/provider/link.h"

/* After this long without progress other paths are tried, though this one is not yet closed. */
#define RFS_SUSPICIOUS_US (200 * RFS_MILLISECOND)

/* A pool that makes its links on demand closes them after this long without a transfer. */
#define RFS_IDLE_LINK_US (5 * RFS_SECOND)

enum rfs_outcome {
    RFS_TRANSFER_DONE,
    RFS_TRANSFER_NO_PATH,
    RFS_TRANSFER_NEEDS_LEASE, /* expired, lacks a key, or its link had a fatal error */
    RFS_TRANSFER_CORRUPT,
    RFS_TRANSFER_FATAL,
};

/* A read of some blocks of one leased extent. The transfer and everything that it points to
 * belong to the pool until `done`, which runs exactly once, inside rfs_pool_run, when no READ
 * can touch the buffer any more. */
struct rfs_transfer {
    char *buffer;    /* where block 0 belongs */
    uint32_t length; /* of the extent */
    uint32_t blocks;
    const struct rfs_grant *grant;
    uint64_t leased_us; /* when the lease was asked for */
    uint64_t expires_us;
    bool urgent;
    /* Another server may have the data, so the transfer ends with NO_PATH when this server turns
     * suspect or lags. */
    bool movable;
    void (*done)(struct rfs_transfer *transfer);

    /* Results, for `done` to read. Verified blocks are good whatever the outcome. */
    uint32_t verified;
    enum rfs_outcome outcome;

    /* Private to the pool. */
    uint32_t waiting;
    uint32_t lost; /* waiting again, because a link on `lost_rail` failed */
    unsigned lost_rail;
    unsigned stripes_posted;
    bool prompt; /* a reader waits for this very transfer, and not for a stream of them */
    bool came_while_suspect; /* the owner chose this server although it was suspect */
    bool came_while_lagging;
    struct rfs_list in_pool;
};

struct rfs_stripe {
    struct rfs_wr wr;
    struct rfs_transfer *transfer; /* NULL for a probe */
    uint32_t blocks;
    uint32_t good; /* set on the provider's thread */
    uint64_t posted_us;
    struct rfs_list in_link;
};

struct rfs_pool_link {
    /* Set by the driver. Links on one rail are likely to fail together. A fallback link is used
     * only while no other link is. */
    unsigned rail;
    bool fallback;
    uint32_t speed_mbps; /* of the rail; 0 if unknown */

    struct rfs_link_counters {
        uint64_t bytes;
        uint64_t stripes;
        uint64_t reposted; /* stripes that it did not finish */
        uint64_t failures;
        uint64_t recoveries;
        uint64_t fatal_errors;
        uint64_t checksum_errors;
    } counters;
    struct rfs_health health;
    struct rfs_share share;
    unsigned in_flight;

    uint32_t domain;
    bool was_up;
    /* READs on this link once went unanswered. It gets probes, which no reader waits for, until
     * one of them completes. */
    bool on_probation;
    bool had_fatal_error;
    unsigned checksum_penalty; /* recent checksum errors */
    unsigned refusals;         /* of posts, in a row */
    size_t in_flight_bytes;
    uint64_t progress_us;
    uint64_t polled_us;        /* when the provider was last asked for `heard_us` */
    unsigned partial_arrivals; /* polls since the last completion that found new bytes */
    uint64_t answered_us;      /* when a READ last completed */
    uint64_t answered_in_us;   /* how long that one took */
    uint64_t rest_until_us;
    struct rfs_list posted; /* oldest first */
    struct rfs_list spare;
    struct rfs_stripe stripes[RFS_LINK_DEPTH];
};

enum rfs_pool_event {
    RFS_LINK_CAME_UP,
    RFS_LINK_RECOVERED,
    RFS_LINK_BROKE,
    RFS_LINK_CONNECT_FAILED,
    RFS_LINK_CORRUPTED_DATA,
};

struct rfs_pool_actions {
    int (*connect)(struct rfs_pool_link *link, struct rfs_error *error);
    int (*post)(struct rfs_pool_link *link, struct rfs_wr *wr);
    void (*disconnect)(struct rfs_pool_link *link);
    /* Each failure is reported once. `cause` is NULL for CAME_UP and RECOVERED. */
    void (*notify)(struct rfs_pool_link *link, enum rfs_pool_event event,
                   const struct rfs_error *cause);
    /* When a part of a READ last arrived on a link that is up; 0 if the provider cannot tell. */
    uint64_t (*heard_us)(struct rfs_pool_link *link);
};

struct rfs_pool {
    const struct rfs_pool_actions *actions;
    char *scratch;
    struct rfs_pool_link *links[RFS_MAX_LINKS];
    size_t link_count;
    /* The links that should carry data now. Fallback links and links on probation are among them
     * only if no better link is up. */
    struct rfs_pool_link *carriers[RFS_MAX_LINKS];
    struct rfs_share *shares[RFS_MAX_LINKS]; /* theirs */
    size_t carrier_count;
    uint64_t speed_mbps;                  /* of the carriers' rails together */
    size_t turn;                          /* of the carrier that is offered the next stripe */
    uint64_t best_us;                     /* rfs_shares_best_us in this run; 0 until it is needed */
    bool has_probation;                   /* some link that is up is on probation */
    const struct rfs_pool_link *quickest; /* of those up and measured; may be NULL */
    uint64_t steady_until_us;             /* the links need no update before this */
    uint64_t rest_until_us;               /* the latest of the links' */
    size_t urgent_count;                  /* of the transfers that are not done */
    size_t prompt_count;
    size_t transfer_count;
    struct rfs_completion_batch batch;
    struct rfs_list urgent;
    struct rfs_list background;
    struct rfs_list finished;
    uint64_t in_flight_bytes;
    uint64_t window;
    unsigned timeout;           /* how often the deadline was doubled, for a slow server */
    uint64_t round_trip_us;     /* the session's, with the time in queues */
    uint64_t distance_us;       /* the same without the queues that our own READs cause */
    uint64_t latency_us;        /* of a stripe on the best link; it outlasts the links */
    uint64_t measured_us;       /* when `latency_us` was set */
    uint64_t heard_us;          /* when bytes of a transfer last arrived */
    uint64_t least_deadline_us; /* the owner may raise the usual least deadline of a link */
    uint64_t thin_us;           /* when a READ was last seen to arrive bit by bit */
    /* The latency of the client's best other server, or RFS_NEVER. A pool that is far slower is
     * `lagging`: it hands movable transfers back, and is measured by probes instead. */
    uint64_t rival_us;
    bool lagging;
    bool measurement_wanted;
    size_t measurements;
    /* Bytes that have arrived since the pool was new or last lagged. Movable transfers may have
     * little more than this in flight, so that no reader waits long for a server of unknown speed.
     */
    uint64_t proven_bytes;
    /* The address and keys of the last lease in this session, for probes outside any transfer.
     * Nobody reads a probe's data, so it does not matter that the lease has ended. */
    struct rfs_grant probe_grant;
    bool cannot_renew; /* set by the owner: this session's leases end when they say */
    bool may_stop; /* set by the owner: the server is drained, so a link that breaks has not failed
                    */
    bool probes_wanted;
    bool fallback_wanted;
    bool suspended;
    bool stopping;

    /* Set by the driver. A pool that is `on_demand` has a link only while it is read from, and its
     * transfers wait for that link to come up. */
    bool on_demand;
    bool wants_all_links;   /* then, and not just one */
    bool awaits_links;      /* the driver has yet to add them */
    unsigned turn_of_rails; /* says which link is tried first */
    struct rfs_pool_demand {
        bool present;
        uint64_t since_us;
        uint64_t until_us;
        struct rfs_pool_link *chosen; /* may be NULL */
        bool in_doubt;
        uint64_t linked_us; /* when a link last came up while there was none */
    } demand;
};

/* The pool starts suspended. `scratch` is a block that receives the data of probes. */
void rfs_pool_init(struct rfs_pool *pool, const struct rfs_pool_actions *actions, char *scratch);
/* `link` is zeroed but for the driver's fields, and must outlive the pool. There must be room. */
void rfs_pool_add(struct rfs_pool *pool, struct rfs_pool_link *link, unsigned attempt_limit,
                  uint64_t seed);

/* Does what can be done now, and returns when it next needs to run. */
uint64_t rfs_pool_run(struct rfs_pool *pool, uint64_t now_us);

void rfs_pool_submit(struct rfs_pool *pool, struct rfs_transfer *transfer, uint64_t now_us);
/* A transfer is likely to come, so a pool that is `on_demand` starts to connect. */
void rfs_pool_expect_transfer(struct rfs_pool *pool, uint64_t now_us);
/* Until when a link was being made on demand, which may be now; 0 if none has been. A server that
 * sets a link up may also hold leases back, so that time says nothing of its speed. */
uint64_t rfs_pool_linking_until_us(const struct rfs_pool *pool, uint64_t now_us);
/* Makes a submitted transfer urgent. */
void rfs_pool_hurry(struct rfs_pool *pool, struct rfs_transfer *transfer);

/* The lease of this grant has been renewed, so its transfers now expire at `expires_us`. */
void rfs_pool_renew(struct rfs_pool *pool, const struct rfs_grant *grant, uint64_t expires_us);

/* Gives the pool the session's round trip, before each run. */
void rfs_pool_note_round_trip(struct rfs_pool *pool, uint64_t round_trip_us);
/* Sets `rival_us`, and decides whether the pool lags. */
void rfs_pool_compare(struct rfs_pool *pool, uint64_t rival_us, uint64_t now_us);
/* How long a stripe that is posted now should take. */
uint64_t rfs_pool_latency_us(const struct rfs_pool *pool);
/* How long a control message may wait behind READs on a link that is known to be thin; else 0. */
uint64_t rfs_pool_queueing_us(const struct rfs_pool *pool, uint64_t now_us);

/* The events of transport/provider/link.h, and of transport/provider/fault.h. */
void rfs_pool_connected(struct rfs_pool *pool, struct rfs_pool_link *link, uint32_t domain,
                        uint64_t now_us);
void rfs_pool_broken(struct rfs_pool *pool, struct rfs_pool_link *link,
                     const struct rfs_error *cause, uint64_t now_us);
void rfs_pool_completed(struct rfs_pool *pool, struct rfs_pool_link *link, struct rfs_wr *wr,
                        uint64_t now_us);
void rfs_pool_closed(struct rfs_pool_link *link, uint64_t now_us);

/* Call when the session is lost. Ends every transfer, and closes the links whose READs have
 * stalled too. */
void rfs_pool_suspend(struct rfs_pool *pool, uint64_t now_us);
/* Call when there is a session again. Existing links are kept only if it is the `same_session`. */
void rfs_pool_resume(struct rfs_pool *pool, bool same_session, uint64_t now_us);
/* The link's path may be dead. While others work, it carries no data until a probe has completed.
 */
void rfs_pool_put_on_probation(struct rfs_pool *pool, struct rfs_pool_link *link);
/* Ends every transfer and closes every link, permanently. */
void rfs_pool_stop(struct rfs_pool *pool);
bool rfs_pool_stopped(const struct rfs_pool *pool);

/* Whether a transfer submitted now would be posted, at once or when its link has come up. */
bool rfs_pool_has_path(const struct rfs_pool *pool);
/* Whether each link that would carry data is on probation, or has been silent for a good part of
 * its deadline. */
bool rfs_pool_is_suspect(const struct rfs_pool *pool, uint64_t now_us);
/* Whether any link has been silent for a good part of its deadline. */
bool rfs_pool_has_silent_link(const struct rfs_pool *pool, uint64_t now_us);
/* Makes the next run probe each link that has been idle for a while. The probe starts the link's
 * deadline, so a dead link is detected. */
void rfs_pool_probe(struct rfs_pool *pool);
/* Whether the link is in use or is being tried. A link that is not needed is neither. */
bool rfs_pool_link_active(const struct rfs_pool *pool, const struct rfs_pool_link *link);
/* Sets every link's weight: they sum to one, or all are zero. */
void rfs_pool_weigh(struct rfs_pool *pool, uint64_t now_us);

#endif
