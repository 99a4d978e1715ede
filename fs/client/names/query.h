/* Look-ups, listings and statfs, which are sent to the replicas in their order.
 *
 * The first replica that is up and not stuck answers. A name is absent only if all replicas that
 * are up say so. If none is up, the query is answered from what the client remembers. Failing that
 * it waits, and ends with -EIO after the `timeout` option's time.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_NAMES_QUERY_H
#define RFS_FS_CLIENT_NAMES_QUERY_H

#include "fs/client/core/observer.h"
#include "fs/client/names/node.h"
#include "transport/client/session.h"

struct rfs_queries {
    struct rfs_observer observer;
    struct rfs_list waiting; /* for a server to come up */
    struct rfs_timer retry;
    struct rfs_space last_space;
};

/* It starts zeroed but for `done`, which runs once, perhaps inside the call that starts it. */
struct rfs_query {
    void (*done)(struct rfs_query *query, int result);

    /* On success, whichever was asked for. `done` must put the node or the listing. */
    struct rfs_node *node;
    struct rfs_listing *listing;
    struct rfs_space space;
    struct rfs_error error; /* on failure */

    /* The rest is private. */
    const struct rfs_query_kind *kind;
    struct rfs_node *subject;
    char name[NAME_MAX + 1]; /* a child of the subject, or empty for the subject itself */
    struct rfs_session *session;
    struct rfs_call call;
    struct rfs_hash server;
    uint64_t answered_by; /* a bit for each replica's number */
    uint64_t passed_over; /* the same, for those that were slow or busy */
    unsigned asking;
    struct rfs_timer timeout;
    uint64_t asked_us;
    uint64_t cookie;
    uint64_t waiting_since_us;
    struct rfs_list in_waiting;
};

void rfs_query_look_up(struct rfs_query *query, struct rfs_node *parent, const char *name);
/* Brings a directory's attributes up to date, if they are stale and it is still there. */
void rfs_query_refresh(struct rfs_query *query, struct rfs_node *directory);
void rfs_query_list(struct rfs_query *query, struct rfs_node *directory);
void rfs_query_space(struct rfs_query *query, struct rfs_node *any);

/* Ends a query whose `done` has not run. It never will. */
void rfs_query_cancel(struct rfs_query *query);

void rfs_queries_init(struct rfs_client *client);
void rfs_queries_finish(struct rfs_client *client);

#endif
