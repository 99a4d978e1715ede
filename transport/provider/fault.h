/* Fault injection: a filter between a link's owner and any provider.
 *
 * A struct rfs_faulty_link holds one link at a time and keeps its faults from one to the next.
 * Its functions and events follow transport/provider/link.h, with one addition: `completed` may get
 * a READ of length 0 that nobody posted, which is a synthesized completion.
 */
#ifndef RFS_TRANSPORT_PROVIDER_FAULT_H
#define RFS_TRANSPORT_PROVIDER_FAULT_H

#include "transport/provider/link.h"

enum rfs_fault_kind {
    RFS_FAULT_DELAY,
    RFS_FAULT_STALL,
    RFS_FAULT_QP_ERROR,
    RFS_FAULT_POST_ERROR,
    RFS_FAULT_COMPLETION,
    RFS_FAULT_CORRUPT,
    RFS_FAULT_UNREACHABLE,
    RFS_FAULT_CONTROL_ERROR,
    RFS_FAULT_CLEAR,
    RFS_FAULT_KIND_COUNT
};

#define RFS_UNTIL_CLEARED UINT64_MAX
#define RFS_ALL_LINKS UINT64_MAX

extern const char *const rfs_fault_names[RFS_FAULT_KIND_COUNT];

struct rfs_fault {
    enum rfs_fault_kind kind;
    uint64_t link;  /* an id, or RFS_ALL_LINKS */
    uint64_t count; /* how many times it triggers on each link */
    uint64_t delay_us;
    int post_errno;
    enum rfs_status status;
    bool synthesize;
};

struct rfs_faulty_link {
    struct rfs_provider *provider;
    const struct rfs_link_events *events;
    void *owner;

    struct rfs_link *link; /* NULL between links, and while a fault drops the connect */
    enum { RFS_FAULTY_IDLE, RFS_FAULTY_CONNECTING, RFS_FAULTY_UP, RFS_FAULTY_CLOSING } phase;
    unsigned armed; /* a bit for each kind */
    struct rfs_fault faults[RFS_FAULT_KIND_COUNT];
    struct rfs_list held; /* READs that are delayed or stalled */
    struct rfs_timer release;
    struct rfs_timer closed;
};

/* Reads the fields of a control socket's "fault" command. */
int rfs_fault_parse(const json_t *request, struct rfs_fault *fault, struct rfs_error *error);

void rfs_faulty_init(struct rfs_faulty_link *faulty, struct rfs_provider *provider,
                     const struct rfs_link_events *events, void *owner);
int rfs_faulty_connect(struct rfs_faulty_link *faulty, const struct rfs_rail *rail,
                       const struct rfs_ticket *ticket, struct rfs_error *error);
int rfs_faulty_post(struct rfs_faulty_link *faulty, struct rfs_wr *wr);
void rfs_faulty_disconnect(struct rfs_faulty_link *faulty);

/* Arms or clears. A synthesized completion is delivered inside this call, if the link is `idle`. */
void rfs_faulty_inject(struct rfs_faulty_link *faulty, const struct rfs_fault *fault, bool idle);
/* Whether a fault of this kind triggers now. If it does, its count goes down by one. */
bool rfs_faulty_triggers(struct rfs_faulty_link *faulty, enum rfs_fault_kind kind);
/* The names of the armed faults. */
json_t *rfs_faulty_stats(const struct rfs_faulty_link *faulty);

#endif
