/* The provider interface: a link is one data connection, and all that it does is READ.
 *
 * Threads:  calls and events are on the loop's thread, and no event runs inside a call. The
 *           provider's own threads reap completions and run `landed`, perhaps for several READs of
 *           one link at once. READs may complete in any order, but those that fail keep theirs.
 * Lifetime: every link that `connect` returns must be disconnected, whatever happens to it. Then
 *           each READ still posted completes, `closed` runs, and the link is gone.
 *           A READ and its buffer belong to the link from `post` until `completed`.
 */
#ifndef RFS_TRANSPORT_PROVIDER_LINK_H
#define RFS_TRANSPORT_PROVIDER_LINK_H

#include "common/address.h"
#include "common/event/loop.h"
#include "transport/proto/auth.h"
#include "transport/proto/wire.h"
#include "transport/provider/memory.h"

#include <stdatomic.h>

#define RFS_LINK_DEPTH 64

/* The statuses of verbs, in their order, for every provider. */
enum rfs_status {
    RFS_SUCCESS,
    RFS_LOC_LEN_ERR,
    RFS_LOC_QP_OP_ERR,
    RFS_LOC_EEC_OP_ERR,
    RFS_LOC_PROT_ERR,
    RFS_WR_FLUSH_ERR,
    RFS_MW_BIND_ERR,
    RFS_BAD_RESP_ERR,
    RFS_LOC_ACCESS_ERR,
    RFS_REM_INV_REQ_ERR,
    RFS_REM_ACCESS_ERR,
    RFS_REM_OP_ERR,
    RFS_RETRY_EXC_ERR,
    RFS_RNR_RETRY_EXC_ERR,
    RFS_LOC_RDD_VIOL_ERR,
    RFS_REM_INV_RD_REQ_ERR,
    RFS_REM_ABORT_ERR,
    RFS_INV_EECN_ERR,
    RFS_INV_EEC_STATE_ERR,
    RFS_FATAL_ERR,
    RFS_RESP_TIMEOUT_ERR,
    RFS_GENERAL_ERR,
    RFS_PORT_DOWN, /* LOC_QP_OP_ERR on a port that is down */
    RFS_STATUS_COUNT
};

extern const char *const rfs_status_names[RFS_STATUS_COUNT];

/* Whether a failed READ says only that its path broke, so that another path may repeat it. */
bool rfs_status_is_path_fault(enum rfs_status status);

/* A pair of ports. TCP leaves the local side to the routing table. */
struct rfs_rail {
    union rfs_address local;
    union rfs_address remote;
    char device[RFS_DEVICE_NAME_SIZE];
    uint32_t speed_mbps; /* the lesser of its ports' that are known; 0 if neither is, as on TCP */
    enum { RFS_NOT_PAIRED, RFS_PAIRED_BY_SUBNET, RFS_PAIRED_BY_TRIAL, RFS_PAIRED_BY_OPTION } paired;
};

/* Lets the READs of many links share one wake-up of the loop. Each that succeeds takes its length
 * from `bytes_left`, and wakes the loop only if none are left then. Until the loop wakes, for that
 * or any other reason, `completed` waits; so the owner needs a timer in case the rest never come.
 */
struct rfs_completion_batch {
    _Atomic(int64_t) bytes_left;
};

struct rfs_wr {
    void *local; /* inside one slot of the provider's memory, or inside one user MR to it */
    uint64_t remote;
    uint32_t key;
    uint32_t length; /* at most an extent */
    /* Runs on a thread of the provider once all the data is there. */
    void (*landed)(struct rfs_wr *wr);
    struct rfs_completion_batch *batch; /* NULL to wake the loop at once */
    bool bulk; /* it is one of a stream, and may be held while the link has others to work on */
    enum rfs_status status;
    uint64_t reaped_us; /* when it succeeded, which may be well before `completed` */

    /* Private to the fault filter. */
    void (*landed_next)(struct rfs_wr *wr);
    enum rfs_status forced_status;
    uint64_t held_until_us;

    /* Private to the provider. */
    struct rfs_link *link;
    struct rfs_list in_link;
    struct rfs_list in_queue; /* of those to send, and later perhaps of those to verify */
    uint32_t local_key;
    void *provider_queue;
    struct rfs_task finish;
};

struct rfs_link_events {
    /* The link is ready for READs, which must use the keys of this domain. */
    void (*connected)(void *owner, uint32_t domain);
    /* It could not connect, or is of no more use. At most once, and never after disconnect. */
    void (*broken)(void *owner, const struct rfs_error *cause);
    /* After a status other than RFS_SUCCESS the link is of no more use either. */
    void (*completed)(void *owner, struct rfs_wr *wr);
    void (*closed)(void *owner);
};

struct rfs_connect_params {
    struct rfs_rail rail;
    struct rfs_ticket ticket;
    const struct rfs_link_events *events;
    void *owner;
};

struct rfs_provider {
    const struct rfs_provider_operations *operations;
    struct rfs_loop *loop;
    const struct rfs_memory *memory;
    uint8_t tos;
};

struct rfs_provider_operations {
    const char *name;
    /* There is no time limit: the owner disconnects when it has waited long enough. */
    int (*connect)(struct rfs_provider *provider, const struct rfs_connect_params *params,
                   struct rfs_link **out, struct rfs_error *error);
    /* At most RFS_LINK_DEPTH at a time. On failure the READ stays the caller's; -EAGAIN asks
     * for another try later, -EINPROGRESS says that its memory is being registered, which is no
     * fault of the link, and anything else means that the link is of no more use. The READs
     * that a link gets in one turn of the loop leave together, at the end of that turn. */
    int (*post)(struct rfs_link *link, struct rfs_wr *wr);
    /* Only for rfs_link_enqueue: takes all of `chain` (by `in_queue`), and sends it. */
    void (*send)(struct rfs_link *link, struct rfs_list *chain);
    /* When a part of a READ last arrived. NULL in a provider that sees only whole READs. */
    uint64_t (*heard_us)(struct rfs_link *link);
    /* Breaks the link for real, as a fault in the path would. */
    void (*disrupt)(struct rfs_link *link);
    void (*disconnect)(struct rfs_link *link);
};

/* The rest is for providers: the part of a link that is the same in all of them. */
struct rfs_link {
    struct rfs_provider *provider;
    const struct rfs_link_events *events;
    void *owner;
    struct rfs_list posted;
    struct rfs_list unsent;
    struct rfs_timer send;
    bool silent; /* broken or disconnected, so `connected` and `broken` may not run */
};

void rfs_link_init(struct rfs_link *link, struct rfs_provider *provider,
                   const struct rfs_connect_params *params);
/* Records a READ as posted, and has the provider's `send` called before the loop next waits, unless
 * the link has turned silent by then. It serves as `post` where nothing else is needed. Returns 0.
 */
int rfs_link_enqueue(struct rfs_link *link, struct rfs_wr *wr);
/* On any thread: runs `landed` if all went well, and hands the READ to the loop. */
void rfs_link_reap(struct rfs_wr *wr, enum rfs_status status);
void rfs_link_report_broken(struct rfs_link *link, const struct rfs_error *cause);
/* Flushes what is still posted, and reports `closed`. Call it after disconnect, once nothing can
 * touch the buffers. */
void rfs_link_report_closed(struct rfs_link *link);

#endif
